"""`RandomApply`, which draws its members' plans for all images and blanks those of the images left out."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from fastaug.augment.base import Compose, Draft, Transform
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import FramePlan, Plan


def _only_for(plan: Plan | FramePlan, chosen: Tensor) -> Plan | FramePlan:
    """A plan that leaves the images alone where the (N,) `chosen` is false."""
    if isinstance(plan, FramePlan):
        whole = constant(chosen.device, torch.tensor, (0, 0, *plan.size))
        return FramePlan(plan.size, *(each.where(chosen[:, None], whole) for each in (plan.window, plan.box)))
    blanked = {  # in each of these, zeros do nothing
        name: value * chosen.view(-1, *[1] * (value.ndim - 1))
        for name in ("offset", "mirror", "steps", "hole")
        if (value := getattr(plan, name)) is not None
    }
    if plan.weights is not None:
        unchanged = constant(chosen.device, torch.tensor, (1,) + (0,) * (plan.weights.shape[1] - 1))
        blanked["weights"] = plan.weights.where(chosen[:, None], unchanged)
    return replace(plan, **blanked)


class RandomApply(Transform):
    """Give each image all of `transforms` with probability `p`. Its seed serves members without one."""

    def __init__(
        self,
        transforms: Iterable[Transform],
        p: float = 0.5,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        if not isinstance(transforms, Iterable):
            raise TypeError(f"RandomApply takes a list of transforms, not one {type(transforms).__name__}")
        inner = Compose(transforms, backend=backend)
        super().__init__(seed=seed, backend=inner.backend)
        self.inner, self.p = inner, checks.number("p", p, 0, 1)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if self.seed is not None:
            draws = self._draws(draws, batch.count, batch.device)
        chosen = self._own_draws(batch, draws).chance(self.p)
        inside = Draft(batch.count, batch.channels, batch.size, batch.device)
        inside.uses = batch.uses
        self.inner.draw(inside, draws)
        if inside.normalized:
            raise ValueError("Normalize must apply to all images, so put it after RandomApply")
        for plan in inside.plans:
            if plan.size != batch.size:
                raise ValueError(
                    f"the members of RandomApply must keep the size at {batch.size}, but give {plan.size}"
                )
            batch.add(_only_for(plan, chosen))

    def extra_repr(self) -> str:
        return f"p={self.p}"
