"""A region of a baseline JPEG, at its full size, a half or a quarter.

libjpeg spends three quarters of its time on reading codes one by one, also where it reduces or crops. Here
those of coefficients that the region does not need are passed over several at a time. A unit is the few
blocks, of all channels, that cover one patch of the picture.
"""

import numpy as np
from numpy import int16, int32, int64, ndarray, uint8

from fastaug.kernels.numba.jpeg.codes import (
    PADDING,
    TABLE_LENGTH,
    is_past,
    read_block,
    read_value,
    reader_at,
    unstuff,
)
from fastaug.kernels.numba.jpeg.header import (
    AC_TABLE,
    COLUMNS,
    DC_TABLE,
    ROWS,
    SLOTS,
    find_segments,
    picture_size,
    read_channels,
)
from fastaug.kernels.numba.jpeg.pixels import BLOCK, ZIGZAG, enlarge, invert, place_blocks, to_rgb
from fastaug.kernels.numba.runtime.jit import entry, flat_buffer, inlined, kernel
from fastaug.kernels.numba.runtime.simd import TILE, aligned

# A channel's further columns: the pixels that a block becomes, the coefficients that this takes, and the
# latest block's first coefficient.
_HEIGHT, _WIDTH, _KEPT, _MEAN = range(4, 8)
_NARROWEST = 8  # libjpeg enlarges the colours of a narrower picture in another way


@inlined
def _read_unit(
    data: ndarray, reader: tuple, channels: ndarray, tables: ndarray, wanted: bool, out: ndarray
) -> tuple:
    """The reader after one unit, and whether its codes were known. If `wanted`, it fills a lane of `out`."""
    known, at = True, 0
    for channel in channels:
        dc, ac, kept = tables[channel[DC_TABLE]], tables[channel[AC_TABLE]], channel[_KEPT] * wanted
        for _ in range(channel[ROWS] * channel[COLUMNS]):
            reader, place, step = read_value(data, reader, dc)
            channel[_MEAN] += step
            out[at] = int16(channel[_MEAN])
            reader, fine = read_block(data, reader, ac, place, kept, out[at:])
            known, at = known & fine, at + BLOCK
    return reader, known


@kernel
def _invert_units(
    channels: ndarray, steps: ndarray, units: ndarray, stride: int, room: tuple, planes: ndarray
) -> bool:
    """Turn the coefficients that have been read into pixels of `planes`, at these (row, column) in units."""
    coefficients, work, levels, corners = room
    at = 0
    for number, channel in enumerate(channels):
        rows, columns, shape = channel[ROWS], channel[COLUMNS], (channel[_HEIGHT], channel[_WIDTH])
        for block in range(rows * columns):
            if not invert(coefficients[at:], steps[number], shape, work, levels):
                return False
            for lane, unit in enumerate(units):
                top, left = unit[0] * rows + block // columns, unit[1] * columns + block % columns
                corners[lane] = top * shape[0] * stride + left * shape[1]
            place_blocks(levels, shape, corners[: len(units)], stride, planes[number])
            at += BLOCK
    return True


