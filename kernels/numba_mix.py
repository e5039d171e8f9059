"""Mixing on the CPU. A batch is (N, planes, H, W, C): one plane if interleaved, C = 1 if planar."""

import numba
import numpy as np
from numpy import float32, ndarray

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _taps(length: int, shrunk: int) -> tuple:
    """Per output pixel: the first source pixel, how many follow, and the triangle filter's weights."""
    scale = length / shrunk
    starts, counts = np.empty(shrunk, np.int64), np.empty(shrunk, np.int64)
    weights = np.zeros((shrunk, int(2 * scale) + 2), float32)
    for i in range(shrunk):
        centre = (i + 0.5) * scale
        starts[i] = max(int(centre - scale + 0.5), 0)
        counts[i] = min(int(centre + scale + 0.5), length) - starts[i]
        total = 0.0
        for tap in range(counts[i]):
            weights[i, tap] = max(1 - abs(starts[i] + tap + 0.5 - centre) / scale, 0.0)
            total += weights[i, tap]
        for tap in range(counts[i]):
            weights[i, tap] /= total
    return starts, counts, weights


@_compiled
def _shrink(
    plane: ndarray, down: tuple, across: tuple, top: int, left: int, line: ndarray, out: ndarray
) -> None:
    """Both planes are (H, W, C). Rows are combined first, since that loop vectorises."""
    channels, row_length = plane.shape[2], len(line)
    values = plane.reshape(-1)
    for y in range(len(down[0])):
        # Summing differences from the first tap keeps flat areas exact and white at 1.
        first = values[down[0][y] * row_length :]
        for i in range(row_length):
            line[i] = first[i]
        for tap in range(1, down[1][y]):
            row, weight = first[tap * row_length :], down[2][y, tap]
            for i in range(row_length):
                line[i] += weight * (float32(row[i]) - float32(first[i]))
        starts, counts, weights = across
        for x in range(len(starts)):
            for which in range(channels):
                at = starts[x] * channels + which
                value = anchor = line[np.uint64(at)]
                for tap in range(1, counts[x]):
                    value += weights[x, tap] * (line[np.uint64(at + tap * channels)] - anchor)
                out[top + y, left + x, which] = value + float32(0.5 if out.itemsize == 1 else 0)


@_compiled
def run_mix(
    images: ndarray, partner: ndarray, mask: ndarray, patch: tuple, out: ndarray, start: int, stop: int
) -> None:
    """`mask` is flat, with an entry for each value of a plane."""
    _, planes, height, width, channels = images.shape
    top, left, patch_height, patch_width = patch
    shrinks = patch_height < height or patch_width < width
    down, across = _taps(height, patch_height), _taps(width, patch_width)
    line = np.empty(width * channels, float32)
    shrunk = np.zeros((height if shrinks else 0, width, channels), images.dtype)
    rounding = float32(0.5 if out.itemsize == 1 else 0)
    for n in range(start, stop):
        for plane in range(planes):
            own, target = images[n, plane].reshape(-1), out[n, plane].reshape(-1)
            other = images[partner[n], plane].reshape(-1)
            if shrinks:
                _shrink(images[partner[n], plane], down, across, top, left, line, shrunk)
                other = shrunk.reshape(-1)
            for i in range(len(target)):
                target[i] = mask[i] * float32(own[i]) + (float32(1) - mask[i]) * float32(other[i]) + rounding
