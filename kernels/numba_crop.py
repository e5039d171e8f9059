"""Cropping and mirroring on the CPU, of bytes or floats, without changing the layout.

A plane is flat. Its pixels have three values if the image is interleaved, and otherwise one.
"""

from numpy import ndarray, uint64

from fastaug.kernels.numba_jit import inlined, kernel
from fastaug.kernels.numba_simd import load, mirrored, store
from fastaug.kernels.plan import Border

_RUN = 16  # pixels that move as one vector
_RUN_OF_COLORS = 3 * _RUN


@inlined
def _fold(at: int, length: int, border: int) -> int:
    """The position that `at` reads from, for any border but a constant one."""
    if 0 <= at < length:
        return at
    if border == Border.EDGE.value:
        return 0 if at < 0 else length - 1
    repeat = int(border == Border.SYMMETRIC.value)
    return -at - repeat if at < 0 else 2 * length - 2 + repeat - at


@inlined
def _move(source: ndarray, start: int, out: ndarray, to: int, count: int, values: int, mirror: bool) -> None:
    """Copy `count` pixels of `values` values from pixel `start` on to pixel `to` on."""
    if count < _RUN:
        for x in range(count):
            at = start + (count - 1 - x if mirror else x)
            for value in range(values):
                out[uint64((to + x) * values + value)] = source[uint64(at * values + value)]
        return
    for run in range((count + _RUN - 1) // _RUN):
        x = min(run * _RUN, count - _RUN)  # the last run overlaps the one before
        at = start + (count - _RUN - x if mirror else x)
        if values == 3:
            colors = load(source, 3 * at, _RUN_OF_COLORS)
            store(out, 3 * (to + x), mirrored(colors, 3) if mirror else colors)
        else:
            greys = load(source, at, _RUN)
            store(out, to + x, mirrored(greys, 1) if mirror else greys)


@inlined
def _crop(
    source: ndarray, source_size: tuple, out: ndarray, size: tuple, window: tuple, blank: ndarray, values: int
) -> None:
    top, left, mirror, border = window
    (source_height, source_width), (height, width) = source_size, size
    first = min(max(-left, 0), width)  # the columns from `first` up to `last` lie in the source
    last = max(min(source_width - left, width), first)
    padded, constant = last - first < width, border == Border.CONSTANT.value
    for y in range(height):
        outside = not 0 <= top + y < source_height
        if constant and (outside or padded):
            _move(blank, 0, out, y * width, width, values, False)
            if outside:
                continue
        row = _fold(top + y, source_height, border) * source_width
        to = y * width + (width - last if mirror else first)
        _move(source, row + left + first, out, to, last - first, values, mirror)
        for padding in range(0 if constant else width - (last - first)):
            x = padding if padding < first else padding + last - first
            to = y * width + (width - 1 - x if mirror else x)
            _move(source, row + _fold(left + x, source_width, border), out, to, 1, values, False)


@kernel
def crop(
    source: ndarray, source_size: tuple, out: ndarray, size: tuple, window: tuple, blank: ndarray
) -> None:
    """`window` is (top, left, mirror, border), and `blank` is one row of `out` in the fill's colour."""
    if len(blank) == size[1]:
        _crop(source, source_size, out, size, window, blank, 1)
    else:
        _crop(source, source_size, out, size, window, blank, 3)
