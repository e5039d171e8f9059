"""Single ops: `Op`, crop, flip, cutout and normalisation."""

from collections.abc import Hashable, Sequence

import torch

from fastaug.augment import checks
from fastaug.augment.frame import Frame, box_at, doubles, sizes_of
from fastaug.augment.ops import INTERPOLATIONS, OPS, lower
from fastaug.augment.transform import Batch, Framer, Transform
from fastaug.kernels.constants import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Border, Plan, Size, Step

Fill = float | Sequence[float] | None
_MIRRORS = {Border.REFLECT: 1, Border.SYMMETRIC: 0}  # the pixels at the edge that each leaves out


class Op(Transform):
    """One fixed op on every image, with its magnitude in Pillow's units.

    Besides the names in `OPS` it takes "flip", and "cutout" with the side of a centred square.
    """

    def __init__(
        self,
        name: str,
        magnitude: float | None = None,
        *,
        interpolation: str = "nearest",
        fill: Fill = None,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.name = checks.choice("op", name, [*OPS, "flip", "cutout"])
        self.interpolation = checks.choice("interpolation", interpolation, INTERPOLATIONS)
        self.fill = checks.fill(fill)
        limits = OPS[name].limits if name in OPS else (0, checks.MAX_PIXELS) if name == "cutout" else None
        self.magnitude = (
            0.0 if limits is None else checks.number(f"the magnitude of {name}", magnitude, *limits)
        )
        if name in ("posterize", "cutout") and not self.magnitude.is_integer():
            raise ValueError(f"the magnitude of {name} must be a whole number, not {magnitude}")

    def fixed_by(self) -> Hashable:
        return self.name, self.magnitude, self.interpolation, self.fill

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        if self.name == "flip":
            batch.add(Plan(batch.size, mirror=torch.ones(batch.count, dtype=torch.bool, device=batch.device)))
        elif self.name == "cutout":
            side = int(self.magnitude)
            top, left = (length // 2 - side // 2 for length in batch.size)
            hole = constant(batch.device, torch.tensor, (top, left, top + side, left + side))
            batch.add(Plan(batch.size, hole=hole.expand(batch.count, -1), hole_fill=self.fill))
        else:
            row = lower(self.name, self.magnitude, batch.size, self.interpolation, self.fill)
            if row[0] != Step.SKIP:
                steps = constant(batch.device, doubles, *row).expand(batch.count, 1, 1, -1)
                batch.add(Plan(batch.size, steps=steps, kinds=frozenset({Step(int(row[0]))})))

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.magnitude}"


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
        self.size = checks.size("size", size)
        if isinstance(padding, Sequence) and len(padding) == 2:
            padding = [*padding, *padding]
        self.padding = [
            checks.integer("padding", side, low=0) for side in checks.repeated("padding", padding or 0, 4)
        ]
        self.pad_if_needed = pad_if_needed
        self.fill = checks.fill(fill)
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

    def reframe(self, frame: Frame, batch: Batch, draws: Draws | None) -> Frame:
        size = sizes_of(self.size, batch.device)
        corners = self._own_draws(batch, draws).uniform(2) * (frame.sizes - size + 1).float()
        return frame.cropped(box_at(corners.floor(), size), size)

    def draw(self, batch: Batch, draws: Draws | None) -> None:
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

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        batch.add(Plan(batch.size, mirror=self._own_draws(batch, draws).chance(self.p)))

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Cutout(Transform):
    """Fill a rectangle whose centre is uniform over the pixels; the borders clip it."""

    def __init__(
        self,
        size: int | Sequence[int] = 16,
        fill: Fill = 0,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size = checks.size("size", size)
        self.fill = checks.fill(fill)

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        height, width = self.size
        top, left = -(height // 2), -(width // 2)
        hole = self._own_draws(batch, draws).places(batch.size, (top, left, top + height, left + width))
        batch.add(Plan(batch.size, hole=hole, hole_fill=self.fill))

    def extra_repr(self) -> str:
        return f"{self.size}"


class Normalize(Transform):
    """(pixels in [0, 1] - mean) / std, fused into the last store. uint8 images come out as float32."""

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        red, green, blue = (checks.number("mean", value) for value in checks.repeated("mean", mean, 3))
        self.mean = (red, green, blue)
        red, green, blue = (checks.positive("std", value) for value in checks.repeated("std", std, 3))
        self.std = (red, green, blue)

    def fixed_by(self) -> Hashable:
        return self.mean, self.std

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        if batch.channels == 1 and len(set(zip(self.mean, self.std, strict=True))) > 1:
            raise ValueError("Normalize has a mean and std for 3 channels, but the images have 1")
        batch.add(Plan(batch.size, mean=self.mean, std=self.std))

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"
