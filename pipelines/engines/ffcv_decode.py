"""Reading .beton samples with FFCV's JPEG decoder and our resize, compiled once and kept on disk."""

import ctypes

import llvmlite.binding
import numpy as np
from ffcv.libffcv import ctypes_imdecode
from numba import types
from numpy import ndarray

from fastaug.kernels.numba.resize import axis_taps, resample
from fastaug.kernels.numba.runtime.jit import allocating_kernel, entry, flat_buffer

POINTER, LENGTH, HEIGHT, WIDTH, IS_JPEG = range(5)  # the columns of a record

# Called by name: code that holds a function's address cannot be cached.
llvmlite.binding.add_symbol("ffcv_imdecode", ctypes.cast(ctypes_imdecode, ctypes.c_void_p).value)
_imdecode = types.ExternalFunction(
    "ffcv_imdecode", types.int32(*[types.uintp] * 2, *[types.uint32] * 2, types.uintp, *[types.uint32] * 8)
)
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


@allocating_kernel
def _unpack(file: int, record: ndarray, top: int, rows: int, stored: ndarray, out: ndarray) -> bool:
    """Whether at least these rows of the sample could be written to `out`, which has its shape.

    `stored` is room for a JPEG's bytes.
    """
    start, length, height, width = record[POINTER], record[LENGTH], record[HEIGHT], record[WIDTH]
    if not record[IS_JPEG]:
        length = rows * width * 3
        return _pread(file, out[top:].ctypes.data, length, start + top * width * 3) == length
    if _pread(file, stored.ctypes.data, length, start) != length:
        return False
    # The last arguments ask for no crop, a scale of 1 / 1 and no flip.
    return not _imdecode(
        stored.ctypes.data, length, height, width, out.ctypes.data, height, width, 0, 0, 1, 1, 0, 0
    )


@allocating_kernel
def _longest_jpeg(records: ndarray) -> int:
    return (records[:, LENGTH] * records[:, IS_JPEG]).max()


@entry
def read_whole(file: int, records: ndarray, out: ndarray, done: ndarray, start: int, stop: int) -> None:
    stored = flat_buffer(_longest_jpeg(records[start:stop]), np.uint8)
    for n in range(start, stop):
        done[n] = _unpack(file, records[n], 0, records[n, HEIGHT], stored, out[n])


@entry
def read_framed(
    file: int,
    records: ndarray,
    window: ndarray,
    box: ndarray,
    out: ndarray,
    done: ndarray,
    start: int,
    stop: int,
) -> None:
    part = records[start:stop]
    stored = flat_buffer(_longest_jpeg(part), np.uint8)
    scratch = flat_buffer((part[:, HEIGHT] * part[:, WIDTH]).max() * 3, np.uint8)
    for n in range(start, stop):
        record = records[n]
        image = scratch[: record[HEIGHT] * record[WIDTH] * 3].reshape((record[HEIGHT], record[WIDTH], 3))
        done[n] = _unpack(file, record, window[n, 0], window[n, 2], stored, image)
        if done[n]:
            down = axis_taps(window[n, 0], window[n, 2], box[n, 0], box[n, 2], out.shape[1])
            across = axis_taps(window[n, 1], window[n, 3], box[n, 1], box[n, 3], out.shape[2])
            resample(image, down, across, out[n], 0, 0)
