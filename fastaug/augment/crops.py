"""Resizing, cropping and flipping as torchvision does, for images that may differ in size."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from fastaug.augment import image_checks, tracing
from fastaug.augment.base import Framer, Transform
from fastaug.augment.draft import Draft
from fastaug.augment.frame import Frame, box_at, sizes_of
from fastaug.augment.pointwise import Fill
from fastaug.augment.settings import FILL, PROBABILITY, SIZE, Setting, optional
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws, Range
from fastaug.kernels.plan import Border, Plan, Size

_BORDERS = {border.name.lower(): border for border in Border}
_MIRRORS = {"reflect": 1, "symmetric": 0}  # the pixels at the edge that each leaves out


def _antialias(name: str, value: Any) -> bool:
    if not value:
        raise ValueError(f"resizing is always antialiased, as in Pillow, so {name} must be True")
    return True


def _ratio(name: str, value: Any) -> Range:
    narrowest, widest = checks.interval(name, value)
    return checks.positive(name, narrowest), widest


def _padding(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, Sequence) and len(value) == 2:
        value = [*value, *value]
    return tuple(checks.integer(name, side, low=0) for side in checks.repeated(name, value or 0, 4))


def _keeping_aspect(sizes: Tensor, shorter: int, longest: float) -> Tensor:
    short, long = sizes.aminmax(dim=1, keepdim=True)
    wanted = (shorter * long / short).floor()
    new_long = wanted.clamp_max(longest)
    new_short = (new_long * shorter / wanted).floor().clamp_min(1)
    return torch.where(sizes == short, new_short, new_long)


class _Resampler(Framer):
    resamples = True
    interpolation = Setting(checks.choice, ["bilinear"])
    antialias = Setting(_antialias)


class Resize(_Resampler):
    """Resize to (height, width), or the shorter side to one number with the longer at most `max_size`."""

    max_size = Setting(optional(checks.integer))
    traceable = True

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: str = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.interpolation, self.antialias, self.max_size = interpolation, antialias, max_size
        self.size = cast(Size, size)
        self._longest()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "size":
            sides = image_checks.size(name, value)
            self.shorter = min(sides)
            value = sides if isinstance(value, Sequence) and len(value) == 2 else None
        super().__setattr__(name, value)

    def _longest(self) -> float:
        if self.max_size is not None and (self.size is not None or self.max_size <= self.shorter):
            raise ValueError("max_size needs a size of one number, the shorter side, and must be larger")
        return self.max_size or math.inf

    def fixed_by(self) -> Hashable:
        return self.size, self.shorter, self.max_size

    def result_size(self, size: Size) -> Size:
        longest = self._longest()
        if self.size is not None:
            return self.size
        # `_keeping_aspect` for one size, in numbers, which a tracer leaves alone.
        wanted = self.shorter * max(size) // min(size)
        long = int(min(wanted, longest))
        short = max(long * self.shorter // wanted, 1)
        return (short, long) if size[0] <= size[1] else (long, short)

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        if self.size is None:
            return frame.resized(_keeping_aspect(frame.sizes, self.shorter, self._longest()))
        return frame.resized(sizes_of(self.result_size(self.size), batch.device))

    def in_torch(self, images: Tensor) -> Tensor:
        images, size = tracing.fixed_size(images) if self.size is None else (images, self.size)
        resized = F.interpolate(images.float(), self.result_size(size), mode="bilinear", antialias=True)
        return (resized if images.is_floating_point() else (resized + 0.5).floor()).to(images.dtype)

    def extra_repr(self) -> str:
        return f"{self.size or self.shorter}"


class CenterCrop(Framer):
    """Cut out the centre. A tensor that is too small is padded with black."""

    size = SIZE
    traceable = True

    def __init__(
        self, size: int | Sequence[int], *, seed: int | None = None, backend: str | None = None
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size = size

    def fixed_by(self) -> Hashable:
        return self.size

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        return frame.cropped(box_at(((frame.sizes - size) / 2).round(), size), size)

    def _corner(self, size: Size) -> tuple[int, ...]:
        spare = size[0] - self.size[0], size[1] - self.size[1]
        return tuple(round(pixels / 2) if pixels >= 0 else -(-pixels // 2) for pixels in spare)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if batch.frame is not None and batch.size[0] >= self.size[0] and batch.size[1] >= self.size[1]:
            return super().draw(batch, draws)
        corner = constant(batch.device, torch.tensor, self._corner(batch.size))
        batch.add(Plan(self.size, offset=corner.expand(batch.count, 2)))

    def in_torch(self, images: Tensor) -> Tensor:
        images, (height, width) = tracing.fixed_size(images)
        top, left = self._corner((height, width))
        return F.pad(images, (-left, left + self.size[1] - width, -top, top + self.size[0] - height))

    def extra_repr(self) -> str:
        return f"{self.size}"


class RandomResizedCrop(_Resampler):
    """Resize a random box, with a share of the area in `scale` and a width over height in `ratio`."""

    size = SIZE
    scale = Setting(checks.interval)
    ratio = Setting(_ratio)
    follows_resize = True  # whether it may share the resampling of a `Resize` before it

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        antialias: bool | None = True,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size, self.scale, self.ratio = size, scale, ratio
        self.interpolation, self.antialias = interpolation, antialias

    def joins(self, earlier: Sequence[Framer]) -> bool:
        # A resize of the shorter side cannot end a frame, because its results differ in size.
        return all(not other.resamples or (other.size is None and self.follows_resize) for other in earlier)

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        box = self._own_draws(batch, draws).boxes(frame.sizes, self.scale, self.ratio)
        return frame.cropped(box, size).resized(size)

    def extra_repr(self) -> str:
        return f"{self.size}, scale={self.scale}, ratio={self.ratio}"


class RandomCrop(Framer):
    """Pad, then crop at a uniform position. `padding` is one number, (x, y) or (left, top, right, bottom)."""

    size = SIZE
    padding = Setting(_padding)
    fill = FILL
    padding_mode = Setting(checks.choice, _BORDERS)

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size, self.padding, self.pad_if_needed = size, padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _span(self, length: int, crop: int, before: int, after: int) -> tuple[int, int]:
        """The lowest offset along one axis, and how many there are."""
        missing = max(crop - (before + length + after), 0)
        if missing and not self.pad_if_needed:
            raise ValueError(
                f"crop size {self.size} is larger than the padded image, with a side of {crop - missing}"
            )
        before, after = before + missing, after + missing
        if self.padding_mode in _MIRRORS and max(before, after) > length - _MIRRORS[self.padding_mode]:
            raise ValueError(
                f"padding of {max(before, after)} is too much to mirror a side of {length} pixels"
            )
        return -before, before + length + after - crop + 1

    def joins(self, earlier: Sequence[Framer]) -> bool:
        return any(other.resamples for other in earlier) and not any(self.padding) and not self.pad_if_needed

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        corners = self._own_draws(batch, draws).uniform(2) * (frame.sizes - size + 1).float()
        return frame.cropped(box_at(corners.floor(), size), size)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        left, top, right, bottom = self.padding
        lowest_y, rows = self._span(batch.size[0], self.size[0], top, bottom)
        lowest_x, columns = self._span(batch.size[1], self.size[1], left, right)
        if batch.framers and self.joins(batch.framers):
            return super().draw(batch, draws)
        offset = self._own_draws(batch, draws).places((rows, columns), (lowest_y, lowest_x))
        batch.add(Plan(self.size, offset=offset, border=_BORDERS[self.padding_mode], border_fill=self.fill))

    def extra_repr(self) -> str:
        return f"{self.size}, padding={list(self.padding)}"


class RandomHorizontalFlip(Transform):
    """Mirror each image with probability `p`."""

    p = PROBABILITY

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed=seed, backend=backend)
        self.p = p

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.add(Plan(batch.size, mirror=self._own_draws(batch, draws).chance(self.p)))

    def extra_repr(self) -> str:
        return f"p={self.p}"
