"""`RandomApply`, which draws its members' plans for all images and blanks those of the images left out."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from fastaug.augment.base import Compose, Transform
from fastaug.augment.draft import Draft, only_for
from fastaug.augment.settings import PROBABILITY
from fastaug.kernels.draws import Draws


class RandomApply(Transform):
    """Give each image all of `transforms` with probability `p`. Its seed serves members without one."""

    p = PROBABILITY

    def __init__(
        self,
        transforms: Iterable[Any],
        p: float = 0.5,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        if not isinstance(transforms, Iterable):
            raise TypeError(f"RandomApply takes a list of transforms, not one {type(transforms).__name__}")
        inner = Compose(transforms, backend=backend)
        super().__init__(seed=seed, backend=inner.backend)
        self.inner, self.p = inner, p

    @property
    def transforms(self) -> nn.ModuleList:
        return self.inner.transforms

    def __setattr__(self, name: str, value: Any) -> None:
        (self.inner if name == "transforms" else super()).__setattr__(name, value)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if self.seed is not None:
            draws = self._draws(draws, batch.count, batch.device)
        chosen = self._own_draws(batch, draws).chance(self.p)
        inside = Draft(batch.count, batch.channels, batch.size, batch.device, batch.form)
        inside.uses = batch.uses
        self.inner.draw(inside, draws)
        if inside.normalized:
            raise ValueError("Normalize must apply to all images, so put it after RandomApply")
        for plan in inside.plans:
            if plan.size != batch.size:
                raise ValueError(
                    f"the members of RandomApply must keep the size at {batch.size}, but give {plan.size}"
                )
            batch.add(only_for(plan, chosen))

    def extra_repr(self) -> str:
        return f"p={self.p}"
