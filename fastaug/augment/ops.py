"""Every named op, lowered to a step of the plan format. Pillow defines the pixels and the units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from torch import Tensor

from fastaug.augment.image_checks import MAX_PIXELS
from fastaug.common import checks
from fastaug.kernels.pillow_rounding import BLEND_OFFSET, STRETCH_OFFSET
from fastaug.kernels.plan import BLUR_SIGMAS, STEP_WIDTH, Color, Size, Step

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
# "random" is bilinear until `with_drawn_filters` has made half of the warps bicubic.
_SMOOTH_WARPS = {
    "bilinear": (Step.BILINEAR,),
    "bicubic": (Step.BICUBIC,),
    "random": (Step.BILINEAR, Step.BICUBIC),
}
ENHANCE_OPS = ("color", "contrast", "brightness", "sharpness")
WARPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
SIZED_OPS = ("rotate", "translate_x", "translate_y", "blur")  # the others' steps serve images of every size
MIN_SIGMA = 1e-6
Row = tuple[float, ...]
Magnitude = Any  # a number, or an (N,) tensor with one for each image; `// 1` floors either
_FAR = 1e6  # bounds shifts and shears well inside what the kernels' integers hold


@dataclass(frozen=True)
class OpSpec:
    kind: Step  # BILINEAR stands for any warp
    parameters: Callable[[Magnitude, Size], Row] = lambda magnitude, size: ()
    limits: tuple[float, float] | None = None  # of the magnitude; None for an op that has none


def _rotation(degrees: Magnitude, size: Size) -> Row:
    angle = -(degrees % 360 * (math.pi / 180))
    cos: Magnitude
    sin: Magnitude
    if isinstance(angle, Tensor):
        cos, sin = angle.cos().round(decimals=15), angle.sin().round(decimals=15)
    else:
        cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)  # right angles come out exact
    x, y = size[1] / 2, size[0] / 2
    return cos, sin, cos * -x + sin * -y + x, -sin, cos, -sin * -x + cos * -y + y


def _warp(matrix: Callable[[Magnitude, Size], Row]) -> OpSpec:
    return OpSpec(Step.BILINEAR, matrix, (-_FAR, _FAR))


def _enhance(kind: Step) -> OpSpec:
    return OpSpec(kind, lambda factor, size: (factor, BLEND_OFFSET), (0, _FAR))


def blur_radii(radii: Size, size: Size) -> Row:
    """The kernel is cut to what an image of this size can reflect."""
    return min(radii[0], size[0] - 1), min(radii[1], size[1] - 1)


def _ceil(value: Magnitude) -> Magnitude:
    return -(-value // 1)


def _whole_gaussian(sigma: Magnitude, size: Size) -> tuple[Magnitude, ...]:
    radius = _ceil(BLUR_SIGMAS * sigma)
    if isinstance(radius, Tensor):
        return sigma, *(radius.clamp_max(side - 1) for side in size)
    return sigma, *blur_radii((radius, radius), size)


OPS = {
    "identity": OpSpec(Step.SKIP),
    "autocontrast": OpSpec(Step.AUTOCONTRAST, lambda magnitude, size: (STRETCH_OFFSET,)),
    "equalize": OpSpec(Step.EQUALIZE),
    "invert": OpSpec(Step.BITS, lambda magnitude, size: (0, 255)),
    "solarize": OpSpec(Step.BITS, lambda threshold, size: (_ceil(threshold), 255), (0, 256)),
    "solarize_add": OpSpec(Step.ADD, lambda amount, size: (amount // 1, 128), (0, 255)),
    "posterize": OpSpec(Step.BITS, lambda bits, size: (256, 256 - 2 ** (8 - bits // 1)), (0, 8)),
    "brightness": _enhance(Step.BRIGHTNESS),
    "contrast": _enhance(Step.CONTRAST),
    "color": _enhance(Step.COLOR),
    "sharpness": _enhance(Step.SHARPNESS),
    "grayscale": OpSpec(Step.COLOR),
    "hue": OpSpec(Step.HUE, lambda turn, size: (turn,), (-0.5, 0.5)),
    "blur": OpSpec(Step.BLUR, _whole_gaussian, (MIN_SIGMA, 30)),
    "rotate": _warp(_rotation),
    "shear_x": _warp(lambda shear, size: (1, shear, 0, 0, 1, 0)),
    "shear_y": _warp(lambda shear, size: (1, 0, 0, shear, 1, 0)),
    "translate_x": _warp(lambda pixels, size: (1, 0, pixels, 0, 1, 0)),
    "translate_y": _warp(lambda pixels, size: (1, 0, 0, 0, 1, pixels)),
}
OP_LIMITS = {name: spec.limits for name, spec in OPS.items()} | {"flip": None, "cutout": (0, MAX_PIXELS)}


@lru_cache(maxsize=256)
def checked_magnitude(name: str, magnitude: float | None) -> float:
    if (limits := OP_LIMITS[name]) is None:
        return 0.0
    value = checks.number(f"the magnitude of {name}", magnitude, *limits)
    if name in ("posterize", "cutout") and not value.is_integer():
        raise ValueError(f"the magnitude of {name} must be a whole number, not {magnitude}")
    return value


def _snap(matrix: Row) -> Row:
    """Pillow walks a nearest warp in 16.16 fixed point. This matrix lands on the same pixels, tie-free."""

    def fixed(value: float) -> float:
        return (value * 65536 + 0.5) // 1 / 65536

    def axis(a: float, b: float, c: float) -> Row:
        return fixed(a), fixed(b), fixed(c + a * 0.5 + b * 0.5) - (fixed(a) + fixed(b)) / 2 + 2**-18

    return axis(*matrix[:3]) + axis(*matrix[3:])


def step_row(kind: Step, *parameters: float) -> Row:
    return (kind, *parameters) + (0,) * (STEP_WIDTH - 1 - len(parameters))


def packed(fill: Color) -> float:
    return fill[0] + fill[1] * 256 + fill[2] * 65536


def nearest_warp(matrix: Row, fill: Color) -> Row:
    return step_row(Step.NEAREST, *_snap(matrix), packed(fill))


def warp_row(matrix: Row, interpolation: str, fill: Color) -> Row:
    if interpolation == "nearest":
        return nearest_warp(matrix, fill)
    return step_row(_SMOOTH_WARPS[interpolation][0], *matrix, packed(fill))


def lower(name: str, magnitude: Magnitude, size: Size, interpolation: str, fill: Color) -> Row:
    """The step that performs an op on images of this size."""
    kind, parameters = OPS[name].kind, OPS[name].parameters(magnitude, size)
    if kind != Step.BILINEAR:
        return step_row(kind, *parameters)
    shared = not isinstance(magnitude, Tensor)
    if shared and parameters == (1, 0, 0, 0, 1, 0):
        return step_row(Step.SKIP)
    a, b, c, d, e, f = parameters
    whole_pixels = shared and (a, b, d, e) == (1, 0, 0, 1) and c % 1 == f % 1 == 0
    return warp_row(parameters, "nearest" if whole_pixels else interpolation, fill)


@cache
def kinds_of(names: tuple[str, ...], interpolation: str) -> frozenset[Step]:
    """All that `lower` may make of these ops."""
    kinds = frozenset(OPS[name].kind for name in names)
    if Step.BILINEAR not in kinds:
        return kinds
    return kinds - {Step.BILINEAR} | {Step.NEAREST, *_SMOOTH_WARPS.get(interpolation, ())}
