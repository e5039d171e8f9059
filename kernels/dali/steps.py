"""The steps of a plan as DALI operators, from and to uint8 (H, W, C) images.

DALI has no table that can differ between images, so tables become arithmetic.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from nvidia.dali import fn, math, types

from fastaug.kernels.dali.graph import Node, Scope
from fastaug.kernels.plan import Step

Shape = tuple[int, int, int]  # height, width, channels
Rows = Scope[np.ndarray]  # fed with one step for each image: (N, STEP_WIDTH) float64
_LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)  # Pillow's; sums of these are exact in float32
_SMOOTH = ((1, 1, 1), (1, 5, 1), (1, 1, 1))
_WHITE = types.Constant(255).uint8()


def to_levels(values: Node) -> Node:
    """Round to the nearest level, and clamp."""
    return fn.cast(values, dtype=types.UINT8)


def _truncated(values: Node) -> Node:
    return to_levels(math.floor(values))


def _parameter(scope: Rows, column: int, dtype: type) -> Node:
    return scope.input(lambda rows: rows[:, column].astype(dtype))


def _per_channel(reduce: Callable[..., Node], values: Node) -> Node:
    return reduce(values, axes=[0, 1], keep_dims=True)


def grid(scope: Scope, shape: Shape, offset: float = 0) -> tuple[Node, Node]:
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return scope.constant(rows[..., None] + offset), scope.constant(columns[..., None] + offset)


def _matrix(scope: Rows) -> Node:
    return scope.argument(lambda rows: rows[:, 1:7].astype(np.float32).reshape(-1, 2, 3))


def _fill(scope: Rows, shape: Shape) -> Node:
    shifts = 8 * np.arange(shape[2])
    return scope.input(
        lambda rows: (rows[:, 7, None, None, None].astype(np.int64) >> shifts).astype(np.uint8)
    )


def _nearest(shape: Shape, scope: Rows, pixels: Node) -> Node:
    fill = _fill(scope, shape)  # DALI fills with one constant number; two XORs make that 0 into any colour
    return (
        fn.warp_affine(pixels ^ fill, matrix=_matrix(scope), interp_type=types.INTERP_NN, fill_value=0) ^ fill
    )


def _bilinear(shape: Shape, scope: Rows, pixels: Node) -> Node:
    """DALI would blend the image's edge with the fill, so it repeats the edge, and a mask fills the rest."""
    warped = _truncated(fn.warp_affine(pixels, matrix=_matrix(scope), dtype=types.FLOAT))
    y, x = grid(scope, shape, 0.5)
    row = scope.input(lambda rows: rows)
    from_x, from_y = row[1] * x + row[2] * y + row[3], row[4] * x + row[5] * y + row[6]
    inside = (from_x >= 0) & (from_x < shape[1]) & (from_y >= 0) & (from_y < shape[0])
    fill = _fill(scope, shape)
    return ((warped ^ fill) * inside) ^ fill


def _bits(shape: Shape, scope: Rows, pixels: Node) -> Node:
    inverts = pixels >= _parameter(scope, 1, np.int16)
    return (pixels ^ (inverts * _WHITE)) & _parameter(scope, 2, np.uint8)


def _add(shape: Shape, scope: Rows, pixels: Node) -> Node:
    return to_levels(pixels + (pixels < _parameter(scope, 2, np.int16)) * _parameter(scope, 1, np.int16))


def _autocontrast(shape: Shape, scope: Rows, pixels: Node) -> Node:
    low, high = (  # before 13.1, Pillow's table depends on how float64 rounds
        fn.cast(_per_channel(reduce, pixels), dtype=types.FLOAT64)
        for reduce in (fn.reductions.min, fn.reductions.max)
    )
    varies = high > low
    low, high = low * varies, high * varies + 255 * (high == low)
    scale = 255 / (high - low)
    return _truncated(pixels * scale - low * scale + _parameter(scope, 1, np.float64))


