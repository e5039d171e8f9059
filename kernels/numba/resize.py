"""Pillow's antialiased bilinear resize on the CPU, without its rounding between the two passes.

A band of `TILE` rows is filtered downwards and then transposed, so that filtering across also adds up whole
vectors, whatever the layout.
"""

import math

import numpy as np
from numpy import float32, ndarray, uint64
from numpy.typing import ArrayLike

from fastaug.kernels.numba.pixels import strays
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, inlined, kernel
from fastaug.kernels.numba.runtime.openmp import forked, run_forked
from fastaug.kernels.numba.runtime.simd import (
    TILE,
    add_scaled,
    aligned,
    holds_bytes,
    load,
    load_within,
    narrowed,
    pasted,
    prefetch,
    store,
    store_first,
    transposed,
    zeros,
)

_GRID = 2.0**23  # weights are multiples of 1 / this and sum to exactly 1, so white stays white
_RUN = 64  # values of a row that the vertical pass keeps in registers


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


@inlined
def _filter_row(
    values: ndarray, start: int, row_length: int, weights: ndarray, taps: int, span: int, line: ndarray
) -> None:
    """The last vector may run on past `span`, into pixels that nothing uses, or past the end of `values`."""
    for at in range(0, span, _RUN):
        total = zeros(_RUN)
        for tap in range(taps):
            total = add_scaled(total, load_within(values, start + tap * row_length + at, _RUN), weights[tap])
        store(line, at, total)
        prefetch(values, start + at + 2 * TILE * row_length)  # for a later band


@kernel
def _filter_down(
    values: ndarray, row_length: int, down: tuple, top: int, span: int, lines: ndarray, columns: ndarray
) -> None:
    """The band of rows from `top` on, as `span` columns. Rows past the last repeat it."""
    (starts, weights), stride = down, len(lines) // TILE
    for row in range(TILE):
        y, line = min(top + row, len(starts) - 1), lines[row * stride :]
        if weights.shape[1] == 2:  # when enlarging; as a constant, it unrolls the loop
            _filter_row(values, starts[y] * row_length, row_length, weights[y], 2, span, line)
        else:
            _filter_row(values, starts[y] * row_length, row_length, weights[y], weights.shape[1], span, line)
    for at in range(0, span, TILE):
        square = transposed(lines, at, stride)
        for column in range(TILE):
            store(columns, (at + column) * TILE, square[column])


@inlined
def _filter_columns(
    columns: ndarray, channels: int, across: tuple, left: int, taps: int, colored: bool, tile: ndarray
) -> None:
    """The columns of the `TILE` pixels from `left` on."""
    starts, weights = across
    origin, step = starts[0], channels * TILE
    for pixel in range(min(TILE, len(starts) - left)):
        x = uint64(left + pixel)
        at = (starts[x] - origin) * step
        if colored:
            red = green = blue = zeros(TILE)
            for tap in range(taps):
                column, weight = at + tap * step, weights[x, tap]
                red = add_scaled(red, load(columns, column, TILE), weight)
                green = add_scaled(green, load(columns, column + TILE, TILE), weight)
                blue = add_scaled(blue, load(columns, column + 2 * TILE, TILE), weight)
            store(tile, 3 * pixel * TILE, red)
            store(tile, (3 * pixel + 1) * TILE, green)
            store(tile, (3 * pixel + 2) * TILE, blue)
        else:
            greys = zeros(TILE)
            for tap in range(taps):
                greys = add_scaled(greys, load(columns, at + tap * step, TILE), weights[x, tap])
            store(tile, pixel * TILE, greys)


