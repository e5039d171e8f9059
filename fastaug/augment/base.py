"""What all transforms share, and `Compose`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, nn

from fastaug.augment import forms, image_checks, tracing
from fastaug.augment.custom import Ops, SampleDraws
from fastaug.augment.draft import Draft
from fastaug.augment.frame import Frame, sizes_of
from fastaug.augment.mixers import Mixer
from fastaug.augment.seeding import Seeded
from fastaug.augment.settings import BACKEND
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import CallPlan, FixedPlans, ImagePlan, Size


class Transform(Seeded):
    """A module on (N, C, H, W) or (C, H, W) images, uint8 or float in [0, 1], with a draw for each image.

    It also takes one PIL image, and then returns one, unless it normalises.
    A transform of your own defines `choose`, or `change`, or both, which then act in that order.
    """

    backend = BACKEND
    traceable = False  # whether it has `in_torch`
    normalizes = False
    any_range = False  # whether its floats may come in normalised
    retypes = False  # whether its `draw` may set the batch's form

    def __init__(self, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed)
        self.backend = backend
        self._kept: tuple[Hashable, FixedPlans] = (None, FixedPlans())

    def choose(self, ops: Ops, draws: SampleDraws) -> None:
        """Call `ops.add` for each built-in op that the images get. These fuse with their neighbours."""

    def change(self, images: Tensor, draws: SampleDraws) -> Tensor:
        """Change each of these (N, C, H, W) float32 images in plain torch. It may overwrite them."""
        return images

    def result_size(self, size: Size) -> Size:
        """The height and width that `change` makes of this height and width."""
        return size

    def result_form(self, form: forms.Form) -> forms.Form:
        """The dtype that it makes of this one, as far as that is known without drawing."""
        return torch.float32 if self.normalizes and not forms.is_float(form) else form

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        """Add this transform's plans to `batch`."""
        kind = type(self)
        changes = kind.change is not Transform.change
        if kind.forward is not Transform.forward or not (changes or kind.choose is not Transform.choose):
            raise TypeError(f"{kind.__name__} must define choose() or change(), and leave forward() alone")
        own = self._own_draws(batch, draws)
        with self._checking(batch.device) as can_check:
            self.choose(Ops(batch, can_check), SampleDraws(own.child("choose")))
        if changes:
            size = image_checks.size("result_size", self.result_size(batch.size))
            batch.add(CallPlan(size, partial(self._changed, own.child("change"), size), self._check_changed))

    def _changed(self, draws: Draws, size: Size, images: Tensor) -> Tensor:
        shape = (*images.shape[:2], *size)
        result = self.change(images, SampleDraws(draws)) if len(images) else images.new_empty(shape)
        if not isinstance(result, Tensor) or not result.is_floating_point():
            found = getattr(result, "dtype", type(result).__name__)
            raise TypeError(f"{type(self).__name__}.change must return a tensor of floats, not {found}")
        if result.shape != shape:
            raise ValueError(
                f"{type(self).__name__}.change must return the shape {shape}, not {tuple(result.shape)}; "
                "to give another height and width, define result_size()"
            )
        return result

    def _check_changed(self, images: Tensor) -> None:
        try:
            self._check_range(images)
        except ValueError as error:
            advice = "must give pixels that can be rounded to 8 bits, so clamp its result"
            raise ValueError(f"{type(self).__name__}.change {advice}: {str(error).split(';')[0]}") from None

    def in_torch(self, images: Tensor, normalized: bool) -> Tensor:
        """The transform of a batch in operations that torch can record, if it is `traceable`."""
        raise NotImplementedError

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
    ) -> Sequence[ImagePlan]:
        """Draw the plans for a batch or an image, or for `count` images like those, reading no pixel."""
        total, channels, size = image_checks.dimensions(images)
        count = total if count is None else count
        # Plans that never change are kept, but not on a GPU, where a captured graph would outlive them.
        if (settings := self.fixed_by()) is None or not images.is_cpu:
            self.draw(batch := Draft(count, channels, size, images.device, images.dtype), draws)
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
        if tracing.is_ordinary(images):
            return self._run(images, draws)
        traceable = all(member.traceable for member in self.members())
        return tracing.detour(self, images, (images,), draws, self._recordable if traceable else None)

    def __prepare_scriptable__(self) -> NoReturn:
        raise tracing.refusal(self, "torch.jit.script")

    def _recordable(self, images: Tensor) -> Tensor:
        image_checks.form(images.shape, images.dtype)
        batch = images if images.ndim == 4 else images[None]
        normalized = False
        for member in self.members():
            batch = member.in_torch(batch, normalized)
            normalized |= member.normalizes
        return batch if images.ndim == 4 else batch[0]

    def _run(self, images: Tensor, draws: Draws | None) -> Tensor:
        if self.retypes or not isinstance(images, Tensor):
            return self._run_in_any_form(images, draws)
        return self._execute(self.plans(images, draws), images, None)

    def _execute(self, plans: Sequence[ImagePlan], images: Tensor, dtype: torch.dtype | None) -> Tensor:
        # Inside a model, an attack's random start may lie just outside the range.
        check = (
            None
            if images.dtype == torch.uint8 or images.requires_grad or self.any_range
            else self._check_range
        )
        return dispatch.execute(plans, images, dtype=dtype, backend=self.backend, check=check)

    def _run_in_any_form(self, given: Any, draws: Draws | None) -> Any:
        images = forms.from_pil(given) if forms.is_pil(given) else given
        batch = Draft(*image_checks.dimensions(images), images.device, forms.form_of(given))
        self.draw(batch, draws)
        result = self._execute(batch.plans, images, batch.form)
        if images is given:
            return result
        return forms.to_pil(result) if batch.form is forms.PIL else result.contiguous()