@kernel
def _read_planes(
    scan: tuple, coding: tuple, grid: tuple, units: ndarray, stride: int, room: tuple, planes: ndarray
) -> bool:
    """Fill `planes` with the units from (top, left) up to (bottom, right), of which a row has `across`."""
    (data, ends, interval), (channels, steps, tables) = scan, coding
    top, left, bottom, right, across = grid
    first, stop, lane = top * across + left, (bottom - 1) * across + right, 0
    for number in range(first // interval, (stop - 1) // interval + 1):
        reader, start = reader_at(data, ends[number - 1] if number else 0), number * interval
        for channel in channels:
            channel[_MEAN] = 0
        row, column = start // across, start % across
        for _ in range(min(interval, stop - start)):
            wanted = row >= top and left <= column < right
            reader, known = _read_unit(data, reader, channels, tables, wanted, room[0][lane:])
            if not known or is_past(reader, ends[number]):
                return False
            units[lane, 0], units[lane, 1] = row - top, column - left
            lane += wanted
            if lane == TILE or (row == bottom - 1 and column == right - 1):
                if not _invert_units(channels, steps, units[:lane], stride, room, planes):
                    return False
                lane = 0
            row, column = (row, column + 1) if column + 1 < across else (row + 1, 0)
    return True


@kernel
def _paint(
    planes: ndarray, stride: int, size: tuple, halved: tuple, room: tuple, out: ndarray, step: int
) -> None:
    """Write `size` RGB pixels in rows that are `step` apart. Colours are stored `halved` along some axes."""
    (sums, lines), (height, width) = room, size
    for y in range(height):
        near = far = y * stride
        if halved[0]:
            near, far = y // 2 * stride, min(max(y // 2 + 2 * (y % 2) - 1, 0), (height - 1) // 2) * stride
        blues, reds = planes[1, near:], planes[2, near:]
        if halved[1]:
            biases = (8, 7) if halved[0] else (4, 8)
            enlarge(blues[: (width + 1) // 2], planes[1, far:], biases, sums, lines[0])
            enlarge(reds[: (width + 1) // 2], planes[2, far:], biases, sums, lines[1])
            blues, reds = lines[0], lines[1]
        to_rgb(planes[0, y * stride : y * stride + width], blues, reds, out[y * step :])


@kernel
def _choose_shapes(channels: ndarray, unit: tuple) -> bool:
    """Colours stay halved at full size. In a reduced picture, their blocks just become more pixels."""
    for channel in channels:
        height, width = min(unit[0] // channel[ROWS], 8), min(unit[1] // channel[COLUMNS], 8)
        channel[_HEIGHT], channel[_WIDTH], channel[_KEPT] = height, width, ZIGZAG[height - 1, width - 1] + 1
    for channel in channels[1:]:
        if channel[ROWS] * channel[COLUMNS] > 1:
            return False
    return unit[0] < 16 or unit[1] == 16


@entry
def decode_region(data: ndarray, scale: int, region: tuple, out: ndarray) -> bool:
    """Fill at least (top, left, bottom, right) of `out`, which is (H, W, 3) for the picture at 1 / `scale`.

    False for all but an intact grey or YCbCr file of that size with one scan, whatever `data` holds.
    """
    places = flat_buffer(3 * SLOTS, int64)
    places[:] = 0
    frame, scan, interval = find_segments(data, places)
    if not frame or data[frame + 5] not in (1, 3):
        return False
    count, (height, width, _), stored = int64(data[frame + 5]), out.shape, picture_size(data, frame)
    if (-(-stored[0] // scale), -(-stored[1] // scale)) != (height, width) or stored[1] < _NARROWEST:
        return False
    channels, steps = np.empty((count, _MEAN + 1), int64), np.empty((count, 64), int32)
    tables = aligned(2 * SLOTS, TABLE_LENGTH, int32)
    if not read_channels(data, frame, scan, places, channels, steps, tables):
        return False
    high, wide = channels[0, ROWS] * 8 // scale, channels[0, COLUMNS] * 8 // scale
    if not _choose_shapes(channels, (high, wide)):
        return False

    down, across, halved = -(-height // high), -(-width // wide), (high > 8, wide > 8)
    interval = interval or down * across
    codes, ends = flat_buffer(len(data) + PADDING, uint8), flat_buffer(-(-down * across // interval), int64)
    if not unstuff(data[scan + 4 + 2 * count :], codes, ends):
        return False

    # Enlarging the colours of a pixel takes those of its neighbours.
    top, bottom = max(region[0] - halved[0], 0) // high, min(-(-(region[2] + halved[0]) // high), down)
    left, right = max(region[1] - halved[1], 0) // wide, min(-(-(region[3] + halved[1]) // wide), across)
    if top >= bottom or left >= right:
        return False
    stride, blocks = (right - left) * wide, channels[0, ROWS] * channels[0, COLUMNS] + count - 1
    planes = aligned(3, (bottom - top) * high * stride, uint8)
    planes[count:] = 128
    coefficients, work = aligned(1, blocks * BLOCK, int32)[0], aligned(1, 2 * BLOCK, int32)[0]
    coefficients[:] = 0
    room = coefficients, work, aligned(1, 2 * BLOCK, uint8)[0], flat_buffer(TILE, int64)
    grid, units = (top, left, bottom, right, across), np.empty((TILE, 2), int64)
    if not _read_planes(
        (codes, ends, interval), (channels, steps, tables), grid, units, stride, room, planes
    ):
        return False
    size = min(bottom * high, height) - top * high, min(right * wide, width) - left * wide
    lines, corner = (
        (flat_buffer(stride + 2, np.uint16), aligned(2, stride, uint8)),
        top * high * width + left * wide,
    )
    _paint(planes, stride, size, halved, lines, out.reshape(-1)[3 * corner :], 3 * width)
    return True
