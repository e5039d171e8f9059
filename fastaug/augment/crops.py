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
from fastaug.augment.settings import (
    FILL,
    INTERPOLATION,
    PROBABILITY,
    RATIO,
    SIZE,
    Interpolation,
    Setting,
    optional,
)
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Border, Filter, Plan, Size

_BORDERS = {border.name.lower(): border for border in Border}
_MIRRORS = {"reflect": 1, "symmetric": 0}  # the pixels at the edge that each leaves out


def _antialias(name: str, value: Any) -> bool:
    if not value:
        raise ValueError(f"resizing is always antialiased, as in Pillow, so {name} must be True")
    return True


def _padding(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, Sequence) and len(value) == 2:
        value = [*value, *value]
    return tuple(checks.integer(name, side, low=0) for side in checks.repeated(name, value or 0, 4))


def _check_mirror(mode: str, padding: int, length: int) -> None:
    if mode in _MIRRORS and padding > length - _MIRRORS[mode]:
        raise ValueError(f"padding of {padding} is too much to mirror a side of {length} pixels")


def _keeping_aspect(sizes: Tensor, shorter: int, longest: float) -> Tensor:
    short, long = sizes.aminmax(dim=1, keepdim=True)
    wanted = (shorter * long / short).floor()
    new_long = wanted.clamp_max(longest)
    new_short = (new_long * shorter / wanted).floor().clamp_min(1)
    return torch.where(sizes == short, new_short, new_long)


class _Resampler(Framer):
    resamples = True
    interpolation = INTERPOLATION
    antialias = Setting(_antialias)

    def _filters(self, batch: Draft, draws: Draws | None) -> Tensor | None:
        """`draws` are its own, and are needed only for "random"."""
        if self.interpolation == "bilinear":
            return None
        if self.interpolation != "random":
            return torch.full((batch.count,), Filter[self.interpolation.upper()], device=batch.device)
        assert draws is not None
        return torch.where(draws.child("filter").chance(0.5), Filter.BICUBIC.value, Filter.BILINEAR.value)


class Resize(_Resampler):
    """Resize to (height, width), or the shorter side to one number with the longer at most `max_size`.

    `interpolation` is "nearest", "bilinear", "bicubic", or "random" for one of the last two for each image.
    """

    max_size = Setting(optional(checks.integer))

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: Interpolation = "bilinear",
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
        if name == "interpolation":
            self.traceable = self.interpolation in ("bilinear", "bicubic")

    def _longest(self) -> float:
        if self.max_size is not None and (self.size is not None or self.max_size <= self.shorter):
            raise ValueError("max_size needs a size of one number, the shorter side, and must be larger")
        return self.max_size or math.inf

    def fixed_by(self) -> Hashable:
        settings = self.size, self.shorter, self.max_size, self.interpolation
        return None if self.interpolation == "random" else settings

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
        if self.interpolation == "random":
            draws = self._own_draws(batch, draws)
        else:
            batch.uses.append(type(self).__name__)  # as `split_framing` counts it
        filters = self._filters(batch, draws)
        if self.size is None:
            return frame.resized(_keeping_aspect(frame.sizes, self.shorter, self._longest()), filters)
        return frame.resized(sizes_of(self.result_size(self.size), batch.device), filters)

    def in_torch(self, images: Tensor, normalized: bool) -> Tensor:
        images, size = tracing.fixed_size(images) if self.size is None else (images, self.size)
        (height, width), levels = self.result_size(size), not images.is_floating_point()
        resized, cubic = images.float(), self.interpolation == "bicubic"
        for stage in [(images.shape[-2], width)] * cubic + [(height, width)]:
            resized = F.interpolate(resized, stage, mode=self.interpolation, antialias=True)
            resized = (resized + 0.5).floor() if levels else resized
            resized = resized.clamp(0, 255 if levels else 1) if cubic and not normalized else resized
        return resized.to(images.dtype)

    def extra_repr(self) -> str:
        return f"{self.size or self.shorter}, {self.interpolation}"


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

    def in_torch(self, images: Tensor, normalized: bool) -> Tensor:
        images, (height, width) = tracing.fixed_size(images)
        top, left = self._corner((height, width))
        return F.pad(images, (-left, left + self.size[1] - width, -top, top + self.size[0] - height))

    def extra_repr(self) -> str:
        return f"{self.size}"


class RandomResizedCrop(_Resampler):
    """Resize a random box, with a share of the area in `scale` and a width over height in `ratio`."""

    size = SIZE
    scale = Setting(checks.interval)
    ratio = RATIO
    follows_resize = True  # whether it may share the resampling of a `Resize` before it

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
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
        draws = self._own_draws(batch, draws)
        box = draws.boxes(frame.sizes, self.scale, self.ratio)
        return frame.cropped(box, size).resized(size, self._filters(batch, draws))

    def extra_repr(self) -> str:
        return f"{self.size}, scale={self.scale}, ratio={self.ratio}, {self.interpolation}"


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
        _check_mirror(self.padding_mode, max(before, after), length)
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


class Pad(Transform):
    """Add a border. `padding` is one number, (x, y) or (left, top, right, bottom)."""

    padding = Setting(_padding)
    fill = FILL
    padding_mode = Setting(checks.choice, _BORDERS)

    def __init__(
        self,
        padding: int | Sequence[int],
        fill: Fill = 0,
        padding_mode: str = "constant",
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def fixed_by(self) -> Hashable:
        return self.padding, self.fill, self.padding_mode

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        (left, top, right, bottom), (height, width) = self.padding, batch.size
        _check_mirror(self.padding_mode, max(top, bottom), height)
        _check_mirror(self.padding_mode, max(left, right), width)
        size = top + height + bottom, left + width + right
        offset = constant(batch.device, torch.tensor, (-top, -left)).expand(batch.count, 2)
        batch.add(Plan(size, offset=offset, border=_BORDERS[self.padding_mode], border_fill=self.fill))

    def extra_repr(self) -> str:
        return f"{list(self.padding)}"


class RandomHorizontalFlip(Transform):
    """Mirror each image from left to right with probability `p`."""

    p = PROBABILITY

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed=seed, backend=backend)
        self.p = p

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.add(Plan(batch.size, mirror=self._own_draws(batch, draws).chance(self.p)))

    def extra_repr(self) -> str:
        return f"p={self.p}"


class RandomVerticalFlip(RandomHorizontalFlip):
    """Turn each image upside down with probability `p`."""

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.add(Plan(batch.size, flip=self._own_draws(batch, draws).chance(self.p)))
