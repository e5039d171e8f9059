"""Filtering an image along both axes on the CPU, with the taps of `taps.py`.

A band of `TILE` rows is filtered downwards and then transposed, so that filtering across also adds up whole
vectors, whatever the layout. Bytes are transposed four to a word, which takes a quarter of the shuffles.
Unless `white` is 0, the result of each axis is clipped to it, and rounded if the pixels are bytes.
"""

from typing import Any

from numpy import float32, int32, ndarray, uint8, uint64

from fastaug.kernels.numba.runtime.jit import allocating_kernel, inlined, kernel
from fastaug.kernels.numba.runtime.simd import (
    TILE,
    add_scaled,
    aligned,
    byte_of,
    clipped,
    holds_bytes,
    load,
    load_within,
    narrowed,
    prefetch,
    stacked,
    store,
    store_first,
    transposed,
    unpacked,
    zeros,
)

RUN = 4 * TILE  # values of a row that are filtered downwards at once, and the bytes in a row of a square


@inlined
def _weighted(values: ndarray, start: int, row_length: int, weights: ndarray, taps: int) -> Any:
    total = zeros(RUN)
    for tap in range(taps):
        total = add_scaled(total, load_within(values, start + tap * row_length, RUN), weights[tap])
    return total


@inlined
def _filter_row(
    values: ndarray, start: int, row_length: int, weights: ndarray, taps: int, span: int, line: ndarray
) -> None:
    """The last vector may run on past `span`, into pixels that nothing uses, or past the end of `values`."""
    for at in range(0, span, RUN):
        store(line, at, _weighted(values, start + at, row_length, weights, taps))
        prefetch(values, start + at + 2 * TILE * row_length)  # for a later band


@inlined
def _clip(line: ndarray, span: int, white: float) -> None:
    for at in range(0, span, TILE):
        store(line, at, clipped(load(line, at, TILE), white))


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
        else:
            _filter_row(values, starts[y] * row_length, row_length, weights[y], weights.shape[1], span, line)
        if white:
            _clip(line, span, white)
    for at in range(0, span, TILE):
        square = transposed(lines, at, stride)
        for column in range(TILE):
            store(columns, (at + column) * TILE, square[column])


