"""`RandomApply` and `RandomChoice`, which draw their members' plans for all images and blank the rest."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fastaug.augment.base import Compose, Transform
from fastaug.augment.draft import Draft, only_for
from fastaug.augment.settings import PROBABILITY, Setting, optional
from fastaug.common import checks
from fastaug.kernels import dispatch
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import CallPlan, Plan


def _drawn_apart(owner: Transform, member: Transform, batch: Draft, draws: Draws | None) -> Draft:
    inside = Draft(batch.count, batch.channels, batch.size, batch.device, batch.form)
    inside.uses, inside.normalized = batch.uses, batch.normalized
    member.draw(inside, draws)
    if any(isinstance(plan, Plan) and plan.mean is not None for plan in inside.plans):
        raise ValueError(f"Normalize must apply to all images, so put it after {type(owner).__name__}")
    return inside


def _keeps_shape(inside: Draft, batch: Draft) -> bool:
    return inside.channels == batch.channels and all(plan.size == batch.size for plan in inside.plans)


class RandomApply(Transform):
    """With probability `p`, apply all of `transforms` to an image. Each image is decided separately."""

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
        inside = _drawn_apart(self, self.inner, batch, draws)
        if not _keeps_shape(inside, batch):
            sizes = {plan.size for plan in inside.plans} - {batch.size}
            found = sizes.pop() if sizes else f"{inside.channels} channels"
            raise ValueError(
                f"the members of RandomApply must keep the size at {batch.size}, but give {found}"
            )
        for plan in inside.plans:
            batch.add(only_for(plan, chosen))

    def extra_repr(self) -> str:
        return f"p={self.p}"


def _weights(name: str, values: Sequence[float]) -> tuple[float, ...]:
    weights = tuple(checks.number(name, value, 0) for value in checks.repeated(name, values, len(values)))
    checks.positive(f"the sum of {name}", sum(weights))
    return weights


def _edges(weights: tuple[float, ...]) -> Tensor:
    return (torch.tensor(weights, dtype=torch.float64).cumsum(0) / sum(weights))[:-1].float()


class RandomChoice(Transform):
    """Give each image one of `transforms`, with equal odds or in proportion to `p`.

    All members must give one size. Its seed serves those without one.
    """

    p = Setting(optional(_weights))

    def __init__(
        self,
        transforms: Iterable[Any],
        p: Sequence[float] | None = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed)
        self.transforms, self.p = cast(nn.ModuleList, transforms), p
        self.backend = Compose(self.transforms, backend=backend).backend
        self._odds()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transforms":
            if not isinstance(value, Iterable) or not (value := list(value)):
                raise TypeError(f"RandomChoice takes a list of at least one transform, not {value!r}")
            value = nn.ModuleList(each if isinstance(each, Transform) else Compose([each]) for each in value)
        super().__setattr__(name, value)

    def _odds(self) -> tuple[float, ...]:
        if self.p and len(self.p) != len(self.transforms):
            raise ValueError(f"p has {len(self.p)} values for {len(self.transforms)} transforms")
        return self.p or (1.0,) * len(self.transforms)

    def _selected(self, drafts: list[Draft], chosen: Tensor, images: Tensor) -> Tensor:
        results = torch.stack([dispatch.execute(each.plans, images, backend=self.backend) for each in drafts])
        return results.take_along_dim(chosen.view(1, -1, 1, 1, 1), 0)[0]

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if self.seed is not None:
            draws = self._draws(draws, batch.count, batch.device)
        edges = constant(batch.device, _edges, self._odds())
        chosen = (self._own_draws(batch, draws).uniform(1) >= edges).sum(1)
        drafts = [_drawn_apart(self, cast(Transform, each), batch, draws) for each in self.transforms]
        if all(_keeps_shape(inside, batch) for inside in drafts):
            for at, inside in enumerate(drafts):
                for plan in inside.plans:
                    batch.add(only_for(plan, chosen == at))
        elif len(shapes := {(inside.channels, *inside.size) for inside in drafts}) > 1:
            raise ValueError(f"the members of RandomChoice must give one shape, but give {sorted(shapes)}")
        else:
            batch.add(CallPlan(drafts[0].size, partial(self._selected, drafts, chosen), self._check_range))
            batch.channels = drafts[0].channels
            batch.normalized = any(inside.normalized for inside in drafts)

    def extra_repr(self) -> str:
        return f"p={self.p}"
