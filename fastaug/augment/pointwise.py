"""Transforms that keep the frame: `Op`, cutout and normalisation."""

from collections.abc import Hashable, Sequence

import torch

from fastaug.augment import image_checks
from fastaug.augment.base import Draft, Transform
from fastaug.augment.frame import doubles
from fastaug.augment.ops import INTERPOLATIONS, OPS, lower
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Plan, Step

Fill = float | Sequence[float] | None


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
        self.fill = image_checks.fill(fill)
        limits = (
            OPS[name].limits if name in OPS else (0, image_checks.MAX_PIXELS) if name == "cutout" else None
        )
        self.magnitude = (
            0.0 if limits is None else checks.number(f"the magnitude of {name}", magnitude, *limits)
        )
        if name in ("posterize", "cutout") and not self.magnitude.is_integer():
            raise ValueError(f"the magnitude of {name} must be a whole number, not {magnitude}")

    def fixed_by(self) -> Hashable:
        return self.name, self.magnitude, self.interpolation, self.fill

    def draw(self, batch: Draft, draws: Draws | None) -> None:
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
        self.size = image_checks.size("size", size)
        self.fill = image_checks.fill(fill)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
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

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if batch.channels == 1 and len(set(zip(self.mean, self.std, strict=True))) > 1:
            raise ValueError("Normalize has a mean and std for 3 channels, but the images have 1")
        batch.add(Plan(batch.size, mean=self.mean, std=self.std))

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"