class Framer(Transform, ABC):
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
        batch.add(frame.plan(self.result_size(batch.size), batch.count, not batch.normalized))
        batch.frame, batch.framers = frame, [*earlier, self]


def _checked_member(member: Any) -> Any:
    if isinstance(member, Transform):
        if type(member).forward is not Transform.forward:
            name = type(member).__name__
            raise TypeError(f"Compose fuses its members and would not call {name}.forward; define change()")
        return member
    if isinstance(member, type):
        raise TypeError(f"Compose takes an instance such as {member.__name__}(), not the class")
    kind = type(member)
    if isinstance(member, Mixer):
        raise TypeError(
            f"{kind.__name__} needs labels, so call it after Compose or give it to Loader as mixer="
        )
    if not callable(member):
        raise TypeError(f"Compose takes transforms, or functions of one image, not {member!r}")
    return member


def _as_transforms(given: Iterable[Any]) -> list[Transform]:
    steps = list(map(_checked_member, given))
    if all(isinstance(step, Transform) for step in steps):
        return steps
    from fastaug.augment.convert.reading import Open, members  # which builds on this module

    return members(steps, Open.FLOATS)


class Compose(Transform):
    """Apply transforms one after another, fused into as few passes over the images as possible.

    Members may also be torchvision's or timm's, which are converted, or any function of one image. A member
    that has no seed of its own draws from this one's.
    """

    def __init__(
        self, transforms: Iterable[Any], *, seed: int | None = None, backend: str | None = None
    ) -> None:
        super().__init__(seed=seed)
        self.transforms = cast(nn.ModuleList, transforms)
        wanted = {member.backend for member in self._children() if member.backend}
        if backend is None and len(wanted) > 1:
            raise ValueError(f"a Compose runs on one backend, but its members ask for {sorted(wanted)}")
        self.backend = backend or next(iter(wanted), None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transforms":
            if not isinstance(value, Iterable):
                raise TypeError(f"Compose takes a list of transforms, not one {type(value).__name__}")
            value = nn.ModuleList(members := _as_transforms(value))
            self.retypes = any(member.retypes for member in members)
            self.any_range = bool(members) and all(member.any_range for member in members)
        super().__setattr__(name, value)

    def _children(self) -> Iterable[Transform]:
        return cast("Iterable[Transform]", self.transforms)

    def fixed_by(self) -> Hashable:
        if self.seed is not None:  # it counts its samples all the same
            return None
        settings: list[tuple[type, Hashable]] = []
        for child in self._children():
            if (own := child.fixed_by()) is None:
                return None
            settings.append((type(child), own))
        return tuple(settings)

    def result_form(self, form: forms.Form) -> forms.Form:
        for child in self._children():
            form = child.result_form(form)
        return form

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
