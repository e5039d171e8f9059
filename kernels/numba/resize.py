"""Pillow's resize on the CPU, as `FramePlan` describes it.

A band of `TILE` rows is filtered downwards and then transposed, so that filtering across also adds up whole
vectors, whatever the layout. To filter across first, that is done with the rows left as they are.
"""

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
    clipped,
    holds_bytes,
    load,
    load_within,
    narrowed,
    pasted,
    prefetch,
    rounded,
    store,
    store_first,
    transposed,
    zeros,
)
from fastaug.kernels.numba.taps import axis_taps as axis_taps
from fastaug.kernels.numba.taps import filter_taps, nearest_taps
from fastaug.kernels.plan import Filter, goes_down_first

_goes_down_first = inlined(goes_down_first)
_RUN = 64  # values of a row that the vertical pass keeps in registers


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


@inlined
def _settle(line: ndarray, span: int, white: float, whole: bool) -> None:
    for at in range(0, span, TILE):
        values = clipped(load(line, at, TILE), white)
        store(line, at, rounded(values) if whole else values)


@kernel
def _filter_down(
    values: ndarray,
    row_length: int,
    down: tuple,
    top: int,
    span: int,
    white: float,
    lines: ndarray,
    columns: ndarray,
) -> None:
    """The band of rows from `top` on, as `span` columns. Rows past the last repeat it."""
    (starts, weights), stride = down, len(lines) // TILE
    for row in range(TILE):
        y, line = min(top + row, len(starts) - 1), lines[row * stride :]
        if weights.shape[1] == 2:  # when enlarging; as a constant, it unrolls the loop
            _filter_row(values, starts[y] * row_length, row_length, weights[y], 2, span, line)
        elif weights.shape[1] == 1:
            _filter_row(values, starts[y] * row_length, row_length, weights[y], 1, span, line)
        else:
            _filter_row(values, starts[y] * row_length, row_length, weights[y], weights.shape[1], span, line)
        if white and weights.shape[1] > 1:
            _settle(line, span, white, holds_bytes(values))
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
    columns: ndarray, channels: int, across: tuple, white: float, tile: ndarray, out: ndarray, shape: tuple
) -> None:
    """Write a band to `out`. `shape` is its count of rows, their distance, and the values in a pixel."""
    (rows, row_length, values), (width, taps) = shape, across[1].shape
    for left in range(0, width, TILE):
        if taps == 2:
            _filter_columns(columns, channels, across, left, 2, values > 1, tile)
        else:
            _filter_columns(columns, channels, across, left, taps, values > 1, tile)
        if white:
            _settle(tile, values * TILE * TILE, white, False)
        for part in range(values):
            square, at = transposed(tile, part * TILE * TILE, TILE), left * values + part * TILE
            for row in range(TILE):
                to = min(row, rows - 1) * row_length + at
                store_first(out, to, narrowed(square[row], out), width * values - at)
                if not holds_bytes(out):  # too many rows at once for the processor to foresee
                    prefetch(out, to + TILE * row_length)


