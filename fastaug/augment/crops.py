"""Resizing, cropping and flipping as torchvision does, for images that may differ in size."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fastaug.augment import image_checks
from fastaug.augment.base import Draft, Framer, Transform
from fastaug.augment.frame import Frame, box_at, sizes_of
from fastaug.augment.pointwise import Fill
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Border, Plan, Size

_MIRRORS = {Border.REFLECT: 1, Border.SYMMETRIC: 0}  # the pixels at the edge that each leaves out


def _check_filter(interpolation: Any, antialias: bool | None) -> None:
    checks.choice("interpolation", interpolation, ["bilinear"])
    if not antialias:
        raise ValueError("resizing is always antialiased, as in Pillow, so antialias must be True")


def _keeping_aspect(sizes: Tensor, shorter: int, longest: float) -> Tensor:
    short, long = sizes.aminmax(dim=1, keepdim=True)
    wanted = (shorter * long / short).floor()
    new_long = wanted.clamp_max(longest)
    new_short = (new_long * shorter / wanted).floor().clamp_min(1)
    return torch.where(sizes == short, new_short, new_long)


@lru_cache(maxsize=1024)
def _size_keeping_aspect(size: Size, shorter: int, longest: float) -> Size:
    sizes = torch.tensor([size], dtype=torch.float64, device="cpu")
    height, width = _keeping_aspect(sizes, shorter, longest)[0].long().tolist()
    return height, width


class Resize(Framer):
    """Resize to (height, width), or the shorter side to one number with the longer at most `max_size`."""

    resamples = True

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
        _check_filter(interpolation, antialias)
        sides = image_checks.size("size", size)
        self.size, self.shorter = sides if isinstance(size, Sequence) and len(size) == 2 else None, min(sides)
        if max_size is not None and self.size is not None:
            raise ValueError("max_size needs a size of one number, the shorter side")
        self.longest = (
            math.inf if max_size is None else checks.integer("max_size", max_size, self.shorter + 1)
        )

    def fixed_by(self) -> Hashable:
        return self.size, self.shorter, self.longest

    def result_size(self, size: Size) -> Size:
        return self.size or _size_keeping_aspect(size, self.shorter, self.longest)

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        if self.size is None:
            return frame.resized(_keeping_aspect(frame.sizes, self.shorter, self.longest))
        return frame.resized(sizes_of(self.size, batch.device))

    def extra_repr(self) -> str:
        return f"{self.size or self.shorter}"


class CenterCrop(Framer):
    """Cut out the centre. A tensor that is too small is padded with black."""

    size: Size

    def __init__(
        self, size: int | Sequence[int], *, seed: int | None = None, backend: str | None = None
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size = image_checks.size("size", size)

    def fixed_by(self) -> Hashable:
        return self.size

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        return frame.cropped(box_at(((frame.sizes - size) / 2).round(), size), size)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        spare = [length - side for length, side in zip(batch.size, self.size, strict=True)]
        if batch.frame is not None and min(spare) >= 0:
            return super().draw(batch, draws)
        corner = tuple(round(pixels / 2) if pixels >= 0 else -(-pixels // 2) for pixels in spare)
        batch.add(Plan(self.size, offset=constant(batch.device, torch.tensor, corner).expand(batch.count, 2)))

    def extra_repr(self) -> str:
        return f"{self.size}"


class RandomResizedCrop(Framer):
    """Resize a random box, with a share of the area in `scale` and a width over height in `ratio`."""

    resamples = True
    size: Size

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
        _check_filter(interpolation, antialias)
        self.size = image_checks.size("size", size)
        self.scale, self.ratio = checks.interval("scale", scale), checks.interval("ratio", ratio)
        checks.positive("ratio", self.ratio[0])

    def joins(self, earlier: Sequence[Framer]) -> bool:
        # A resize of the shorter side cannot end a frame, because its results differ in size.
        return all(not other.resamples or other.size is None for other in earlier)

    def reframe(self, frame: Frame, batch: Draft, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        box = self._own_draws(batch, draws).boxes(frame.sizes, self.scale, self.ratio)
        return frame.cropped(box, size).resized(size)

    def extra_repr(self) -> str:
        return f"{self.size}, scale={self.scale}, ratio={self.ratio}"


class RandomCrop(Framer):
    """Pad, then crop at a uniform position. `padding` is one number, (x, y) or (left, top, right, bottom)."""

    size: Size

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
        self.size = image_checks.size("size", size)
        if isinstance(padding, Sequence) and len(padding) == 2:
            padding = [*padding, *padding]
        self.padding = [
            checks.integer("padding", side, low=0) for side in checks.repeated("padding", padding or 0, 4)
        ]
        self.pad_if_needed = pad_if_needed
        self.fill = image_checks.fill(fill)
        modes = [border.name.lower() for border in Border]
        self.border = Border[checks.choice("padding_mode", padding_mode, modes).upper()]

    def _span(self, length: int, crop: int, before: int, after: int) -> tuple[int, int]:
        """The lowest offset along one axis, and how many there are."""
        missing = max(crop - (before + length + after), 0)
        if missing and not self.pad_if_needed:
            raise ValueError(
                f"crop size {self.size} is larger than the padded image, with a side of {crop - missing}"
            )
        before, after = before + missing, after + missing
        if self.border in _MIRRORS and max(before, after) > length - _MIRRORS[self.border]:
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
        batch.add(Plan(self.size, offset=offset, border=self.border, border_fill=self.fill))

    def extra_repr(self) -> str:
        return f"{self.size}, padding={self.padding}"


class RandomHorizontalFlip(Transform):
    """Mirror each image with probability `p`."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed=seed, backend=backend)
        self.p = checks.number("p", p, 0, 1)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.add(Plan(batch.size, mirror=self._own_draws(batch, draws).chance(self.p)))

    def extra_repr(self) -> str:
        return f"p={self.p}"
