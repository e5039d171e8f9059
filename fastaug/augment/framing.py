"""Resizing and cropping, with torchvision's arguments and draws, for images that may differ in size."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fastaug.augment import checks
from fastaug.augment.frame import Frame, box_at, sizes_of
from fastaug.augment.transform import Batch, Framer, Transform
from fastaug.kernels.constants import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import FramePlan, Plan, Size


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
        sides = checks.size("size", size)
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

    def reframe(self, frame: Frame, batch: Batch, draws: Draws | None) -> Frame:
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
        self.size = checks.size("size", size)

    def fixed_by(self) -> Hashable:
        return self.size

    def reframe(self, frame: Frame, batch: Batch, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        return frame.cropped(box_at(((frame.sizes - size) / 2).round(), size), size)

    def draw(self, batch: Batch, draws: Draws | None) -> None:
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
        self.size = checks.size("size", size)
        self.scale, self.ratio = checks.interval("scale", scale), checks.interval("ratio", ratio)
        checks.positive("ratio", self.ratio[0])

    def joins(self, earlier: Sequence[Framer]) -> bool:
        # A resize of the shorter side cannot end a frame, because its results differ in size.
        return all(not other.resamples or other.size is None for other in earlier)

    def reframe(self, frame: Frame, batch: Batch, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        box = self._own_draws(batch, draws).boxes(frame.sizes, self.scale, self.ratio)
        return frame.cropped(box, size).resized(size)

    def extra_repr(self) -> str:
        return f"{self.size}, scale={self.scale}, ratio={self.ratio}"


class _Part(Transform):
    """Members `start` to `stop` of a transform, drawing just what they draw inside it."""

    def __init__(self, whole: Transform, start: int, stop: int | None) -> None:
        super().__init__(backend=whole.backend)
        self.whole, self.start, self.stop = whole, start, stop

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        batch.uses.extend(type(member).__name__ for member in self.whole.members()[: self.start])
        for member, own in islice(self.whole.walk(batch, draws), self.start, self.stop):
            member.draw(batch, own)


class Framing(_Part):
    """The leading crops and resizes of a transform."""

    def __init__(self, whole: Transform, framers: Sequence[Framer]) -> None:
        super().__init__(whole, 0, len(framers))
        self.size = framers[-1].size  # None if it depends on the image
        self.random = not all(isinstance(framer, Resize | CenterCrop) for framer in framers)

    def plan(self, sizes: Tensor, draws: Draws | None = None) -> FramePlan:
        """Draw one frame for each of these (N, 2) int64 heights and widths, on the CPU."""
        frame = Frame(sizes.double())
        batch = Batch(len(sizes), 3, (0, 0), sizes.device)
        for member, own in islice(self.whole.walk(batch, draws), self.stop):
            assert isinstance(member, Framer)
            before, frame = frame.sizes.expand_as(sizes), member.reframe(frame, batch, own)
            if not member.resamples and (frame.sizes > before).any():
                height, width = before[(frame.sizes > before).any(1)][0].long().tolist()
                raise ValueError(
                    f"{member} does not fit in an image of {height}x{width}; Resize it larger first"
                )
        if self.size is not None:
            return frame.plan(self.size, len(sizes))
        found = {(height, width) for height, width in frame.sizes.long().tolist()}
        if len(found) != 1:
            raise ValueError(f"{member} leaves images of different sizes; follow it with a CenterCrop")
        return frame.plan(found.pop(), len(sizes))


def split_framing(transform: Transform | None) -> tuple[Framing | None, Transform | None]:
    """The frame that `transform` starts with, for a decoder to apply, and what remains.

    Running both with one `Draws` equals running `transform` with it.
    """
    members = [] if transform is None else transform.members()
    framers: list[Framer] = []
    for member in members:
        if not isinstance(member, Framer) or not member.joins(framers):
            break
        framers.append(member)
    if transform is None or not framers:
        return None, transform
    rest = _Part(transform, len(framers), None) if len(members) > len(framers) else None
    return Framing(transform, framers), rest
