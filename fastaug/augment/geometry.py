"""Rotations and affine warps, with torchvision's arguments and the pixels that it gives a PIL image."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, columns, with_drawn_filters
from fastaug.augment.frame import doubles
from fastaug.augment.ops import Magnitude, kinds_of, warp_row
from fastaug.augment.pointwise import Fill
from fastaug.augment.settings import FILL, INTERPOLATION, Interpolation, Setting, optional
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws, Range
from fastaug.kernels.plan import STEP_WIDTH, Plan

_STEEPEST = 89.9  # degrees of shear; with the other limits, this keeps positions inside the kernels' integers
_FARTHEST = 1e5
Angles = float | Sequence[float]


def _angles(name: str, value: Any, most: float = math.inf) -> Range:
    if isinstance(value, Real):
        value = (-checks.number(name, value, 0, most), value)
    low, high = sorted(checks.number(name, end, -most, most) for end in checks.repeated(name, value, 2))
    return low, high


def _shear(name: str, value: Any) -> tuple[float, ...]:
    if isinstance(value, Sequence) and len(value) == 4:
        return *_angles(name, value[:2], _STEEPEST), *_angles(name, value[2:], _STEEPEST)
    return *_angles(name, value, _STEEPEST), 0.0, 0.0


def _pair(name: str, value: Any, low: float, high: float) -> Range:
    x, y = (checks.number(name, each, low, high) for each in checks.repeated(name, value, 2))
    return x, y


def _no_expansion(name: str, value: Any) -> bool:
    if value:
        raise ValueError(f"the images of a batch share a size, so {name} must be False; Pad them first")
    return False


class _Warp(Transform):
    degrees = Setting(_angles)
    center = Setting(optional(_pair), -_FARTHEST, _FARTHEST)
    interpolation = INTERPOLATION
    fill = FILL

    def _drawn(self, batch: Draft, draws: Draws, *ranges: Range) -> tuple[torch.Tensor, ...]:
        low, high = (constant(batch.device, doubles, *ends) for ends in zip(*ranges, strict=True))
        return torch.lerp(low, high, draws.uniform(len(ranges)).to(low.dtype)).unbind(1)

    def _add(self, batch: Draft, draws: Draws, linear: tuple[Any, ...], shift: tuple[Magnitude, ...]) -> None:
        """`linear` leads from the result to the source, about the centre. The picture moves by `shift`."""
        (a, b, d, e), (x, y) = linear, self.center or (batch.size[1] / 2, batch.size[0] / 2)
        moved_x, moved_y = x + shift[0], y + shift[1]
        matrix = a, b, x - (a * moved_x + b * moved_y), d, e, y - (d * moved_x + e * moved_y)
        steps = columns(batch, warp_row(matrix, self.interpolation, self.fill), a)
        steps = with_drawn_filters(steps.view(batch.count, 1, 1, STEP_WIDTH), self.interpolation, draws)
        batch.add(Plan(batch.size, steps=steps, kinds=kinds_of(("rotate",), self.interpolation)))


class RandomRotation(_Warp):
    """Rotate anticlockwise by a uniform angle: within `degrees` either way, or between its two ends.

    `center` is (x, y) from the top left corner, and by default the middle of the image.
    """

    expand = Setting(_no_expansion)

    def __init__(
        self,
        degrees: Angles,
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.degrees, self.interpolation, self.expand = degrees, interpolation, expand
        self.center, self.fill = center, fill

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        draws = self._own_draws(batch, draws)
        angle = self._drawn(batch, draws, self.degrees)[0].deg2rad()
        cos, sin = angle.cos().round(decimals=15), angle.sin().round(decimals=15)  # exact at right angles
        self._add(batch, draws, (cos, -sin, sin, cos), (0, 0))

    def extra_repr(self) -> str:
        return f"{self.degrees}"


class RandomAffine(_Warp):
    """Shear, rotate clockwise, scale and shift each image by uniform amounts, about `center`.

    `translate` holds the largest shifts, as shares of the width and the height, and `scale` a range of
    factors. `shear` is in degrees: a range along x, or four numbers for the ranges along x and y.
    """

    translate = Setting(optional(_pair), 0, 1)
    scale = Setting(optional(checks.interval), 1e-3, 1e3)
    shear = Setting(optional(_shear))

    def __init__(
        self,
        degrees: Angles,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Angles | None = None,
        interpolation: Interpolation = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.degrees, self.translate, self.scale, self.shear = degrees, translate, scale, shear
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        draws, shear = self._own_draws(batch, draws), self.shear or (0, 0, 0, 0)
        shares = self.translate or (0, 0)
        shifts = [(-most, most) for most in (shares[0] * batch.size[1], shares[1] * batch.size[0])]
        ranges = self.degrees, (shear[0], shear[1]), (shear[2], shear[3]), self.scale or (1, 1), *shifts
        angle, shear_x, shear_y, scale, right, down = self._drawn(batch, draws, *ranges)
        cos, sin = angle.deg2rad().cos() / scale, angle.deg2rad().sin() / scale
        slope_x, slope_y = shear_x.deg2rad().tan(), shear_y.deg2rad().tan()
        # The rotation is undone first, then the shear along y, and then that along x.
        d, e = slope_y * cos - sin, slope_y * sin + cos
        self._add(batch, draws, (cos + slope_x * d, sin + slope_x * e, d, e), (right.round(), down.round()))

    def extra_repr(self) -> str:
        return f"{self.degrees}, translate={self.translate}, scale={self.scale}, shear={self.shear}"
