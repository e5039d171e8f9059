"""Cropping, mirroring and holes on the CPU, in bytes or floats, without changing the layout.

A plane is flat. Its pixels have three values if the image is interleaved, and otherwise one.
"""

from numpy import ndarray, uint64

from fastaug.kernels.numba.runtime.jit import inlined, kernel
from fastaug.kernels.numba.runtime.simd import load, mirrored, prefetch, store
from fastaug.kernels.plan import Border

# Values move in vectors of the longest length that fits. The last of a row overlaps the one before.
_LONG, _SHORT = 64, 16
_SHORT_COLORS = 3 * _SHORT
_AHEAD = 4096  # values; the processor does not foresee reads that go back and forth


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
def _copy(source: ndarray, start: int, out: ndarray, to: int, count: int) -> None:
    if count >= _LONG:
        for run in range((count + _LONG - 1) // _LONG):
            at = min(run * _LONG, count - _LONG)
            store(out, to + at, load(source, start + at, _LONG))
    elif count >= _SHORT:
        for run in range((count + _SHORT - 1) // _SHORT):
            at = min(run * _SHORT, count - _SHORT)
            store(out, to + at, load(source, start + at, _SHORT))
    else:
        for at in range(count):
            store(out, to + at, load(source, start + at, 1))


@inlined
def _mirror(source: ndarray, start: int, out: ndarray, to: int, count: int, values: int) -> None:
    """Copy `count` pixels of `values` values, from pixel `start` on to pixel `to` on, in reverse order."""
    last = start + count
    if values == 1 and count >= _LONG:
        for run in range((count + _LONG - 1) // _LONG):
            x = min(run * _LONG, count - _LONG)
            prefetch(source, start + x + _AHEAD)
            prefetch(out, to + x + _AHEAD)
            store(out, to + x, mirrored(load(source, last - x - _LONG, _LONG), 1))
    elif count >= _SHORT:
        for run in range((count + _SHORT - 1) // _SHORT):
            x = min(run * _SHORT, count - _SHORT)
            if values == 3:
                prefetch(source, 3 * (start + x) + _AHEAD)
                prefetch(out, 3 * (to + x) + _AHEAD)
                store(out, 3 * (to + x), mirrored(load(source, 3 * (last - x - _SHORT), _SHORT_COLORS), 3))
            else:
                store(out, to + x, mirrored(load(source, last - x - _SHORT, _SHORT), 1))
    else:
        for x in range(count):
            for value in range(values):
                out[uint64((to + x) * values + value)] = source[uint64((last - 1 - x) * values + value)]


@inlined
def _crop(
    source: ndarray, source_size: tuple, out: ndarray, size: tuple, window: tuple, blank: ndarray, values: int
) -> None:
    top, left, mirror, flip, border = window
    (source_height, source_width), (height, width) = source_size, size
    first = min(max(-left, 0), width)  # the columns from `first` up to `last` lie in the source
    last = max(min(source_width - left, width), first)
    padded, constant = last - first < width, border == Border.CONSTANT.value
    if not (mirror or flip or padded) and 0 <= top <= source_height - height:
        for y in range(height):
            _copy(source, ((top + y) * source_width + left) * values, out, y * width * values, width * values)
        return
    for y in range(height):
        from_y = top + (height - 1 - y if flip else y)
        outside = not 0 <= from_y < source_height
        if constant and (outside or padded):
            _copy(blank, 0, out, y * width * values, width * values)
            if outside:
                continue
        row = _fold(from_y, source_height, border) * source_width
        start, to = row + left + first, y * width + (width - last if mirror else first)
        if mirror:
            _mirror(source, start, out, to, last - first, values)
        else:
            _copy(source, start * values, out, to * values, (last - first) * values)
        for padding in range(0 if constant else width - (last - first)):
            x = padding if padding < first else padding + last - first
            to = y * width + (width - 1 - x if mirror else x)
            _copy(source, (row + _fold(left + x, source_width, border)) * values, out, to * values, values)


@kernel
def crop(
    image: ndarray, source_size: tuple, out: ndarray, size: tuple, window: tuple, blank: ndarray
) -> None:
    """`window` is (top, left, mirror, flip, border). `blank` is a row of the fill for each plane of `out`."""
    for plane in range(len(blank)):
        source, target = image[plane * len(image) // len(blank) :], out[plane * len(out) // len(blank) :]
        if blank.shape[1] == size[1]:
            _crop(source, source_size, target, size, window, blank[plane], 1)
        else:
            _crop(source, source_size, target, size, window, blank[plane], 3)


@kernel
def punch(image: ndarray, size: tuple, box: ndarray, blank: ndarray) -> None:
    """Fill (top, left, bottom, right), which may lie outside, from a row of the fill for each plane."""
    height, width = size
    left, right, values = max(box[1], 0), min(box[3], width), blank.shape[1] // width
    for plane in range(len(blank)):
        for y in range(max(box[0], 0), min(box[2], height)):
            at = (plane * height + y) * width + left
            _copy(blank[plane], 0, image, at * values, (right - left) * values)
