"""What a baseline JPEG says before its codes. A file that libjpeg would refuse is refused here too."""

from numpy import ndarray

from fastaug.kernels.numba.jpeg.codes import build_table
from fastaug.kernels.numba.runtime.jit import inlined, kernel

ROWS, COLUMNS, DC_TABLE, AC_TABLE = range(4)  # of a channel: its blocks in a unit, and its Huffman tables
SLOTS = 4  # for each kind of table
_DC, _AC, _QUANTISERS = 0, SLOTS, 2 * SLOTS  # where the places of each kind are noted
_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _QUANTISER, _INTERVAL = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
_ADOBE, _COMMENT = 0xEE, 0xFE
_LONGEST_SIDE, _MOST_BLOCKS = 65500, 10


@inlined
def _word(data: ndarray, at: int) -> int:
    return data[at] * 256 + data[at + 1]


@kernel
def _note_tables(data: ndarray, at: int, end: int, huffman: bool, places: ndarray) -> bool:
    """Note where each table of a segment starts, at the byte that names it."""
    while at < end:
        kind, slot = data[at] >> 4, data[at] & 15
        length = 64 * (kind + 1)
        if huffman:
            length = 16
            for count in data[at + 1 : min(at + 17, end)]:
                length += count
        if kind > 1 or slot >= SLOTS or length > 16 + 256 or at + 1 + length > end:
            return False
        places[(kind * SLOTS if huffman else _QUANTISERS) + slot] = at
        at += 1 + length
    return True


@kernel
def find_segments(data: ndarray, places: ndarray) -> tuple[int, int, int]:
    """Where the frame's and the scan's segments start, and the restart interval; or zeros.

    The places of tables go to `places`, which holds 3 * `SLOTS` zeros.
    """
    at, frame, interval = 2, 0, 0
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, body, end = data[at + 1], at + 4, at + 2 + _word(data, at + 2)
        if not body <= end <= len(data):
            break
        if marker == _SCAN and frame and end - body == 4 + 2 * data[frame + 5]:
            return frame, body, interval
        if _BASELINE <= marker <= _EXTENDED:
            fine = not frame and end - body > 6 and end - body == 6 + 3 * data[body + 5]
            frame = body
        elif marker in (_HUFFMAN, _QUANTISER):
            fine = _note_tables(data, body, end, marker == _HUFFMAN, places)
        elif marker == _INTERVAL and end - body == 2:
            fine, interval = True, _word(data, body)
        elif marker == _ADOBE:
            fine = end - body < 12 or data[body + 11] == 1  # which stands for YCbCr
        else:
            fine = marker >> 4 == 0xE or marker == _COMMENT
        if not fine:
            break
        at = end
    return 0, 0, 0


@inlined
def picture_size(data: ndarray, frame: int) -> tuple[int, int]:
    return _word(data, frame + 1), _word(data, frame + 3)


@kernel
def read_channels(
    data: ndarray, frame: int, scan: int, places: ndarray, channels: ndarray, steps: ndarray, tables: ndarray
) -> bool:
    """Fill each channel's row, its 64 quantiser `steps`, and the Huffman `tables` that are used."""
    count, after = len(channels), scan + 1 + 2 * len(channels)
    if data[frame] != 8 or max(picture_size(data, frame)) > _LONGEST_SIDE or data[scan] != count:
        return False
    if data[after] != 0 or data[after + 1] != 63 or data[after + 2] != 0:  # all coefficients at once
        return False
    built, blocks, last_name = 0, 0, -1
    for channel in range(count):
        name, sampling = data[frame + 6 + 3 * channel], data[frame + 7 + 3 * channel]
        slot, slots = data[frame + 8 + 3 * channel], data[scan + 2 + 2 * channel]
        rows, columns, dc, ac = sampling & 15, sampling >> 4, slots >> 4, slots & 15
        in_order = last_name < name == data[scan + 1 + 2 * channel]  # which the names R, G and B are not
        if not (in_order and 1 <= rows <= 2 and 1 <= columns <= 2 and max(slot, dc, ac) < SLOTS):
            return False
        if not (places[_QUANTISERS + slot] and places[_DC + dc] and places[_AC + ac]):
            return False
        for table in (_DC + dc, _AC + ac):
            if not (
                built >> table & 1 or build_table(data[places[table] + 1 :], table >= _AC, tables[table])
            ):
                return False
            built |= 1 << table
        at = places[_QUANTISERS + slot]
        for place in range(64):
            steps[channel, place] = _word(data, at + 1 + 2 * place) if data[at] >> 4 else data[at + 1 + place]
        row, blocks, last_name = channels[channel], blocks + rows * columns, name
        row[ROWS], row[COLUMNS] = (rows, columns) if count > 1 else (1, 1)
        row[DC_TABLE], row[AC_TABLE] = _DC + dc, _AC + ac
    return blocks <= _MOST_BLOCKS
