"""Frames and mixes on a GPU. Each value reads all its taps itself, with Pillow's filters."""

import triton
import triton.language as tl
from fastaug.kernels.plan import FILTER_REACH, Filter
from fastaug.kernels.triton.jit import entry
from fastaug.kernels.triton.tiles import TILE, image_at, in_box, locate, read, write
from triton.language import constexpr, tensor

_NEAREST = constexpr(Filter.NEAREST.value)
_BICUBIC = constexpr(Filter.BICUBIC.value)
_CUBIC_REACH = constexpr(FILTER_REACH[Filter.BICUBIC])


@triton.jit
def _axis(
    at: tensor, count: tensor, first: tensor, length: tensor, start: tensor, extent: tensor, REACH: constexpr
) -> tuple:
    """A filter that makes `count` pixels of start + [0, extent), reading first + [0, length).

    For the pixels `at`, it gives the first source position and how far that lies past the filter's centre;
    then the filter's reach, and how many positions each pixel reads.
    """
    scale = extent.to(tl.float64) / count.to(tl.float64)
    support = REACH * tl.where(scale > 1, scale, 1.0)
    taps = tl.minimum(tl.ceil(2 * support).to(tl.int32), length.to(tl.int32))
    centre = (start - first).to(tl.float64) + (at.to(tl.float64) + 0.5) * scale - 0.5
    lowest = tl.minimum(
        tl.maximum(tl.floor(centre - support).to(tl.int32) + 1, 0), length.to(tl.int32) - taps
    )
    distance = lowest.to(tl.float64) - centre
    return first.to(tl.int32) + lowest, distance.to(tl.float32), support.to(tl.float32), taps


@triton.jit
def _resample(
    planes: tensor, row_stride: tensor, column_stride: tensor, down: tl.tuple, across: tl.tuple
) -> tensor:
    top, above, support_y, rows = down
    left, before, support_x, columns = across
    total, total_weight = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for row in range(rows):
        line, line_weight = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
        for column in range(columns):
            weight_x = tl.maximum(support_x - tl.abs(before + column), 0.0)
            line += weight_x * read(planes, top + row, left + column, row_stride, column_stride)
            line_weight += weight_x
        weight_y = tl.maximum(support_y - tl.abs(above + row), 0.0)
        total += weight_y * line
        total_weight += weight_y * line_weight  # summed just as the pixels are, so that white stays white
    return tl.div_rn(total, total_weight)


@triton.jit
def _frame_axis(
    axis: tensor, at: tensor, count: tensor, window: tensor, box: tensor, REACH: constexpr
) -> tuple:
    first, length = tl.load(window + axis), tl.load(window + axis + 2)
    return _axis(at, count, first, length, tl.load(box + axis), tl.load(box + axis + 2), REACH)


@triton.jit
def _nearest(axis: constexpr, at: tensor, count: tensor, window: tensor, box: tensor) -> tensor:
    """Pillow adds up its steps one by one, and their rounding decides the ties."""
    first, scale = tl.load(window + axis), tl.load(box + axis + 2) / count.to(tl.float64)
    centre = (tl.load(box + axis) - first.to(tl.float64)) + scale * 0.5
    chosen = tl.zeros((TILE,), tl.int32)
    for place in range(count):
        chosen = tl.where(at == place, centre.to(tl.int32), chosen)
        centre += scale
    return first.to(tl.int32) + tl.minimum(chosen, tl.load(window + axis + 2).to(tl.int32) - 1)


@triton.jit
def _cubic(distance: tensor, support: tensor) -> tensor:
    x = tl.minimum(tl.abs(distance) * (2 / support.to(tl.float64)).to(tl.float32), 2.0)
    return tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) * (x - 2))


@triton.jit
def _settled(values: tensor, clip: tensor, LEVELS: constexpr) -> tensor:
    if LEVELS:
        values = tl.floor(tl.minimum(tl.maximum(values, 0.0), 255.0) + 0.5)
    else:
        values = tl.where(clip != 0, tl.minimum(tl.maximum(values, 0.0), 1.0), values)
    return values


@triton.jit
def _bicubic(
    planes: tensor,
    outer_stride: tensor,
    inner_stride: tensor,
    outer: tl.tuple,
    inner: tl.tuple,
    clip: tensor,
    LEVELS: constexpr,
) -> tensor:
    """The inner axis is filtered first."""
    first_line, before_lines, outer_support, lines = outer
    first_tap, before_taps, inner_support, taps = inner
    total, total_weight = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    for at in range(lines):
        line, line_weight = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
        for tap in range(taps):
            weight = _cubic(before_taps + tap, inner_support)
            line += weight * read(planes, first_line + at, first_tap + tap, outer_stride, inner_stride)
            line_weight += weight
        outer_weight = _cubic(before_lines + at, outer_support)
        total += outer_weight * _settled(tl.div_rn(line, line_weight), clip, LEVELS)
        total_weight += outer_weight
    return _settled(tl.div_rn(total, total_weight), clip, LEVELS)


