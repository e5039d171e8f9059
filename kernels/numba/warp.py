"""Affine warps of packed pixels on the CPU, a block of rows at a time: locate, fetch, and interpolate.

Fetching is a scalar loop of its own, which is faster than the processor's gathers.
"""

import numpy as np
from numpy import float32, float64, int32, ndarray, uint32

from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import channel, load, pack, store
from fastaug.kernels.plan import Step

_BLOCK = 768  # pixels, whose scratch stays in the first-level cache
_RUN = 16  # a row is located in whole runs of this many pixels, so that no scalar loop follows the vectors


@kernel
def block_length(width: int) -> int:
    return max(_BLOCK, width) + _RUN


@kernel
def _shift(source: ndarray, out: ndarray, height: int, width: int, dx: int, dy: int, fill: int) -> None:
    jump = dy * width + dx
    first, last = max(0, -jump), min(len(out), len(out) - jump)
    if abs(dx) >= width or abs(dy) >= height:
        first = last = 0
    moved, target = source[first + jump : last + jump], out[first:last]
    for i in range(len(target)):
        target[i] = moved[i]
    out[:first] = fill
    out[last:] = fill
    if dx and last:  # the flat copy wrapped these columns around from the neighbouring rows
        for y in range(height):
            start = y * width + (width - dx if dx > 0 else 0)
            out[start : start + abs(dx)] = fill


@inlined
def _locate(
    step: ndarray, row: int, size: tuple, bilinear: bool, at: ndarray, dxs: ndarray, dys: ndarray
) -> None:
    """Where each pixel of a row reads from, and how far past that it lies. Outside is just past the image."""
    height, width = size
    a, b, c, d, e, f = step[1], step[2], step[3], step[4], step[5], step[6]
    fades = step[0] == Step.FADING.value
    for i in range((width + _RUN - 1) // _RUN * _RUN):
        # Float64 in Pillow's order of operations, so that ties at the edge fall the same way.
        centre = float64(int32(i)) + 0.5
        x, y = a * centre + b * (row + 0.5) + c, d * centre + e * (row + 0.5) + f
        inside = ((x >= 0) & (x < width) & (y >= 0) & (y < height)) | fades
        if bilinear:
            x, y = min(max(x - 0.5, 0.0), width - 1.0), min(max(y - 0.5, 0.0), height - 1.0)
            dxs[i], dys[i] = x - np.floor(x), y - np.floor(y)
        at[i] = int32(np.floor(y) * width + np.floor(x) if inside else height * width)


@inlined
def _interpolate(corners: tuple, which: int, dx: float, dy: float, offset: float) -> int32:
    a, b = float64(channel(corners[0], which)), float64(channel(corners[1], which))
    c, d = float64(channel(corners[2], which)), float64(channel(corners[3], which))
    upper, lower = a + (b - a) * dx, c + (d - c) * dx
    return int32(upper + (lower - upper) * dy + offset)


@inlined
def _covered(place: float, length: int) -> float:
    return min(max(min(place, length - place) + 0.5, 0.0), 1.0)


@kernel
def _fade(step: ndarray, out: ndarray, height: int, width: int) -> None:
    """Where the edges were repeated, keep only the share of each pixel that came from the image."""
    a, b, c, d, e, f = step[1], step[2], step[3], step[4], step[5], step[6]
    for row in range(height):
        line, half = out[row * width : (row + 1) * width], float32(0.5)
        for i in range(len(line)):
            centre = float64(int32(i)) + 0.5
            x, y = a * centre + b * (row + 0.5) + c, d * centre + e * (row + 0.5) + f
            share = float32(_covered(x, width) * _covered(y, height))
            line[i] = pack(
                int32(float32(channel(line[i], 0)) * share + half),
                int32(float32(channel(line[i], 1)) * share + half),
                int32(float32(channel(line[i], 2)) * share + half),
            )


@kernel
def warp(step: ndarray, source: ndarray, out: ndarray, size: tuple, fill: int, scratch: tuple) -> None:
    """`scratch` starts with three int32 rows of twice `block_length`, and two float64 rows of that length."""
    (height, width), bilinear = size, step[0] != Step.NEAREST.value
    offset = 0.5 if step[0] == Step.FADING.value else 0.0
    if not bilinear and step[1] == step[5] == 1 and step[2] == step[4] == 0:
        _shift(source, out, height, width, int(np.floor(step[3] + 0.5)), int(np.floor(step[6] + 0.5)), fill)
        return
    at, above, below, dxs, dys = scratch[0][0], scratch[0][1], scratch[0][2], scratch[1][0], scratch[1][1]
    for corner in (0, 1, width, width + 1):  # a neighbour past the edge may read these too, with weight 0
        source[len(out) + corner] = fill
    rows = max(_BLOCK // width, 1)
    for top in range(0, height, rows):
        target = out[top * width : (top + rows) * width]
        for row in range(min(rows, height - top)):
            first = row * width
            if bilinear:
                _locate(step, top + row, size, True, at[first:], dxs[first:], dys[first:])
            else:
                _locate(step, top + row, size, False, at[first:], dxs, dys)
        if not bilinear:
            for i in range(len(target)):
                store(target, i, load(source, uint32(at[i]), 1))
            continue
        for i in range(len(target)):
            corner = uint32(at[i])
            store(above, 2 * i, load(source, corner, 2))
            store(below, 2 * i, load(source, corner + width, 2))
        for i in range(len(target)):
            corners, dx, dy = (above[2 * i], above[2 * i + 1], below[2 * i], below[2 * i + 1]), dxs[i], dys[i]
            target[i] = pack(
                _interpolate(corners, 0, dx, dy, offset),
                _interpolate(corners, 1, dx, dy, offset),
                _interpolate(corners, 2, dx, dy, offset),
            )
    if step[0] == Step.FADING.value:
        _fade(step, out, height, width)
