"""Results in host memory. Large ones reuse their pages, as new ones cost more than most passes."""

import math
import weakref

import numpy as np

_CACHE_LINE = 64
_REUSED = range(1 << 20, 1 << 30)  # bytes
_MOST_SPARES = 3
_spares: dict[int, np.ndarray] = {}  # by size. Each use is one dictionary operation, so threads need no lock


def _keep(block: np.ndarray) -> None:
    if len(_spares) >= _MOST_SPARES:
        _spares.clear()
    _spares[len(block)] = block


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """np.empty. A large block is handed out again only once every array and tensor on it is gone."""
    size = math.prod(shape) * dtype.itemsize
    if size not in _REUSED:
        return np.empty(shape, dtype)
    block = _spares.pop(size, None)
    if block is None:
        block = np.empty(size + _CACHE_LINE, np.uint8)  # NumPy asks for huge pages, and torch does not
        block = block[-block.ctypes.data % _CACHE_LINE :][:size]
    # Through a memoryview, or NumPy would base the views of `lent` on the block and let `lent` go.
    lent = np.frombuffer(block.data, dtype)
    weakref.finalize(lent, _keep, block).atexit = False
    return lent.reshape(shape)