@triton.jit
def _bilinear(planes: tensor, strides: tl.tuple, place: tl.tuple, window: tensor, box: tensor) -> tensor:
    y, x, height, width = place
    down, across = _frame_axis(0, y, height, window, box, 1.0), _frame_axis(1, x, width, window, box, 1.0)
    return _resample(planes, strides[0], strides[1], down, across)


@triton.jit
def _bicubic_in_order(
    planes: tensor,
    strides: tl.tuple,
    place: tl.tuple,
    window: tensor,
    box: tensor,
    clip: tensor,
    LEVELS: constexpr,
) -> tensor:
    y, x, height, width = place
    down = _frame_axis(0, y, height, window, box, _CUBIC_REACH)
    across = _frame_axis(1, x, width, window, box, _CUBIC_REACH)
    rows_lost, columns_lost = (
        tl.load(box + 2) - height.to(tl.float64),
        tl.load(box + 3) - width.to(tl.float64),
    )
    if (rows_lost > 0) & (rows_lost > 2 * columns_lost):  # `goes_down_first`
        values = _bicubic(planes, strides[1], strides[0], across, down, clip, LEVELS)
    else:
        values = _bicubic(planes, strides[0], strides[1], down, across, clip, LEVELS)
    return values


@entry
def run_frame(
    out: tensor,
    images: tensor,
    index: tensor,
    image_stride: tensor,
    channel_stride: tensor,
    row_stride: tensor,
    column_stride: tensor,
    windows: tensor,
    boxes: tensor,
    filters: tensor,
    clip: tensor,
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    n, at, which, pixel = locate(height * width, CHANNELS, INTERLEAVED)
    window, box = windows + 4 * n, boxes + 4 * n
    y, x = pixel // width, pixel % width
    strides, place = (row_stride, column_stride), (y, x, height, width)
    planes = image_at(images, index, n, image_stride) + which.to(tl.int64) * channel_stride
    if filters is None:
        values = _bilinear(planes, strides, place, window, box)
    elif tl.load(filters + n) == _BICUBIC:
        values = _bicubic_in_order(
            planes, strides, place, window, box, clip, images.dtype.element_ty == tl.uint8
        )
    elif tl.load(filters + n) == _NEAREST:
        from_y, from_x = _nearest(0, y, height, window, box), _nearest(1, x, width, window, box)
        values = read(planes, from_y, from_x, row_stride, column_stride)
    else:
        values = _bilinear(planes, strides, place, window, box)
    write(out, n, at, height * width * CHANNELS, values)


@triton.jit
def _patch_axis(at: tensor, start: tensor, count: tensor, length: tensor) -> tuple:
    """`_axis` for a whole side that is shrunk into start + [0, count). Pixels outside repeat the edge."""
    zero = tl.zeros((), tl.int32)
    return _axis(tl.minimum(tl.maximum(at - start, 0), count - 1), count, zero, length, zero, length, 1.0)


@entry
def run_mix(
    out: tensor,
    images: tensor,
    partners: tensor,
    image_stride: tensor,
    channel_stride: tensor,
    row_stride: tensor,
    column_stride: tensor,
    mask: tensor,
    patch: tensor,
    boxes: tensor,
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    n, at, which, pixel = locate(height * width, CHANNELS, INTERLEAVED)
    y, x = pixel // width, pixel % width
    if boxes is None:
        share = tl.load(mask + pixel)
    else:
        share = tl.where(in_box(boxes + 4 * n, y, x), tl.load(mask + n), 1.0)
    plane = which.to(tl.int64) * channel_stride
    # Where the mask is 0 or 1, only one of the two images is read.
    own = read(images + n * image_stride + plane, y, x, row_stride, column_stride, share != 0)
    planes = image_at(images, partners, n, image_stride) + plane
    other = read(planes, y, x, row_stride, column_stride, share != 1)
    if patch is not None:
        rows, columns = tl.load(patch + 2).to(tl.int32), tl.load(patch + 3).to(tl.int32)
        if ((rows < height) | (columns < width)) & (tl.min(share, 0) < 1):  # most tiles miss a small patch
            down = _patch_axis(y, tl.load(patch).to(tl.int32), rows, height)
            across = _patch_axis(x, tl.load(patch + 1).to(tl.int32), columns, width)
            other = _resample(planes, row_stride, column_stride, down, across)
    write(out, n, at, height * width * CHANNELS, share * own + (1 - share) * other)
