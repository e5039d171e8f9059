"""Reading .beton samples with FFCV's JPEG decoder and our resize, compiled once and kept on disk."""

import ctypes

import llvmlite.binding
import numpy as np
from ffcv.libffcv import ctypes_imdecode
from numba import types
from numpy import ndarray

from fastaug.kernels.numba.resize import frame_image
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, flat_buffer, inlined, kernel
from fastaug.kernels.numba.runtime.simd import prefetch

POINTER, LENGTH, HEIGHT, WIDTH, IS_JPEG = range(5)  # the columns of a record
_CACHE_LINE, _PREFETCHED = 64, 4096  # bytes

# Called by name: code that holds a function's address cannot be cached.
llvmlite.binding.add_symbol("ffcv_imdecode", ctypes.cast(ctypes_imdecode, ctypes.c_void_p).value)
_imdecode = types.ExternalFunction(
    "ffcv_imdecode", types.int32(*[types.uintp] * 2, *[types.uint32] * 2, types.uintp, *[types.uint32] * 8)
)
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_memcpy = types.ExternalFunction("memcpy", types.uintp(*[types.uintp] * 3))


@inlined
def _copy(file: tuple, start: int, length: int, out: ndarray) -> bool:
    descriptor, mapped = file
    if not len(mapped):
        return _pread(descriptor, out.ctypes.data, length, start) == length
    _memcpy(out.ctypes.data, mapped[start:].ctypes.data, length)
    return True


@kernel
def _unpack(file: tuple, record: ndarray, top: int, rows: int, stored: ndarray, out: ndarray) -> bool:
    """Whether at least these rows of the sample could be written to `out`, which has its shape.

    `file` is a descriptor, and the file's map if that is safe to touch, or else no bytes. `stored` is room
    for a JPEG's bytes.
    """
    start, length, height, width = record[POINTER], record[LENGTH], record[HEIGHT], record[WIDTH]
    if not record[IS_JPEG]:
        return _copy(file, start + top * width * 3, rows * width * 3, out[top:])
    if not _copy(file, start, length, stored):
        return False
    # The last arguments ask for no crop, a scale of 1 / 1 and no flip.
    return not _imdecode(
        stored.ctypes.data, length, height, width, out.ctypes.data, height, width, 0, 0, 1, 1, 0, 0
    )


@allocating_kernel
def _longest_jpeg(records: ndarray) -> int:
    return (records[:, LENGTH] * records[:, IS_JPEG]).max()


@entry
def read_whole(file: tuple, records: ndarray, out: ndarray, done: ndarray, start: int, stop: int) -> None:
    stored = flat_buffer(_longest_jpeg(records[start:stop]), np.uint8)
    for n in range(start, stop):
        following = records[min(n + 1, stop - 1)]  # in a shuffled order it is seldom in the cache
        for at in range(0, min(following[LENGTH], _PREFETCHED, len(file[1])), _CACHE_LINE):
            prefetch(file[1], following[POINTER] + at)
        done[n] = _unpack(file, records[n], 0, records[n, HEIGHT], stored, out[n])


@entry
def read_framed(
    file: tuple,
    records: ndarray,
    window: ndarray,
    box: ndarray,
    filters: ndarray,
    out: ndarray,
    done: ndarray,
    start: int,
    stop: int,
) -> None:
    part = records[start:stop]
    stored = flat_buffer(_longest_jpeg(part), np.uint8)
    copied = part[:, IS_JPEG] | (len(file[1]) == 0)  # a raw sample is resized where it lies in the map
    scratch = flat_buffer((part[:, HEIGHT] * part[:, WIDTH] * copied).max() * 3, np.uint8)
    for n in range(start, stop):
        record = records[n]
        in_place = not copied[n - start]
        memory = file[1][record[POINTER] :] if in_place else scratch
        image = memory[: record[HEIGHT] * record[WIDTH] * 3].reshape((record[HEIGHT], record[WIDTH], 3))
        done[n] = in_place or _unpack(file, record, window[n, 0], window[n, 2], stored, image)
        if done[n]:
            frame_image(image, window[n], box[n], filters[n], True, out[n])
