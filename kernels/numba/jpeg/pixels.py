"""From coefficients to colours. At full size this is libjpeg's arithmetic, and so Pillow's pixels."""

import numpy as np
from numpy import int32, ndarray, uint8, uint64

from fastaug.kernels.numba.runtime.integers import add_product, repeated, shifted
from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import TILE, load, store, transposed

BLOCK = 64 * TILE  # the values of `TILE` blocks that are worked on together, one in each lane
# Where the file's zigzag order has each vertical and horizontal frequency.
ZIGZAG = np.zeros((8, 8), np.int64)
for _place, _at in enumerate(sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[1 - sum(at) % 2]))):
    ZIGZAG[_at] = _place
# For 2, 4 and 8 pixels, as many cosines at the first half of them, times sqrt(2) * 2 ** 13.
_COSINES = np.zeros((9, 4, 8), np.int32)
_COSINES[2, :1, :2] = [[8192, 8192]]
_COSINES[4, :2, :4] = [[8192, 10703, 8192, 4433], [8192, 4433, -8192, -10703]]
_COSINES[8] = [  # as libjpeg's rounded factors add up
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
]
_FIRST_SHIFT, _SECOND_SHIFT = 11, 18
_LARGEST = 1 << 13  # no real picture's values reach this, and beyond it libjpeg's 16 bits may overflow


@inlined
def _pass(source: ndarray, step: int, count: int, shift: int, out: ndarray) -> None:
    """Turn `count` frequencies into as many places, both `step` apart. Mirrored places share their sums."""
    for place in range(count // 2):
        even, odd, cosines = repeated(1 << (shift - 1)), repeated(0), _COSINES[count, place]
        for wave in range(0, count, 2):
            even = add_product(even, load(source, wave * step, TILE), cosines[wave])
            odd = add_product(odd, load(source, (wave + 1) * step, TILE), cosines[wave + 1])
        store(out, place * step, shifted(add_product(even, odd, 1), shift))
        store(out, (count - 1 - place) * step, shifted(add_product(even, odd, -1), shift))


@kernel
def _passes(source: ndarray, lines: int, apart: int, step: int, count: int, shift: int, out: ndarray) -> None:
    for at in range(0, lines * apart, apart):
        if count == 8:  # as a constant, it unrolls the loops
            _pass(source[at:], step, 8, shift, out[at:])
        else:
            _pass(source[at:], step, count, shift, out[at:])


@kernel
def _is_tame(values: ndarray) -> np.bool_:
    bits = int32(0)
    for at in range(len(values)):
        bits = int32(bits | int32(values[at] + _LARGEST))
    return 0 <= bits < 2 * _LARGEST


@inlined
def _level(value: int) -> uint8:
    return uint8(min(max(int32(value), int32(0)), int32(255)))


@kernel
def _dequantise(coefficients: ndarray, steps: ndarray, height: int, width: int, out: ndarray) -> None:
    for down in range(height):
        for across in range(width):
            place = ZIGZAG[down, across]
            values = add_product(repeated(0), load(coefficients, place * TILE, TILE), steps[place])
            store(out, (down * width + across) * TILE, values)
            store(coefficients, place * TILE, repeated(0))


@kernel
def invert(coefficients: ndarray, steps: ndarray, shape: tuple, work: ndarray, levels: ndarray) -> bool:
    """Turn `TILE` blocks into pixels of `shape`, and clear them. False if their values are absurd.

    `work` and `levels` are two `BLOCK`s long. Lane n's pixels end up in `levels`, from 64 * n on.
    """
    (height, width), first, second = shape, work[:BLOCK], work[BLOCK:]
    count = height * width * TILE
    _dequantise(coefficients, steps, height, width, first)
    _passes(first, width, TILE, width * TILE, height, _FIRST_SHIFT, second)
    if not (_is_tame(first[:count]) and _is_tame(second[:count])):
        return False
    _passes(second, height, width * TILE, TILE, width, _SECOND_SHIFT, first)
    by_pixel = levels[BLOCK:]
    for at in range(count):
        by_pixel[at] = _level(first[at] + 128)
    for pixel in range(0, height * width, TILE):
        square = transposed(by_pixel, pixel * TILE, TILE)
        for lane in range(TILE):
            store(levels, 64 * lane + pixel, square[lane])
    return True


@kernel
def place_blocks(levels: ndarray, shape: tuple, corners: ndarray, stride: int, plane: ndarray) -> None:
    """Copy what `invert` made to `plane`, each lane's block to its corner."""
    height, width = shape
    for lane, corner in enumerate(corners):
        for y in range(height):
            at, to = 64 * lane + y * width, corner + y * stride
            if width == 8:
                store(plane, to, load(levels, at, 8))
            elif width == 4:
                store(plane, to, load(levels, at, 4))
            else:
                store(plane, to, load(levels, at, 2))


@kernel
def enlarge(near: ndarray, far: ndarray, biases: tuple, sums: ndarray, out: ndarray) -> None:
    """A row of twice the length, in which the nearer pixel weighs three times the farther on both axes."""
    count = len(near)
    for at in range(count):
        sums[uint64(at + 1)] = 3 * near[at] + far[at]
    sums[0], sums[count + 1] = sums[1], sums[count]
    for at in range(count):
        own = 3 * sums[uint64(at + 1)]
        out[uint64(2 * at)] = np.uint16(own + sums[at] + biases[0]) >> 4
        out[uint64(2 * at + 1)] = np.uint16(own + sums[uint64(at + 2)] + biases[1]) >> 4


@kernel
def to_rgb(lumas: ndarray, blues: ndarray, reds: ndarray, out: ndarray) -> None:
    for at in range(len(lumas)):
        luma, blue, red = int32(int32(lumas[at]) << 16 | 1 << 15), blues[at] - 128, reds[at] - 128
        out[uint64(3 * at)] = _level(int32(luma + 91881 * red) >> 16)
        out[uint64(3 * at + 1)] = _level(int32(luma - 22554 * blue - 46802 * red) >> 16)
        out[uint64(3 * at + 2)] = _level(int32(luma + 116130 * blue) >> 16)
