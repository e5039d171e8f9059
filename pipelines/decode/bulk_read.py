"""Reading many small files, or pieces of files, in one call.

In Python every system call hands over the GIL, which makes two threads slower at this than one.
"""

import os
from collections.abc import Iterable

import numpy as np
from numba import types
from numpy import ndarray
from numpy.typing import ArrayLike

from fastaug.kernels.numba.runtime.jit import entry

WHOLE_FILE = -1  # as a length
_FLAGS, _END = os.O_RDONLY | os.O_CLOEXEC, os.SEEK_END
_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_lseek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_strlen = types.ExternalFunction("strlen", types.intp(types.uintp))


@entry
def _read(paths: ndarray, spans: ndarray, out: ndarray, ends: ndarray) -> bool:
    """Each path ends in a NUL. The last one serves all the spans that remain."""
    file, path_at, end, whole = -1, 0, 0, True
    for n in range(len(spans)):
        if path_at < len(paths):
            if file >= 0:
                _close(file)
            file = _open(paths[path_at:].ctypes.data, _FLAGS)
            path_at += _strlen(paths[path_at:].ctypes.data) + 1
        start, length = spans[n, 0], spans[n, 1]
        if length == WHOLE_FILE:
            length = _lseek(file, 0, _END)
        whole = 0 <= length <= len(out) - end and _pread(file, out[end:].ctypes.data, length, start) == length
        if not whole:
            break
        ends[n] = end = end + length
    if file >= 0:
        _close(file)
    return whole


def read_spans(paths: Iterable[str], spans: ArrayLike, out: ndarray) -> ndarray | None:
    """Read each (start, length) from its file, or all from the only one, into the bytes `out`, back to back.

    Returns where each ends there, or None if one cannot be read or has no room.
    """
    spans = np.ascontiguousarray(spans, np.int64)
    names, ends = os.fsencode("\0".join(paths) + "\0"), np.empty(len(spans), np.int64)
    return ends if _read(np.frombuffer(names, np.uint8), spans, out, ends) else None
