"""Pillow's bicubic affine warp of packed pixels on the CPU.

It reads a copy of the image whose edges are repeated, so that a pixel's four taps in a row are one load.
Positions are float64, so that the same pixels get the fill; levels are float32, and rarely one off.
"""

from typing import Any

import numpy as np
from numpy import float32, float64, int32, ndarray, uint8, uint32

from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import (
    add_scaled,
    clipped,
    load,
    repeated,
    shuffle,
    store,
    store_first,
    truncated,
    zeros,
)

_EDGE = 2
_RUN = 16  # pixels; a row is worked through in whole runs
_BYTES = 4 * _RUN
# Pillow truncates. This keeps rounding error from costing a flat area a level.
_BIAS = float32(2.0**-12)
_WEIGHT_ROWS = 10  # four for the taps across, four for those down, and the shares that they come from
_WHITE = float32(255)
# A vector of sixteen is four quarters, each with the channels of one pixel.
_even_quarters, _odd_quarters = (
    shuffle([4 * quarter + lane for quarter in range(first, 8, 2) for lane in range(4)]) for first in (0, 1)
)
_to_quarters = shuffle([lane // 4 for lane in range(16)])


@kernel
def _line_length(width: int) -> int:
    return (width + _RUN - 1) // _RUN * _RUN


@kernel
def scratch_length(height: int, width: int) -> int:
    """A row of corners, the rows of weights, and the copy, which has four rows more for the fill."""
    return (
        (1 + _WEIGHT_ROWS) * _line_length(width) + (height + 2 * _EDGE + 4) * (width + 2 * _EDGE) + 2 * _RUN
    )


@inlined
def _pad(source: ndarray, height: int, width: int, fill: int, padded: ndarray) -> None:
    stride = width + 2 * _EDGE
    for row in range(height + 2 * _EDGE):
        start, to = min(max(row - _EDGE, 0), height - 1) * width, row * stride
        for x in range(0, width, _RUN):
            store(padded, to + _EDGE + x, load(source, start + x, _RUN))
        for x in range(_EDGE):
            padded[to + x], padded[to + _EDGE + width + x] = source[start], source[start + width - 1]
    for row in range(height + 2 * _EDGE, height + 2 * _EDGE + 4):
        for x in range(4):
            padded[row * stride + x] = fill


@inlined
def _weights(share: float32) -> tuple:
    rest = float32(1) - share
    first, last = -share * rest * rest, -share * share * rest
    return first, rest - first, share - last, last


@inlined
def _position(step: Any, column: int, row: int, size: tuple) -> tuple:
    """From the first pixel's centre, and whether it is inside. In Pillow's order of operations."""
    across, down = float64(int32(column)) + 0.5, row + 0.5
    x, y = step[1] * across + step[2] * down + step[3], step[4] * across + step[5] * down + step[6]
    return x - 0.5, y - 0.5, (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])


@inlined
def _shifted_row(step: ndarray, row: int, size: tuple, levels: ndarray, fill: int, out: ndarray) -> None:
    """A row that only moves, so that its pixels share their weights. Those of 0 are left out."""
    width, (x, y, _) = size[1], _position(step, 0, row, size)
    first, last = int(min(max(-x - 2, 0), width)), int(min(max(width - x + 2, 0), width))
    while first < last and not _position(step, first, row, size)[2]:
        first += 1
    while first < last and not _position(step, last - 1, row, size)[2]:
        last -= 1
    for at in range(width):
        out[at] = fill
    left, top, stride = np.floor(x), np.floor(y), width + 2 * _EDGE
    across, down = _weights(float32(x - left)), _weights(float32(y - top))
    columns, rows = (1, 2) if x == left else (0, 4), (1, 2) if y == top else (0, 4)
    for at in range(first, last, _RUN):
        corner, total = (int(top) + 1) * stride + int(left) + 1 + at, repeated(_BIAS, _BYTES)
        for j in range(rows[0], rows[1]):
            for i in range(columns[0], columns[1]):
                total = add_scaled(
                    total, load(levels, 4 * (corner + j * stride + i), _BYTES), down[j] * across[i]
                )
        store_first(out, at, truncated(clipped(total, _WHITE)), last - at)


@inlined
def _locate(step: ndarray, row: int, size: tuple, corners: ndarray, weights: ndarray) -> None:
    """Each pixel's first tap, and its weights."""
    height, width = size
    stride, length, dxs, dys = width + 2 * _EDGE, _line_length(width), weights[8], weights[9]
    matrix = 0.0, step[1], step[2], step[3], step[4], step[5], step[6]  # which no store can change
    for i in range(length):
        x, y, inside = _position(matrix, i, row, size)
        left, top = np.floor(x), np.floor(y)
        dxs[i], dys[i] = x - left, y - top
        corners[i] = int32(top * stride + left + (stride + 1) if inside else (height + 2 * _EDGE) * stride)
    for axis in range(2):
        shares, a, b = weights[8 + axis], weights[4 * axis], weights[4 * axis + 1]
        c, d = weights[4 * axis + 2], weights[4 * axis + 3]
        for i in range(length):
            a[i], b[i], c[i], d[i] = _weights(shares[i])


@inlined
def _columns(levels: ndarray, corners: ndarray, stride: int, weights: ndarray, at: int) -> Any:
    """The four columns around a pixel, each filtered downwards."""
    corner, total = 4 * np.int64(uint32(corners[uint32(at)])), zeros(16)
    for row in range(4):
        total = add_scaled(total, load(levels, corner + 4 * row * stride, 16), weights[4 + row, uint32(at)])
    return total


@inlined
def _add_tap(total: Any, columns: Any, weights: ndarray, at: int) -> Any:
    four = load(weights, at, 4)
    return add_scaled(total, columns, _to_quarters(four, four))


@inlined
def _any_row(levels: ndarray, corners: ndarray, weights: ndarray, width: int, out: ndarray) -> None:
    stride = width + 2 * _EDGE
    for at in range(0, width, 4):
        a, b = (
            _columns(levels, corners, stride, weights, at),
            _columns(levels, corners, stride, weights, at + 1),
        )
        c, d = (
            _columns(levels, corners, stride, weights, at + 2),
            _columns(levels, corners, stride, weights, at + 3),
        )
        # Two rounds turn four pixels of four taps into four taps of four pixels.
        a, b, c, d = _even_quarters(a, b), _even_quarters(c, d), _odd_quarters(a, b), _odd_quarters(c, d)
        total = _add_tap(repeated(_BIAS, 16), _even_quarters(a, b), weights[0], at)
        total = _add_tap(total, _even_quarters(c, d), weights[1], at)
        total = _add_tap(total, _odd_quarters(a, b), weights[2], at)
        total = _add_tap(total, _odd_quarters(c, d), weights[3], at)
        store(out, at, truncated(clipped(total, _WHITE)))


@kernel
def cubic_warp(
    step: ndarray, source: ndarray, out: ndarray, size: tuple, fill: int, scratch: ndarray
) -> None:
    """`scratch` is `scratch_length` of int32. Both images have a `_RUN` to spare."""
    (height, width), length = size, _line_length(size[1])
    corners, padded = scratch[:length], scratch[(1 + _WEIGHT_ROWS) * length :]
    weights = scratch[length : (1 + _WEIGHT_ROWS) * length].view(float32).reshape(_WEIGHT_ROWS, length)
    _pad(source, height, width, fill, padded)
    levels = padded.view(uint8)
    for row in range(height):
        if step[1] == 1 and step[4] == 0:
            _shifted_row(step, row, size, levels, fill, out[row * width :])
        else:
            _locate(step, row, size, corners, weights)
            _any_row(levels, corners, weights, width, out[row * width :])
