"""Reading .beton samples with FFCV's JPEG decoder and our resize, compiled once and kept on disk."""

import ctypes

import llvmlite.binding
import numpy as np
from ffcv.libffcv import ctypes_imdecode
from numba import types
from numpy import ndarray

from fastaug.kernels.numba.resize import axis_taps, resample
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, flat_buffer
from fastaug.kernels.numba.runtime.simd import prefetch

POINTER, LENGTH, HEIGHT, WIDTH, IS_JPEG = range(5)  # the columns of a record
_CACHE_LINE, _PREFETCHED = 64, 4096  # bytes

# Called by name: code that holds a function's address cannot be cached.
llvmlite.binding.add_symbol("ffcv_imdecode", ctypes.cast(ctypes_imdecode, ctypes.c_void_p).value)
_imdecode = types.ExternalFunction(
    "ffcv_imdecode", types.int32(*[types.uintp] * 2, *[types.uint32] * 2, types.uintp, *[types.uint32] * 8)
)
_memcpy = types.ExternalFunction("memcpy", types.uintp(*[types.uintp] * 3))


@allocating_kernel
def _unpack(file: ndarray, record: ndarray, out: ndarray) -> bool:
    """Whether the sample's pixels could be written to `out`, which has their shape."""
    source, length, height, width = file[record[POINTER] :], record[LENGTH], record[HEIGHT], record[WIDTH]
    if not record[IS_JPEG]:
        _memcpy(out.ctypes.data, source.ctypes.data, length)
        return True
    # The last arguments ask for no crop, a scale of 1 / 1 and no flip.
    return not _imdecode(
        source.ctypes.data, length, height, width, out.ctypes.data, height, width, 0, 0, 1, 1, 0, 0
    )


@entry
def read_whole(file: ndarray, records: ndarray, out: ndarray, done: ndarray, start: int, stop: int) -> None:
    for n in range(start, stop):
        following = records[min(n + 1, stop - 1)]  # in a shuffled order it is seldom in the cache
        for at in range(0, min(following[LENGTH], _PREFETCHED), _CACHE_LINE):
            prefetch(file, following[POINTER] + at)
        done[n] = _unpack(file, records[n], out[n])


@entry
def read_framed(
    file: ndarray,
    records: ndarray,
    window: ndarray,
    box: ndarray,
    out: ndarray,
    done: ndarray,
    start: int,
    stop: int,
) -> None:
    part = records[start:stop]
    scratch = flat_buffer((part[:, HEIGHT] * part[:, WIDTH] * part[:, IS_JPEG]).max() * 3, np.uint8)
    for n in range(start, stop):
        record = records[n]
        # A raw sample is resized where it lies in the file.
        memory = scratch if record[IS_JPEG] else file[record[POINTER] :]
        image = memory[: record[HEIGHT] * record[WIDTH] * 3].reshape((record[HEIGHT], record[WIDTH], 3))
        done[n] = not record[IS_JPEG] or _unpack(file, record, image)
        if done[n]:
            down = axis_taps(window[n, 0], window[n, 2], box[n, 0], box[n, 2], out.shape[1])
            across = axis_taps(window[n, 1], window[n, 3], box[n, 1], box[n, 3], out.shape[2])
            resample(image, down, across, out[n], 0, 0)