@kernel
def _filter_down_to_levels(
    values: ndarray, row_length: int, down: tuple, top: int, span: int, lines: ndarray, columns: ndarray
) -> None:
    """As `_filter_down`, for bytes that are rounded or only copied."""
    (starts, weights), stride, levels = down, len(lines) // TILE, lines.view(uint8)
    for row in range(TILE):
        y = min(top + row, len(starts) - 1)
        start, to = starts[y] * row_length, 4 * row * stride
        for at in range(0, span, RUN):
            if weights.shape[1] == 1:
                store(levels, to + at, load_within(values, start + at, RUN))
            else:
                total = _weighted(values, start + at, row_length, weights[y], weights.shape[1])
                store(levels, to + at, narrowed(clipped(total, 255), levels))
            prefetch(values, start + at + 2 * TILE * row_length)
    words = lines.view(int32)
    for at in range(0, span, RUN):
        square = transposed(words, at // 4, stride)
        for word in range(TILE):
            for which in range(4):
                store(columns, (at + 4 * word + which) * TILE, byte_of(square[word], which))


@inlined
def _filter_columns(
    columns: ndarray, channels: int, across: tuple, left: int, taps: int, colored: bool, tile: ndarray
) -> None:
    """The columns of the `RUN` pixels from `left` on."""
    starts, weights = across
    origin, step = starts[0], channels * TILE
    for pixel in range(min(RUN, len(starts) - left)):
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


@inlined
def _write_values(tile: ndarray, count: int, out: ndarray, first: int, rows: int, row_length: int) -> None:
    for at in range(0, count, TILE):
        square = transposed(tile, at * TILE, TILE)
        for row in range(TILE):
            to = min(row, rows - 1) * row_length + first + at
            store_first(out, to, narrowed(square[row], out), count - at)
            if not holds_bytes(out):  # too many rows at once for the processor to foresee
                prefetch(out, to + TILE * row_length)


@inlined
def _level(tile: ndarray, column: int) -> Any:
    return clipped(load(tile, column * TILE, TILE), 255)


@inlined
def _write_levels(tile: ndarray, count: int, out: ndarray, first: int, rows: int, row_length: int) -> None:
    """The words go over the start of `tile`, which has been read by then."""
    words = tile.view(int32)
    for at in range(0, count, RUN):
        for word in range(min(TILE, (count - at + 3) // 4)):
            x = at + 4 * word
            four = _level(tile, x), _level(tile, x + 1), _level(tile, x + 2), _level(tile, x + 3)
            store(words, word * TILE, stacked(four))
        square = transposed(words, 0, TILE)
        for row in range(TILE):
            store_first(out, min(row, rows - 1) * row_length + first + at, unpacked(square[row]), count - at)


@kernel
def _filter_across(
    columns: ndarray, channels: int, across: tuple, white: float, tile: ndarray, out: ndarray, shape: tuple
) -> None:
    """Write a band to `out`. `shape` is its count of rows, their distance, and the values in a pixel."""
    (rows, row_length, values), (width, taps) = shape, across[1].shape
    for left in range(0, width, RUN):
        if taps == 2:
            _filter_columns(columns, channels, across, left, 2, values > 1, tile)
        else:
            _filter_columns(columns, channels, across, left, taps, values > 1, tile)
        count = min(RUN, width - left) * values
        if holds_bytes(out) and count >= RUN:
            _write_levels(tile, count, out.view(uint8), left * values, rows, row_length)
        else:
            _clip(tile, count * TILE if white else 0, white)
            _write_values(tile, count, out, left * values, rows, row_length)


@kernel
def _in_bands(
    image: ndarray, taps: tuple, span: int, white: float, out: ndarray, corner: tuple, scratch: ndarray
) -> None:
    (down, across), (top, left), channels = taps, corner, image.shape[2]
    height, row_length, out_row_length = len(down[0]), image.shape[1] * channels, out.shape[1] * out.shape[2]
    values, target = image.reshape(-1)[across[0][0] * channels :], out.reshape(-1)[left * out.shape[2] :]
    lines, columns, tile = scratch[0], scratch[1], scratch[2]
    for first in range(0, height, TILE):
        if holds_bytes(image) and (white or down[1].shape[1] == 1):
            _filter_down_to_levels(values.view(uint8), row_length, down, first, span, lines, columns)
        else:
            _filter_down(values, row_length, down, first, span, white, lines, columns)
        shape = (min(TILE, height - first), out_row_length, out.shape[2])
        _filter_across(
            columns, channels, across, white, tile, target[(top + first) * out_row_length :], shape
        )


@allocating_kernel
def filter_both(
    image: ndarray, down: tuple, across: tuple, white: float, out: ndarray, top: int, left: int
) -> None:
    """Filter an (H, W, C) image down and then across, into `out` (1 or 3 channels) from (top, left) on."""
    span = (across[0][-1] - across[0][0] + across[1].shape[1]) * image.shape[2]
    # A line is an odd number of cache lines long, or those of a band would share a few sets of the cache.
    scratch = aligned(3, TILE * (max((span + RUN - 1) // RUN, out.shape[2]) * RUN + TILE), float32)
    _in_bands(image, (down, across), span, white, out, (top, left), scratch)


@kernel
def only_down(values: ndarray, first: int, down: tuple, white: float, out: ndarray) -> None:
    """`values` starts with row `first`, and has a `RUN` to spare. `out` has the same length of rows."""
    starts, weights = down
    length = len(out) // len(starts)
    for y in range(len(starts)):
        start = (starts[y] - first) * length
        for at in range(0, length, RUN):
            total = zeros(RUN)
            for tap in range(weights.shape[1]):
                total = add_scaled(total, load(values, start + tap * length + at, RUN), weights[y, tap])
            total = clipped(total, white) if white else total
            store_first(out, y * length + at, narrowed(total, out), length - at)
