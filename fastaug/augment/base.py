"""What all transforms share, and `Compose`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fastaug.augment import image_checks
from fastaug.augment.frame import Frame, sizes_of
from fastaug.augment.mixers import Mixer
from fastaug.augment.seeding import Seeded
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import FixedPlans, FramePlan, Plan, Size


class Draft:
    """What a transform may know while it draws. One is passed through all members of a `Compose`."""

    def __init__(self, count: int, channels: int, size: Size, device: torch.device) -> None:
        self.count, self.channels, self.size, self.device = count, channels, size, device
        self.plans: list[Plan | FramePlan] = []
        self.uses: list[str] = []  # the classes that have drawn
        self.normalized = False
        # While the last plan is a frame: how it stands, and the transforms that made it.
        self.frame: Frame | None = None
        self.framers: list[Framer] = []

    def add(self, plan: Plan | FramePlan) -> None:
        if isinstance(plan, Plan):
            if plan.steps is not None and self.normalized:
                raise ValueError("Normalize must come after the ops that need pixels in [0, 1]")
            self.normalized |= plan.mean is not None
        if plan.size[0] * plan.size[1] > image_checks.MAX_PIXELS:
            raise ValueError(
                f"a result of size {plan.size} is over the limit of {image_checks.MAX_PIXELS:,} pixels"
            )
        self.plans.append(plan)
        self.size, self.frame, self.framers = plan.size, None, []


class Transform(Seeded, ABC):
    """A module on (N, C, H, W) or (C, H, W) images, uint8 or float in [0, 1], with a draw for each image."""

    def __init__(self, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed)
        self.backend = dispatch.check_backend(backend)
        self._kept: tuple[Hashable, FixedPlans] = (None, FixedPlans())

    @abstractmethod
    def draw(self, batch: Draft, draws: Draws | None) -> None:
        """Add this transform's plans to `batch`."""

    def fixed_by(self) -> Hashable:
        """The settings that decide its plans if it draws no random number, and otherwise None."""
        return None

    def members(self) -> list[Transform]:
        """The single transforms that this consists of, in order."""
        return [self]

    def walk(self, batch: Draft, draws: Draws | None) -> Iterator[tuple[Transform, Draws | None]]:
        """Each of `members`, with the draws that it is handed."""
        yield self, draws

    def _own_draws(self, batch: Draft, given: Draws | None) -> Draws:
        # Keyed by class and not by place, so that adding a transform leaves the others' draws alone.
        name = type(self).__name__
        batch.uses.append(name)
        return self._draws(given, batch.count, batch.device).child(f"{name} {batch.uses.count(name)}")

    def plans(
        self, images: Tensor, draws: Draws | None = None, count: int | None = None
    ) -> Sequence[Plan | FramePlan]:
        """Draw the plans for a batch or an image, or for `count` images like those, reading no pixel."""
        total, channels, size = image_checks.dimensions(images)
        count = total if count is None else count
        # Plans that never change are kept, but not on a GPU, where a captured graph would outlive them.
        if (settings := self.fixed_by()) is None or not images.is_cpu:
            self.draw(batch := Draft(count, channels, size, images.device), draws)
            return batch.plans
        key, kept = (settings, count, channels, size), self._kept
        if key != kept[0]:
            with torch.inference_mode(False):  # a later call may need them for a gradient
                self.draw(batch := Draft(count, channels, size, images.device), draws)
            kept = self._kept = key, FixedPlans(batch.plans)
        return kept[1]

    def _check_range(self, images: Tensor) -> None:
        self._check_values(image_checks.unit_range, images)

    def forward(self, images: Tensor, *, draws: Draws | None = None) -> Tensor:
        if torch.compiler.is_dynamo_compiling() and images.is_cpu:  # it fails on the NumPy around the kernels
            return torch.compiler.disable(Transform.forward)(self, images, draws=draws)
        plans = self.plans(images, draws)
        # Inside a model, an attack's random start may lie just outside the range.
        check = None if images.dtype == torch.uint8 or images.requires_grad else self._check_range
        return dispatch.execute(plans, images, backend=self.backend, check=check)


class Framer(Transform):
    """A crop or a resize. Those that follow one another share a frame, and so a single resampling."""

    resamples = False
    size: Size | None  # of the result; None if that depends on the image

    @abstractmethod
    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        """`frame`, and then this transform."""

    def joins(self, earlier: Sequence[Framer]) -> bool:
        """Whether this can be the next member of the frame that `earlier` have made."""
        return not self.resamples or not any(other.resamples for other in earlier)

    def result_size(self, size: Size) -> Size:
        return self.size or size

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        frame, earlier = batch.frame, batch.framers
        if frame is not None and self.joins(earlier):
            batch.plans.pop()
        else:
            frame, earlier = Frame(sizes_of(batch.size, batch.device)), []
        frame = self.reframe(frame, batch, draws)
        batch.add(frame.plan(self.result_size(batch.size), batch.count))
        batch.frame, batch.framers = frame, [*earlier, self]


def _checked_member(member: object) -> Transform:
    if isinstance(member, Transform):
        return member
    if isinstance(member, type):
        raise TypeError(f"Compose takes an instance such as {member.__name__}(), not the class")
    kind = type(member)
    if isinstance(member, Mixer):
        raise TypeError(
            f"{kind.__name__} needs labels, so call it after Compose or give it to Loader as mixer="
        )
    raise TypeError(
        f"Compose takes fastaug transforms, not {kind.__module__}.{kind.__name__}; "
        "chain others with nn.Sequential"
    )


class Compose(Transform):
    """Transforms in sequence, fused into as few passes as possible. Its seed serves members without one."""

    def __init__(
        self, transforms: Iterable[Transform], *, seed: int | None = None, backend: str | None = None
    ) -> None:
        if not isinstance(transforms, Iterable):
            raise TypeError(f"Compose takes a list of transforms, not one {type(transforms).__name__}")
        members = [_checked_member(member) for member in transforms]
        wanted = {member.backend for member in members if member.backend}
        if backend is None and len(wanted) > 1:
            raise ValueError(f"a Compose runs on one backend, but its members ask for {sorted(wanted)}")
        super().__init__(seed=seed, backend=backend or next(iter(wanted), None))
        self.transforms = nn.ModuleList(members)

    def _children(self) -> Iterable[Transform]:
        return cast(Iterable[Transform], self.transforms)

    def fixed_by(self) -> Hashable:
        if self.seed is not None:  # it counts its samples all the same
            return None
        settings = []
        for child in self._children():
            if (own := child.fixed_by()) is None:
                return None
            settings.append((type(child), own))
        return tuple(settings)

    def members(self) -> list[Transform]:
        return [member for child in self._children() for member in child.members()]

    def walk(self, batch: Draft, draws: Draws | None) -> Iterator[tuple[Transform, Draws | None]]:
        if self.seed is not None:
            draws = self._draws(draws, batch.count, batch.device)
        for child in self._children():
            yield from child.walk(batch, draws)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        for member, own in self.walk(batch, draws):
            member.draw(batch, own)
