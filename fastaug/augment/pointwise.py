"""Transforms that keep the frame: `Op`, cutout and normalisation."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from fastaug.augment import settings
from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, op_plan
from fastaug.augment.ops import OP_LIMITS, checked_magnitude
from fastaug.augment.settings import FILL, SIZE, Setting, optional
from fastaug.common import checks
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Color, Plan

Fill = float | Sequence[float] | None


class Op(Transform):
    """Apply one fixed op, such as "rotate" or "equalize", to every image.

    `magnitude` is in the units that Pillow uses for that op. An unknown name gets an error that lists them
    all. "cutout" takes the side of a centred square.
    """

    name = Setting(lambda _, name: checks.choice("op", name, OP_LIMITS))
    magnitude = Setting(optional(checks.number))
    interpolation = Setting(settings.interpolation)
    fill = FILL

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
        self.name, self.interpolation, self.fill = name, interpolation, fill
        self.magnitude = checked_magnitude(self.name, magnitude)

    def fixed_by(self) -> Hashable:
        return self.name, self.magnitude, self.interpolation, self.fill

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        magnitude = checked_magnitude(self.name, self.magnitude)  # either may have been changed
        if plan := op_plan(batch, self.name, magnitude, self.interpolation, self.fill):
            batch.add(plan)

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.magnitude}"


class Cutout(Transform):
    """Fill a rectangle whose centre is uniform over the pixels; the borders clip it."""

    size = SIZE
    fill = FILL

    def __init__(
        self,
        size: int | Sequence[int] = 16,
        fill: Fill = 0,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.size, self.fill = size, fill

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        height, width = self.size
        top, left = -(height // 2), -(width // 2)
        hole = self._own_draws(batch, draws).places(batch.size, (top, left, top + height, left + width))
        batch.add(Plan(batch.size, hole=hole, hole_fill=self.fill))

    def extra_repr(self) -> str:
        return f"{self.size}"


def _for_channels(name: str, values: object, check: Callable[[str, object], float]) -> Color:
    red, green, blue = (check(name, value) for value in checks.repeated(name, values, 3))
    return red, green, blue


class Normalize(Transform):
    """Subtract `mean` from pixels in [0, 1] and divide by `std`, at no extra pass over the images.

    uint8 images come out as float32. `inplace` allows overwriting the input, which is never needed.
    """

    mean = Setting(_for_channels, checks.number)
    std = Setting(_for_channels, checks.positive)
    traceable = normalizes = True

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        inplace: bool = False,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.mean, self.std = mean, std

    def fixed_by(self) -> Hashable:
        return self.mean, self.std

    def _is_grey(self) -> bool:
        return self.mean[0] == self.mean[1] == self.mean[2] and self.std[0] == self.std[1] == self.std[2]

    def _check_channels(self, channels: int) -> None:
        if channels == 1 and not self._is_grey():
            raise ValueError("Normalize has a mean and std for 3 channels, but the images have 1")

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        self._check_channels(batch.channels)
        batch.add(Plan(batch.size, mean=self.mean, std=self.std))

    def in_torch(self, images: Tensor, normalized: bool) -> Tensor:
        self._check_channels(images.shape[1])
        pixels = images.float() if images.is_floating_point() else images.float() / 255
        # With numbers only, so that the record holds no device.
        if self._is_grey():
            result = (pixels - self.mean[0]) / self.std[0]
        else:
            result = torch.stack([(pixels[:, c] - self.mean[c]) / self.std[c] for c in range(3)], dim=1)
        return result.to(images.dtype) if images.is_floating_point() else result

    def extra_repr(self) -> str:
        return f"mean={self.mean}, std={self.std}"
