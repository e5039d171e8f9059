"""A JPEG's Huffman codes: tables for them, and reading a block's coefficients or passing over them."""

import numpy as np
from numpy import int16, int64, ndarray, uint64

from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import TILE
from numba import types

# A table's entry has a byte each for the bits that a code takes with its value, for the coefficients that it
# moves on by, and for the bits of its value. For a run of codes, the third is how far all but the last move.
_END_OF_BLOCK, NO_CODE = 128, 255  # as distances
_UNKNOWN = 1 | NO_CODE << 8
_NO_RUN = 64 << 16
_SHORT, _LONGEST = 11, 16  # bits of a code
_LONG_ENTRIES = 256 << (_LONGEST - _SHORT - 1)
# A table holds the runs within each n bits from 2 ** n on, then the short codes, and then the long ones.
_RUNS, _SHORTS, _LONGS = 1 << _SHORT, 2 << _SHORT, 3 << _SHORT
_FIRST_LONG = 0  # the place of the lowest 16 bits that no short code starts
TABLE_LENGTH = _LONGS + _LONG_ENTRIES + 1
PADDING = 4096  # bytes, which is more than the blocks of one unit can take
_RESTART, _END = 0xD0, 0xD9
_memchr = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
_memcpy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


@kernel
def unstuff(scan: ndarray, out: ndarray, ends: ndarray) -> bool:
    """Copy the codes to `out` without escapes and markers, and note where each restart interval ends there.

    False unless there are as many intervals as `ends`, in order, and then the image ends.
    """
    source, target = int64(scan.ctypes.data), int64(out.ctypes.data)
    at = written = interval = 0
    while at < len(scan):
        found = _memchr(source + at, 0xFF, len(scan) - 1 - at)
        if not found:
            break
        length = found - source - at
        _memcpy(target + written, source + at, length + 1)
        marker = scan[at + length + 1]
        at, written = at + length + 2, written + length + (marker == 0)
        if marker:
            ends[interval] = written
            if interval == len(ends) - 1:
                return marker == _END
            if marker != _RESTART + interval % 8:
                return False
            interval += 1
    return False


@inlined
def _fill(table: ndarray, start: int, count: int, entry: int) -> None:
    for at in range(count):
        table[uint64(start + at)] = entry


@kernel
def _add_runs(table: ndarray, bits: int) -> None:
    """Each run within `bits` bits is a code and then a shorter run, which is known already."""
    at, end = 1 << bits, 2 << bits
    while at < end:
        code = table[_SHORTS + ((at - (1 << bits)) << (_SHORT - bits))]
        taken, distance = code & 255, code >> 8 & 255
        length = taken - (code >> 16)
        if not code or length > bits:
            break
        span, alone = 1 << (bits - length), code & 0xFFFF
        if taken >= bits or distance == _END_OF_BLOCK:
            _fill(table, at, span, alone)
        else:
            rests = 1 << (bits - taken)
            for start in range(at, at + span, rests):
                for rest in range(rests):
                    run = table[uint64(rests + rest)]
                    table[uint64(start + rest)] = alone if run == _NO_RUN else run + alone + (distance << 16)
        at += span
    _fill(table, at, end - at, _NO_RUN)


@kernel
def build_table(stored: ndarray, is_ac: bool, table: ndarray) -> bool:
    """From a count of codes for each length and then at most 256 symbols. False if they form no code."""
    used, at = 0, _LONGEST
    _fill(table, _SHORTS, 1 << _SHORT, 0)
    for length in range(1, _LONGEST + 1):
        span = 1 << (_LONGEST - length)
        if used + stored[length - 1] * span >= 1 << _LONGEST:
            return False
        for symbol in stored[at : at + stored[length - 1]]:
            zeros, size = symbol >> 4, symbol & 15
            if zeros and not is_ac:
                return False
            distance = _END_OF_BLOCK if is_ac and not size and zeros < 15 else zeros + 1
            code = (length + size) | distance << 8 | size << 16
            if length <= _SHORT:
                _fill(table, _SHORTS + (used >> (_LONGEST - _SHORT)), span >> (_LONGEST - _SHORT), code)
            else:
                _fill(table, _LONGS + used - table[_FIRST_LONG], span, code)
            used += span
        at += stored[length - 1]
        if length == _SHORT:
            table[_FIRST_LONG] = used
    longs = used - table[_FIRST_LONG]
    _fill(table, _LONGS + longs, _LONG_ENTRIES + 1 - longs, _UNKNOWN)
    for bits in range(1, _SHORT + 1 if is_ac else 0):
        _add_runs(table, bits)
    return True


@inlined
def _refilled(data: ndarray, reader: tuple) -> tuple:
    """A reader is its next bits from the top down, their count, and the next byte. This fills it to 56."""
    bits, count, at = reader
    word = uint64(0)
    for byte in range(8):
        word |= uint64(data[at + uint64(byte)]) << uint64(56 - 8 * byte)
    return bits | word >> count, count | uint64(56), at + ((uint64(63) - count) >> uint64(3))


@inlined
def reader_at(data: ndarray, byte: int) -> tuple:
    return _refilled(data, (uint64(0), uint64(0), uint64(byte)))


@inlined
def is_past(reader: tuple, byte: int) -> np.bool_:
    return 8 * int64(reader[2]) - int64(reader[1]) > 8 * byte


@inlined
def _after(reader: tuple, code: int64) -> tuple:
    bits, count, at = reader
    length = uint64(code & 63)
    return bits << length, count - length, at


@inlined
def _code(table: ndarray, bits: int) -> int64:
    code = table[uint64(_SHORTS) + (bits >> uint64(64 - _SHORT))]
    if not code:
        long = int64(bits >> uint64(64 - _LONGEST)) - table[_FIRST_LONG]
        code = table[uint64(_LONGS + min(long, _LONG_ENTRIES))]
    return int64(code)


@inlined
def read_value(data: ndarray, reader: tuple, table: ndarray) -> tuple:
    """The reader after one code, how far that moves on, and its value."""
    code = _code(table, reader[0])  # 25 bits are always left, so this need not wait for the refill
    reader = _refilled(data, reader)
    mask = (1 << (code >> 16)) - 1
    value = int64(reader[0] >> uint64(-code & 63)) & mask
    return _after(reader, code), code >> 8 & 255, value - (mask & (2 * value - mask) >> 63)


@inlined
def read_block(data: ndarray, reader: tuple, table: ndarray, place: int, kept: int, out: ndarray) -> tuple:
    """Go from coefficient `place` to the block's end, and write at least the first `kept`, `TILE` apart.

    Returns the reader, and whether every code was known.
    """
    while place < kept:
        reader, distance, value = read_value(data, reader, table)
        place += distance
        out[uint64((min(place, 64) - 1) * TILE)] = int16(value)
    while place < 64:
        code = int64(table[uint64(_RUNS) + (reader[0] >> uint64(64 - _SHORT))])
        if place + (code >> 16) >= 64:  # a full block has no code for its end, so the run may go past it
            code = _code(table, reader[0])
        reader, place = _after(_refilled(data, reader), code), place + int(code >> 8 & 255)
    return reader, place < NO_CODE
