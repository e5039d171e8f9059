"""What the kernels that write a result share. A program makes one tile of one image's values.

Tiles follow the result's order in memory, so stores are coalesced in both layouts. A source may have any
strides, and is addressed in 64 bits.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

TILE = constexpr(1024)
BLOCK = constexpr(1024)  # packed pixels that a step takes at a time


@triton.jit
def channel(pixel: tensor, which: tensor) -> tensor:
    return (pixel >> (8 * which)) & 255


@triton.jit
def locate(pixels: tensor, CHANNELS: constexpr, INTERLEAVED: constexpr) -> tuple:
    """This program's image, and each value's place in it, channel and pixel.

    Lanes past the end of the image repeat its last value, so that only stores need a mask.
    """
    tiles = tl.cdiv(pixels * CHANNELS, TILE)
    at = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)
    value = tl.minimum(at, pixels * CHANNELS - 1)
    if INTERLEAVED:
        which, pixel = value % CHANNELS, value // CHANNELS
    else:
        which, pixel = value // pixels, value % pixels
    return (tl.program_id(0) // tiles).to(tl.int64), at, which, pixel


@triton.jit
def image_at(images: tensor, index: tensor, n: tensor, image_stride: tensor) -> tensor:
    if index is not None:
        n = tl.load(index + n).to(tl.int64)
    return images + n * image_stride


@triton.jit
def in_box(box: tensor, y: tensor, x: tensor) -> tensor:
    """`box` points to its top, left, bottom and right."""
    return (y >= tl.load(box)) & (x >= tl.load(box + 1)) & (y < tl.load(box + 2)) & (x < tl.load(box + 3))


@triton.jit
def read(
    planes: tensor, y: tensor, x: tensor, row_stride: tensor, column_stride: tensor, wanted: tensor = True
) -> tensor:
    """Values that are not `wanted` come as 0."""
    addresses = planes + y.to(tl.int64) * row_stride + x.to(tl.int64) * column_stride
    return tl.load(addresses, wanted, 0.0).to(tl.float32)


@triton.jit
def write(out: tensor, n: tensor, at: tensor, count: tensor, values: tensor) -> None:
    """Store float32 `values` in image `n` of `count` values. For uint8 they are levels, which are rounded."""
    if out.dtype.element_ty == tl.uint8:
        values = (values + 0.5).to(tl.int32)
    tl.store(out + n * count + at, values.to(out.dtype.element_ty), at < count)