@kernel
def _filter_across(
    columns: ndarray, channels: int, across: tuple, tile: ndarray, out: ndarray, shape: tuple
) -> None:
    """Write a band to `out`. `shape` is its count of rows, their distance, and the values in a pixel."""
    (rows, row_length, values), (width, taps) = shape, across[1].shape
    for left in range(0, width, TILE):
        if taps == 2:
            _filter_columns(columns, channels, across, left, 2, values > 1, tile)
        else:
            _filter_columns(columns, channels, across, left, taps, values > 1, tile)
        for part in range(values):
            square, at = transposed(tile, part * TILE * TILE, TILE), left * values + part * TILE
            for row in range(TILE):
                to = min(row, rows - 1) * row_length + at
                store_first(out, to, narrowed(square[row], out), width * values - at)
                if not holds_bytes(out):  # too many rows at once for the processor to foresee
                    prefetch(out, to + TILE * row_length)


@allocating_kernel
def resample(image: ndarray, down: tuple, across: tuple, out: ndarray, top: int, left: int) -> None:
    """Filter an (H, W, C) image with two `axis_taps`, into `out` (1 or 3 channels) from (top, left) on."""
    channels, height, out_row_length = image.shape[2], len(down[0]), out.shape[1] * out.shape[2]
    span = (across[0][-1] - across[0][0] + across[1].shape[1]) * channels
    values, target = image.reshape(-1)[across[0][0] * channels :], out.reshape(-1)[left * out.shape[2] :]
    # A line is an odd number of cache lines long, or those of a band would share a few sets of the cache.
    scratch = aligned(3, TILE * ((span + _RUN - 1) // _RUN * _RUN + TILE), float32)
    lines, columns, tile = scratch[0], scratch[1], scratch[2]
    tile[: 3 * TILE * TILE] = 0
    for first in range(0, height, TILE):
        _filter_down(values, image.shape[1] * channels, down, first, span, lines, columns)
        shape = (min(TILE, height - first), out_row_length, out.shape[2])
        _filter_across(columns, channels, across, tile, target[(top + first) * out_row_length :], shape)


@pasted
def _taps(window: ndarray, box: ndarray, size: tuple) -> tuple:
    down = axis_taps(window[0], window[2], box[0], box[2], size[0])
    return down, axis_taps(window[1], window[3], box[1], box[3], size[1])


@inlined
def _repeats(rows: ndarray, n: int) -> bool:
    now, last = rows[n], rows[n - 1]
    return now[0] == last[0] and now[1] == last[1] and now[2] == last[2] and now[3] == last[3]


@allocating_kernel
def _run_frame(
    images: ndarray,
    index: ndarray,
    out: ndarray,
    scan: bool,
    window: ndarray,
    box: ndarray,
    start: int,
    stop: int,
) -> bool:
    """Both batches are (N, planes, H, W, C). With `scan`, returns whether a float may lie outside [0, 1]."""
    strayed, (down, across) = False, _taps(window[start], box[start], out.shape[2:4])
    for n in range(start, stop):
        strayed |= scan and strays(images[index[n]].reshape(-1))
        if n > start and not (_repeats(window, n) and _repeats(box, n)):
            down, across = _taps(window[n], box[n], out.shape[2:4])
        for plane in range(images.shape[1]):
            resample(images[index[n], plane], down, across, out[n, plane], 0, 0)
    return strayed


_frame_in_parts = forked(_run_frame)


@entry
def fork_frame(arguments: tuple, team: tuple) -> int:
    return _frame_in_parts(arguments, team)


def run_frame(
    images: ndarray, index: ndarray, window: ndarray, box: ndarray, out: ndarray, start: int, stop: int
) -> None:
    """Frame `images[index]` from `start` to `stop`, on the calling thread. Releases the GIL."""
    source = images.view()
    source.setflags(write=False)  # as Pillow's arrays are; a writable one would compile a second time
    part = slice(start, stop)
    run_forked(fork_frame, (source, index[part], out[part], False, window[part], box[part]), stop - start, 0)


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
    has_channels = out.shape[2] in (1, 3) and out.shape[2] <= image.shape[2]
    if not (has_channels and out.flags.c_contiguous and out.size):
        raise ValueError(f"out must be contiguous and have the channels of {image.shape}, but is {out.shape}")
    run_frame(np.ascontiguousarray(image)[None, None], _FIRST, windows, boxes, out[None, None], 0, 1)