def _equalize(shape: Shape, scope: Rows, pixels: Node) -> Node:
    """Pillow's equalize, made from DALI's, which alone is tens of levels off on small images.

    Let r count the pixels darker than a given one, and M those darker than the brightest. Pillow gives
    floor((r + step // 2) / step), where step = M // 255. Between two inversions, DALI gives round(255 r / M).
    Appended pixels raise M to 510 steps and r by any offset, which gives round((r + offset) / (2 step)).
    Two of these, a step apart, sum to Pillow's, since floor(2 u) = floor(u) + floor(u + 1/2).
    """
    height, width, _ = shape
    inverted = pixels ^ _WHITE
    brightest, darkest = _per_channel(fn.reductions.min, inverted), _per_channel(fn.reductions.max, inverted)
    darker = fn.cast(_per_channel(fn.reductions.sum, to_levels(inverted > brightest)), dtype=types.INT32)
    step = darker // 255
    y, x = (fn.cast(axis, dtype=types.INT32) for axis in grid(scope, shape))
    place = y * width + x
    # One pixel short of 510 steps, so that halves round up.
    appended = brightest + (place < 510 * step - darker - 1)

    def half(offset: Node) -> Node:
        both = fn.cat(inverted, math.max(appended, darkest * (place < offset)), axis=0)
        return fn.equalize(both)[:height] ^ _WHITE

    equalized = to_levels(half(step // 2) - 1 + half(step // 2 + step))
    return pixels ^ ((pixels ^ equalized) * (step > 0))


def _grey(shape: Shape, scope: Rows, pixels: Node) -> Node:
    if shape[2] == 1:
        return pixels
    return math.floor(fn.coord_transform(pixels, M=list(_LUMA), T=0.5))


def _mean_grey(shape: Shape, scope: Rows, pixels: Node) -> Node:
    total = fn.cast(fn.reductions.sum(to_levels(_grey(shape, scope, pixels))), dtype=types.INT64)
    return fn.cast((2 * total + shape[0] * shape[1]) // (2 * shape[0] * shape[1]), dtype=types.FLOAT)


def _smoothed(shape: Shape, scope: Rows, pixels: Node) -> Node:
    smooth = to_levels(fn.filter(pixels, scope.constant(_SMOOTH), dtype=types.FLOAT) / 13)
    y, x = grid(scope, shape)
    interior = ((y > 0) & (y < shape[0] - 1)) & ((x > 0) & (x < shape[1] - 1))
    return pixels ^ ((pixels ^ smooth) * interior)


def _hue(shape: Shape, scope: Rows, pixels: Node) -> Node:
    """DALI's own `hue` turns YIQ, which is not HSV. Here hues lie on a circle of six times the chroma."""
    if shape[2] == 1:
        return pixels
    levels = fn.cast(pixels, dtype=types.FLOAT)
    red, green, blue = (levels[:, :, which : which + 1] for which in range(3))
    high = math.max(math.max(red, green), blue)
    chroma = high - math.min(math.min(red, green), blue)
    hue = (high == green) * (2 * chroma + blue - red) + (high != green) * (4 * chroma + red - green)
    hue = (high == red) * (green - blue) + (high != red) * hue
    sixths = scope.input(lambda rows: np.float32(6 * rows[:, 1]))
    away = math.abs(hue + math.floor(sixths * chroma + 0.5) - chroma * scope.constant([[[0, 2, 4]]]))
    return to_levels(high - math.clamp(math.min(away, math.abs(away - 6 * chroma)) - chroma, 0, chroma))


def _blur(shape: Shape, scope: Rows, pixels: Node) -> Node:
    return fn.gaussian_blur(
        pixels,
        sigma=scope.argument(lambda rows: np.float32(rows[:, 1])),
        window_size=scope.argument(lambda rows: np.int32(2 * rows[:, 2:4] + 1)),
    )


def _hole(shape: Shape, scope: Rows, pixels: Node) -> Node:
    (y, x), row = grid(scope, shape), scope.input(lambda rows: rows)
    inside = ((y >= row[6]) & (y < row[6] + row[5])) & ((x >= row[3]) & (x < row[3] + row[1]))
    return pixels ^ ((pixels ^ _fill(scope, shape)) * inside)


_Primitive = Callable[[Shape, Rows, Node], Node]


def _enhance(degenerate: _Primitive, shape: Shape, scope: Rows, pixels: Node) -> Node:
    base = degenerate(shape, scope, pixels)
    factor, offset = (_parameter(scope, column, np.float32) for column in (1, 2))
    return _truncated(base + factor * (fn.cast(pixels, dtype=types.FLOAT) - base) + offset)


_PRIMITIVES: dict[Step, _Primitive] = {
    Step.NEAREST: _nearest,
    Step.BILINEAR: _bilinear,
    Step.BITS: _bits,
    Step.AUTOCONTRAST: _autocontrast,
    Step.EQUALIZE: _equalize,
    Step.BRIGHTNESS: partial(_enhance, lambda shape, scope, pixels: 0),
    Step.CONTRAST: partial(_enhance, _mean_grey),
    Step.COLOR: partial(_enhance, _grey),
    Step.SHARPNESS: partial(_enhance, _smoothed),
    Step.HUE: _hue,
    Step.BLUR: _blur,
    Step.HOLE: _hole,
    Step.ADD: _add,
}


def _is(kind: Step, rows: np.ndarray) -> np.ndarray:
    return rows[:, 0] == kind


def apply_step(scope: Rows, pixels: Node, shape: Shape, kinds: frozenset[Step]) -> Node:
    """Each image goes through the operators of its own step, which is one of `kinds`."""
    for kind in sorted(kinds - {Step.SKIP}):
        pixels = scope.where(partial(_is, kind), partial(_PRIMITIVES[kind], shape), pixels)
    return pixels
