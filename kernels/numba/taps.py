"""The filters of a resize along one axis, which make `count` pixels of start + [0, extent).

They read first + [0, length). Each gives every pixel's first source position, and a row of weights for it and
those that follow.
"""

import math

import numpy as np
from numpy import float32, ndarray, uint64

from fastaug.kernels.numba.runtime.jit import allocating_kernel, inlined
from fastaug.kernels.plan import Filter

_GRID = 2.0**23  # weights are multiples of 1 / this and sum to exactly 1, so white stays white


@inlined
def _fill_taps(
    first: int, length: int, start: float, scale: float, most: int, starts: ndarray, weights: ndarray
) -> None:
    support = max(scale, 1.0)
    for i in range(len(starts)):
        centre = (start - first) + (i + 0.5) * scale - 0.5
        lowest = min(max(np.floor(centre - support) + 1, 0.0), float(length - most))
        total = 0.0
        for tap in range(most):
            total += max(support - abs(lowest + tap - centre), 0.0)
        to_grid, running, given = _GRID / total, 0.0, 0.0
        for tap in range(most):
            running += max(support - abs(lowest + tap - centre), 0.0)
            weights[uint64(i * most + tap)] = (np.rint(running * to_grid) - given) / _GRID
            given = np.rint(running * to_grid)
        starts[i] = first + int(lowest)


@allocating_kernel
def axis_taps(first: int, length: int, start: float, extent: float, count: int) -> tuple:
    """The triangle filter."""
    scale = extent / count
    most = min(math.ceil(2 * max(scale, 1.0)), length)
    starts, weights = np.empty(count, np.int64), np.empty(count * most, float32)
    if most == 2:  # as a constant, it lets the loop over pixels be vectorised
        _fill_taps(first, length, start, scale, 2, starts, weights)
    else:
        _fill_taps(first, length, start, scale, most, starts, weights)
    return starts, weights.reshape(count, most)


@inlined
def _cubic(distance: float) -> float:
    x = min(abs(distance), 2.0)
    return (1.5 * x - 2.5) * x * x + 1 if x < 1 else -0.5 * (x - 1) * (x - 2) * (x - 2)


@allocating_kernel
def _cubic_taps(first: int, length: int, start: float, extent: float, count: int) -> tuple:
    """The loops over pixels are the inner ones, so that they are vectorised."""
    scale = extent / count
    width, narrowing = max(scale, 1.0), 1 / max(scale, 1.0)
    most = min(math.ceil(4 * width), length)
    starts, weights = np.empty(count, np.int64), np.empty((count, most), float32)
    table = np.zeros((most + 2, count))  # running sums of 0 to `most` taps, and the first tap's distance
    distances, totals = table[most + 1], table[most]
    for i in range(count):
        centre = (start - first) + (i + 0.5) * scale - 0.5
        lowest = min(max(np.floor(centre - 2 * width) + 1, 0.0), float(length - most))
        starts[i], distances[i] = first + int(lowest), lowest - centre
    for tap in range(most):
        before, sums = table[tap], table[tap + 1]
        for i in range(count):
            sums[i] = before[i] + _cubic((distances[i] + tap) * narrowing)
    for tap in range(most):
        before, sums = table[tap], table[tap + 1]
        for i in range(count):
            sums[i] = np.rint(sums[i] / totals[i] * _GRID)
        for i in range(count):
            weights[i, tap] = (sums[i] - before[i]) / _GRID
    return starts, weights


@allocating_kernel
def nearest_taps(first: int, length: int, start: float, extent: float, count: int) -> tuple:
    """Pillow adds up its steps one by one, and their rounding decides the ties."""
    starts, weights, scale = np.empty(count, np.int64), np.empty((count, 1), float32), extent / count
    centre = (start - first) + scale / 2
    for i in range(count):
        starts[i], weights[i, 0] = first + min(int(centre), length - 1), 1
        centre += scale
    return starts, weights


@allocating_kernel
def filter_taps(filter: int, first: int, length: int, start: float, extent: float, count: int) -> tuple:
    if filter == Filter.BICUBIC.value:
        return _cubic_taps(first, length, start, extent, count)
    if filter == Filter.NEAREST.value:
        return nearest_taps(first, length, start, extent, count)
    return axis_taps(first, length, start, extent, count)
