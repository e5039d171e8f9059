"""Arrays that stay in a file, which may be rewritten or cut while they are in use."""

import math
import os
import weakref
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fastaug.pipelines.decode.bulk_read import read_spans


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Rows(ABC):
    """Stands for an array. Indexing gives a copy of the rows that the file held at first, or an error."""

    def __init__(self, path: str | Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._path = os.path.abspath(path)
        self._identity = _identity(os.stat(path))

    def _changed(self) -> ValueError:
        return ValueError(f"cannot read {self._path}: the file has changed since it was opened")

    @abstractmethod
    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray: ...


class FileRows(Rows):
    """Read and not mapped, since touching a mapped page that has been cut off kills the process."""

    def __init__(self, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(path, shape, dtype)
        self._start, self._row_bytes = start, math.prod(shape[1:]) * dtype.itemsize
        if start + shape[0] * self._row_bytes > os.path.getsize(path):
            raise EOFError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_descriptor"}

    @cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    @cached_property
    def _spans(self) -> np.ndarray:
        starts = self._start + np.arange(self.shape[0]) * self._row_bytes
        return np.stack([starts, np.full_like(starts, self._row_bytes)], axis=1)

    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray:
        """The file is checked after the read, so that a change made during the read shows too."""
        if isinstance(indices, np.ndarray):
            rows = np.empty((*indices.shape, *self.shape[1:]), self.dtype)
            spans = self._spans.take(indices.ravel(), axis=0)
            is_whole = read_spans([self._path], spans, rows.reshape(-1).view(np.uint8)) is not None
            if is_whole and _identity(os.stat(self._path)) == self._identity:
                return rows
        else:
            data = os.pread(self._descriptor, self._row_bytes, self._spans.item(indices, 0))
            if len(data) == self._row_bytes and _identity(os.fstat(self._descriptor)) == self._identity:
                return np.ndarray(self.shape[1:], self.dtype, data)
        raise self._changed()


class _MappedRows(Rows):
    """An array that the user has mapped read-only."""

    def __init__(self, array: np.memmap, path: str) -> None:
        super().__init__(path, array.shape, array.dtype)
        self._array = np.asarray(array)

    def _check(self) -> None:
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            return
        # A file that was deleted or replaced lives on under the mapping.
        if now.st_ino == self._identity[0] and _identity(now) != self._identity:
            raise self._changed()

    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray:
        self._check()
        rows = self._array[np.asarray(indices)[None]][0]  # an array of indices makes it a copy
        self._check()
        return rows


def watched(array: Any) -> Any:
    """`Rows` in place of an array that is mapped read-only from a file. Anything else comes back as it is."""
    if (
        isinstance(array, np.memmap)
        and array.mode == "r"
        and array.filename
        and os.path.exists(array.filename)
    ):
        return _MappedRows(array, array.filename)
    return array
