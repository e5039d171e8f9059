"""Frames and mixes on a GPU. Both use Pillow's antialiased bilinear filter, and round once at the end."""

import triton
import triton.language as tl
from fastaug.kernels.triton.jit import entry
from fastaug.kernels.triton.tiles import TILE, image_at, locate, read, write
from triton.language import constexpr, tensor


@triton.jit
def _axis(at: tensor, count: tensor, first: tensor, length: tensor, start: tensor, extent: tensor) -> tuple:
    """The triangle filter that makes `count` pixels of start + [0, extent), reading first + [0, length).

    For the pixels `at`, it gives the first source position and how far that lies past the filter's centre;
    then the filter's reach, and how many positions each pixel reads.
    """
    scale = extent.to(tl.float64) / count.to(tl.float64)
    support = tl.where(scale > 1, scale, 1.0)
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
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    n, at, which, pixel = locate(height * width, CHANNELS, INTERLEAVED)
    window, box = windows + 4 * n, boxes + 4 * n
    y, x = pixel // width, pixel % width
    down = _axis(y, height, tl.load(window), tl.load(window + 2), tl.load(box), tl.load(box + 2))
    across = _axis(x, width, tl.load(window + 1), tl.load(window + 3), tl.load(box + 1), tl.load(box + 3))
    planes = image_at(images, index, n, image_stride) + which.to(tl.int64) * channel_stride
    write(out, n, at, height * width * CHANNELS, _resample(planes, row_stride, column_stride, down, across))


@triton.jit
def _patch_axis(at: tensor, start: tensor, count: tensor, length: tensor) -> tuple:
    """`_axis` for a whole side that is shrunk into start + [0, count). Pixels outside repeat the edge."""
    zero = tl.zeros((), tl.int32)
    return _axis(tl.minimum(tl.maximum(at - start, 0), count - 1), count, zero, length, zero, length)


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
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
    INTERLEAVED: constexpr,
) -> None:
    n, at, which, pixel = locate(height * width, CHANNELS, INTERLEAVED)
    y, x, share = pixel // width, pixel % width, tl.load(mask + pixel)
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
