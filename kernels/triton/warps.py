"""Pillow's affine warps on a GPU, of the packed images that `steps.py` describes."""

import triton
import triton.language as tl
from fastaug.kernels.plan import Step
from fastaug.kernels.triton.tiles import BLOCK, channel
from triton.language import constexpr, tensor

_NEAREST = constexpr(Step.NEAREST.value)
_BILINEAR = constexpr(Step.BILINEAR.value)
_NUDGE = constexpr(2.0**-12)  # Pillow truncates. This keeps rounding error from costing a flat area a level.


@triton.jit
def _between(first: tensor, second: tensor, which: constexpr, share: tensor) -> tensor:
    start = channel(first, which)
    return start.to(tl.float64) + (channel(second, which) - start).to(tl.float64) * share


@triton.jit
def _bilinear(
    source: tensor, x: tensor, y: tensor, inside: tensor, height: tensor, width: tensor, CHANNELS: constexpr
) -> tensor:
    # Truncation floors these, since they are not negative. The last row and column repeat.
    x, y = tl.where(x > 0.5, x - 0.5, 0.0), tl.where(y > 0.5, y - 0.5, 0.0)
    left, top = x.to(tl.int32), y.to(tl.int32)
    right, bottom = tl.minimum(left + 1, width - 1), tl.minimum(top + 1, height - 1)
    dx, dy = x - left.to(tl.float64), y - top.to(tl.float64)
    top_left = tl.load(source + top * width + left, inside, 0)
    top_right = tl.load(source + top * width + right, inside, 0)
    bottom_left = tl.load(source + bottom * width + left, inside, 0)
    bottom_right = tl.load(source + bottom * width + right, inside, 0)
    pixel = tl.zeros((BLOCK,), tl.int32)
    for which in tl.static_range(CHANNELS):
        upper, lower = (
            _between(top_left, top_right, which, dx),
            _between(bottom_left, bottom_right, which, dx),
        )
        pixel |= (upper + (lower - upper) * dy).to(tl.int32) << (8 * which)
    return pixel


@triton.jit
def _cubic_weight(tap: tensor, share: tensor) -> tensor:
    """Taps 0 to 3 lie around a point that is `share` of the way from tap 1 to tap 2."""
    rest = 1 - share
    first, last = -share * rest * rest, -share * share * rest
    return tl.where(tap == 0, first, tl.where(tap == 1, rest - first, tl.where(tap == 2, share - last, last)))


@triton.jit
def _truncated(total: tensor) -> tensor:
    return tl.minimum(tl.maximum(total + _NUDGE, 0.0), 255.0).to(tl.int32)


@triton.jit
def _bicubic(source: tensor, x: tensor, y: tensor, inside: tensor, height: tensor, width: tensor) -> tensor:
    """In float32, which is rarely a level off. The edges repeat."""
    left, top = tl.floor(x - 0.5), tl.floor(y - 0.5)
    dx, dy = (x - 0.5 - left).to(tl.float32), (y - 0.5 - top).to(tl.float32)
    first_column, first_row = left.to(tl.int32) - 1, top.to(tl.int32) - 1
    red, green, blue = (
        tl.zeros((BLOCK,), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
    )
    for tap in range(16):
        row = tl.minimum(tl.maximum(first_row + tap // 4, 0), height - 1)
        column = tl.minimum(tl.maximum(first_column + tap % 4, 0), width - 1)
        near = tl.load(source + row * width + column, inside, 0)
        weight = _cubic_weight(tap // 4, dy) * _cubic_weight(tap % 4, dx)
        red += weight * channel(near, 0).to(tl.float32)
        green += weight * channel(near, 1).to(tl.float32)
        blue += weight * channel(near, 2).to(tl.float32)
    return _truncated(red) | (_truncated(green) << 8) | (_truncated(blue) << 16)


@triton.jit
def warp(
    kind: tensor,
    step: tensor,
    source: tensor,
    out: tensor,
    height: tensor,
    width: tensor,
    CHANNELS: constexpr,
) -> None:
    a, b, c = tl.load(step + 1), tl.load(step + 2), tl.load(step + 3)
    d, e, f = tl.load(step + 4), tl.load(step + 5), tl.load(step + 6)
    fill = tl.load(step + 7).to(tl.int32)
    for start in range(0, height * width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        column, row = (at % width).to(tl.float64) + 0.5, (at // width).to(tl.float64) + 0.5
        # Float64 in Pillow's order of operations, so that ties at the edge fall the same way.
        x, y = a * column + b * row + c, d * column + e * row + f
        inside = (x >= 0) & (x < width.to(tl.float64)) & (y >= 0) & (y < height.to(tl.float64))
        x, y = tl.where(inside, x, 0.0), tl.where(inside, y, 0.0)
        if kind == _NEAREST:
            pixel = tl.load(source + y.to(tl.int32) * width + x.to(tl.int32), inside, 0)
        elif kind == _BILINEAR:
            pixel = _bilinear(source, x, y, inside, height, width, CHANNELS)
        else:
            pixel = _bicubic(source, x, y, inside, height, width)
        tl.store(out + at, tl.where(inside, pixel, fill), at < height * width)


@triton.jit
def fading_warp(step: tensor, source: tensor, out: tensor, height: tensor, width: tensor) -> None:
    """The bilinear warp of an image that lies in black."""
    a, b, c = tl.load(step + 1), tl.load(step + 2), tl.load(step + 3)
    d, e, f = tl.load(step + 4), tl.load(step + 5), tl.load(step + 6)
    for start in range(0, height * width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        column, row = (at % width).to(tl.float64) + 0.5, (at // width).to(tl.float64) + 0.5
        x, y = a * column + b * row + c - 0.5, d * column + e * row + f - 0.5
        left, top = tl.floor(x), tl.floor(y)
        dx, dy = (x - left).to(tl.float32), (y - top).to(tl.float32)
        first_column, first_row = left.to(tl.int32), top.to(tl.int32)
        half = tl.full((BLOCK,), 0.5, tl.float32)  # so that truncating rounds
        red, green, blue = half, half, half
        for tap in range(4):
            near_x, near_y = first_column + tap % 2, first_row + tap // 2
            inside = (near_x >= 0) & (near_x < width) & (near_y >= 0) & (near_y < height)
            near = tl.load(source + tl.where(inside, near_y, 0) * width + near_x, inside, 0)
            weight = tl.where(tap % 2 == 0, 1 - dx, dx) * tl.where(tap < 2, 1 - dy, dy)
            red += weight * channel(near, 0).to(tl.float32)
            green += weight * channel(near, 1).to(tl.float32)
            blue += weight * channel(near, 2).to(tl.float32)
        pixel = red.to(tl.int32) | (green.to(tl.int32) << 8) | (blue.to(tl.int32) << 16)
        tl.store(out + at, pixel, at < height * width)