@allocating_kernel
def _resample(
    image: ndarray, down: tuple, across: tuple, white: float, out: ndarray, top: int, left: int
) -> None:
    """Unless `white` is 0, each pass is clipped to it, and rounded if the pixels are bytes."""
    channels, height, out_row_length = image.shape[2], len(down[0]), out.shape[1] * out.shape[2]
    span = (across[0][-1] - across[0][0] + across[1].shape[1]) * channels
    values, target = image.reshape(-1)[across[0][0] * channels :], out.reshape(-1)[left * out.shape[2] :]
    # A line is an odd number of cache lines long, or those of a band would share a few sets of the cache.
    scratch = aligned(3, TILE * ((span + _RUN - 1) // _RUN * _RUN + TILE), float32)
    lines, columns, tile = scratch[0], scratch[1], scratch[2]
    tile[: 3 * TILE * TILE] = 0
    for first in range(0, height, TILE):
        _filter_down(values, image.shape[1] * channels, down, first, span, white, lines, columns)
        shape = (min(TILE, height - first), out_row_length, out.shape[2])
        _filter_across(
            columns, channels, across, white, tile, target[(top + first) * out_row_length :], shape
        )


@pasted
def resample(image: ndarray, down: tuple, across: tuple, out: ndarray, top: int, left: int) -> None:
    """Filter an (H, W, C) image with two `axis_taps`, into `out` (1 or 3 channels) from (top, left) on."""
    _resample(image, down, across, 0.0, out, top, left)


@kernel
def _only_down(values: ndarray, first: int, down: tuple, white: float, out: ndarray) -> None:
    """`values` starts with row `first`, and has a `_RUN` to spare. `out` has the same length of rows."""
    starts, weights = down
    length = len(out) // len(starts)
    for y in range(len(starts)):
        start = (starts[y] - first) * length
        for at in range(0, length, _RUN):
            total = zeros(_RUN)
            for tap in range(weights.shape[1]):
                total = add_scaled(total, load(values, start + tap * length + at, _RUN), weights[y, tap])
            total = clipped(total, white) if white else total
            store_first(out, y * length + at, narrowed(total, out), length - at)


@pasted
def _taps(window: ndarray, box: ndarray, filter: int, size: tuple) -> tuple:
    down = filter_taps(filter, window[0], window[2], box[0], box[2], size[0])
    return down, filter_taps(filter, window[1], window[3], box[1], box[3], size[1])


@pasted
def _frame(image: ndarray, taps: tuple, box: ndarray, filter: int, clip: bool, out: ndarray) -> None:
    (down, across), (height, width, channels), cubic = taps, out.shape, filter == Filter.BICUBIC.value
    white = (255.0 if holds_bytes(out) else 1.0 * clip) if cubic else 0.0
    if not cubic or _goes_down_first(box[2] - height, box[3] - width):
        _resample(image, down, across, white, out, 0, 0)
    else:
        first, rows = down[0][0], down[0][-1] - down[0][0] + down[1].shape[1]
        between = np.empty((rows + _RUN // (width * channels) + 1, width, channels), out.dtype)
        _resample(
            image, nearest_taps(first, rows, float(first), float(rows), rows), across, white, between, 0, 0
        )
        _only_down(between.reshape(-1), first, down, white, out.reshape(-1))


@pasted
def frame_image(image: ndarray, window: ndarray, box: ndarray, filter: int, clip: bool, out: ndarray) -> None:
    """For compiled code: frame an (H, W, C) image into `out`, as one row of a `FramePlan` says."""
    _frame(image, _taps(window, box, filter, out.shape[:2]), box, filter, clip, out)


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
    filters: ndarray,
    clip: bool,
    start: int,
    stop: int,
) -> bool:
    """Both batches are (N, planes, H, W, C). With `scan`, returns whether a float may lie outside [0, 1].

    No `filters` stand for bilinear ones.
    """
    filter = filters[start] if len(filters) else Filter.BILINEAR.value
    strayed, taps = False, _taps(window[start], box[start], filter, out.shape[2:4])
    for n in range(start, stop):
        strayed |= scan and strays(images[index[n]].reshape(-1))
        last, filter = filter, filters[n] if len(filters) else filter
        if n > start and not (filter == last and _repeats(window, n) and _repeats(box, n)):
            taps = _taps(window[n], box[n], filter, out.shape[2:4])
        for plane in range(images.shape[1]):
            _frame(images[index[n], plane], taps, box[n], filter, clip, out[n, plane])
    return strayed


_frame_in_parts = forked(_run_frame)
NO_FILTERS = np.empty(0, np.int64)


@entry
def fork_frame(arguments: tuple, team: tuple) -> int:
    return _frame_in_parts(arguments, team)


def run_frame(
    images: ndarray,
    index: ndarray,
    window: ndarray,
    box: ndarray,
    out: ndarray,
    start: int,
    stop: int,
    filters: ndarray | None = None,
) -> None:
    """Frame `images[index]` from `start` to `stop`, on the calling thread. Releases the GIL."""
    source = images.view()
    source.setflags(write=False)  # as Pillow's arrays are; a writable one would compile a second time
    part = slice(start, stop)
    frames = window[part], box[part], NO_FILTERS if filters is None else filters[part], True
    run_forked(fork_frame, (source, index[part], out[part], False, *frames), stop - start, 0)


_FIRST = np.zeros(1, np.int64)


def resize_image(
    image: ndarray, window: ArrayLike, box: ArrayLike, out: ndarray, filter: int = Filter.BILINEAR
) -> None:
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
    filters = np.array([filter], np.int64)
    run_frame(np.ascontiguousarray(image)[None, None], _FIRST, windows, boxes, out[None, None], 0, 1, filters)
