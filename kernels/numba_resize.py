"""Pillow's antialiased bilinear resize on the CPU, without its rounding between the two passes."""

import math

import numpy as np
from numpy import float32, ndarray, uint64
from numpy.typing import ArrayLike

from fastaug.kernels.numba_jit import allocating_kernel, entry, inlined, kernel
from fastaug.kernels.numba_simd import add_scaled, load, narrowed, shuffle, store, zeros

_GRID = 2.0**23  # weights are multiples of 1 / this and sum to exactly 1, so white stays white
_RUN = 32  # values of a row that the vertical pass keeps in registers
_ROWS = 4  # rows that share one walk over the horizontal taps
_ENLARGED_ROWS = 16  # the same, when enlarging
_PIXEL = 4  # lanes that hold a pixel; those past its channels are overwritten by the next

# Enlarging makes four colour pixels at once. Each reads eight lanes, of which the first six are its taps.
_joined = shuffle(list(range(16)))
_left_taps, _right_taps = (shuffle([8 * (at // 3) + at % 3 + 3 * tap for at in range(12)]) for tap in (0, 1))
_left_weights, _right_weights = (shuffle([2 * (at // 3) + tap for at in range(12)]) for tap in (0, 1))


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
    """The triangle filter that makes `count` pixels of start + [0, extent), reading first + [0, length).

    Returns each pixel's first source position, and a row of weights for it and those that follow.
    """
    scale = extent / count
    most = min(math.ceil(2 * max(scale, 1.0)), length)
    starts, weights = np.empty(count, np.int64), np.empty(count * most, float32)
    if most == 2:  # as a constant, it lets the loop over pixels be vectorised
        _fill_taps(first, length, start, scale, 2, starts, weights)
    else:
        _fill_taps(first, length, start, scale, most, starts, weights)
    return starts, weights.reshape(count, most)


@kernel
def _combine_rows(values: ndarray, row_length: int, weights: ndarray, line: ndarray) -> None:
    if len(line) < _RUN:
        line[:] = 0
        for tap in range(len(weights)):
            for i in range(len(line)):
                line[i] += weights[tap] * float32(values[tap * row_length + i])
        return
    for run in range((len(line) + _RUN - 1) // _RUN):
        at = min(run * _RUN, len(line) - _RUN)
        total = zeros(_RUN)
        for tap in range(len(weights)):
            total = add_scaled(total, load(values, at + tap * row_length, _RUN), weights[tap])
        store(line, at, total)


@kernel
def _combine_columns(lines: ndarray, channels: int, across: tuple, rows: ndarray, out_channels: int) -> None:
    starts, weights = across
    for x in range(len(starts)):
        at = (starts[x] - starts[0]) * channels
        a = b = c = d = zeros(_PIXEL)
        for tap in range(weights.shape[1]):
            weight = weights[x, tap]
            a = add_scaled(a, load(lines[0], at, _PIXEL), weight)
            b = add_scaled(b, load(lines[1], at, _PIXEL), weight)
            c = add_scaled(c, load(lines[2], at, _PIXEL), weight)
            d = add_scaled(d, load(lines[3], at, _PIXEL), weight)
            at += channels
        store(rows[0], x * out_channels, a)
        store(rows[1], x * out_channels, b)
        store(rows[2], x * out_channels, c)
        store(rows[3], x * out_channels, d)


@inlined
def _write_row(row: ndarray, out: ndarray) -> None:
    if len(out) >= _RUN:
        for run in range((len(out) + _RUN - 1) // _RUN):
            at = min(run * _RUN, len(out) - _RUN)
            store(out, at, narrowed(load(row, at, _RUN), out))
        return
    rounding = float32(0.5 if out.itemsize == 1 else 0)
    for i in range(len(out)):
        out[i] = row[i] + rounding


@kernel
def _enlarge(
    values: ndarray,
    row_length: int,
    down: tuple,
    across: tuple,
    lines: ndarray,
    out: ndarray,
    out_row_length: int,
) -> None:
    """Colour with two taps an axis, where loops over taps and a store for each pixel would dominate."""
    (tops, vertical), (starts, horizontal), span = down, across, lines.shape[1] - _PIXEL
    for first in range(0, len(tops), len(lines)):
        count = min(len(lines), len(tops) - first)
        for k in range(count):
            row, upper, lower = tops[first + k] * row_length, vertical[first + k, 0], vertical[first + k, 1]
            for run in range((span + _RUN - 1) // _RUN):
                at = min(run * _RUN, span - _RUN)
                total = add_scaled(zeros(_RUN), load(values, row + at, _RUN), upper)
                store(lines[k], at, add_scaled(total, load(values, row + row_length + at, _RUN), lower))
        for group in range((len(starts) + 3) // 4):
            x = min(4 * group, len(starts) - 4)
            a, b, c, d = 3 * starts[x], 3 * starts[x + 1], 3 * starts[x + 2], 3 * starts[x + 3]
            weights, origin = load(horizontal, 2 * x, 8), 3 * starts[0]
            left, right = _left_weights(weights, weights), _right_weights(weights, weights)
            for k in range(count):
                line = lines[k]
                low = _joined(load(line, a - origin, 8), load(line, b - origin, 8))
                high = _joined(load(line, c - origin, 8), load(line, d - origin, 8))
                pixels = add_scaled(
                    add_scaled(zeros(12), _left_taps(low, high), left), _right_taps(low, high), right
                )
                store(out, (first + k) * out_row_length + 3 * x, narrowed(pixels, out))


@allocating_kernel
def resample(image: ndarray, down: tuple, across: tuple, out: ndarray, top: int, left: int) -> None:
    """Filter an (H, W, C) image with two `axis_taps`, into `out` from (top, left) on."""
    channels, out_channels = image.shape[2], out.shape[2]
    row_length, out_row_length = image.shape[1] * channels, out.shape[1] * out_channels
    height, used = len(down[0]), len(across[0]) * out_channels
    span = (across[0][-1] - across[0][0] + across[1].shape[1]) * channels
    values = image.reshape(-1)[across[0][0] * channels :]
    target = out.reshape(-1)[top * out_row_length + left * out_channels :]
    two_taps = down[1].shape[1] == across[1].shape[1] == 2
    if two_taps and channels == out_channels == 3 and span >= _RUN:  # which takes more than four pixels
        lines = np.empty((_ENLARGED_ROWS, span + _PIXEL), float32)
        _enlarge(values, row_length, down, across, lines, target, out_row_length)
        return
    lines, rows = np.zeros((_ROWS, span + _PIXEL), float32), np.empty((_ROWS, used + _PIXEL), float32)
    for first in range(0, height, _ROWS):
        count = min(_ROWS, height - first)
        for k in range(count):
            _combine_rows(
                values[down[0][first + k] * row_length :], row_length, down[1][first + k], lines[k][:span]
            )
        _combine_columns(lines, channels, across, rows, out_channels)
        for k in range(count):
            _write_row(rows[k], target[(first + k) * out_row_length :][:used])


@entry
def run_frame(
    images: ndarray, index: ndarray, window: ndarray, box: ndarray, out: ndarray, start: int, stop: int
) -> None:
    """Both batches are (N, planes, H, W, C): one plane if interleaved, C = 1 if planar."""
    for n in range(start, stop):
        down = axis_taps(window[n, 0], window[n, 2], box[n, 0], box[n, 2], out.shape[2])
        across = axis_taps(window[n, 1], window[n, 3], box[n, 1], box[n, 3], out.shape[3])
        for plane in range(images.shape[1]):
            resample(images[index[n], plane], down, across, out[n, plane], 0, 0)


_FIRST = np.zeros(1, np.int64)


def resize_image(image: ndarray, window: ArrayLike, box: ArrayLike, out: ndarray) -> None:
    """Frame one (H, W, C) uint8 array into another, as a row of a `FramePlan` says. Releases the GIL.

    `out` may have fewer channels than `image`, which drops the last: RGBX gives RGB.
    """
    windows, boxes = np.array([window], np.int64), np.array([box], np.float64)
    top, left, height, width = windows[0].tolist()
    if not (0 <= top < top + height <= image.shape[0] and 0 <= left < left + width <= image.shape[1]):
        raise ValueError(
            f"the window {(top, left, height, width)} is not inside an image of shape {image.shape}"
        )
    if not out.shape[2] <= image.shape[2] <= _PIXEL or not out.flags.c_contiguous or not out.size:
        raise ValueError(f"out must be contiguous and have the channels of {image.shape}, but is {out.shape}")
    source = np.ascontiguousarray(image)[None, None]
    source.flags.writeable = False  # as Pillow's arrays are; a writable one would compile a second time
    run_frame(source, _FIRST, windows, boxes, out[None, None], 0, 1)
