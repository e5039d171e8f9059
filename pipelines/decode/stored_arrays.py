"""Arrays that stay in a file, which may be rewritten or cut while they are in use."""

import math
import os
from abc import ABC, abstractmethod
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
        self._status = os.stat(path)

    def _changed(self) -> ValueError:
        return ValueError(f"cannot read {self._path}: the file has changed since it was opened")

    @abstractmethod
    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray: ...


class FileRows(Rows):
    """Read and not mapped, since touching a mapped page that has been cut off kills the process."""

    def __init__(self, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(path, shape, dtype)
        self._start, self._row_bytes = start, math.prod(shape[1:]) * dtype.itemsize
        if start + shape[0] * self._row_bytes > self._status.st_size:
            raise EOFError

    def __getitem__(self, indices: int | np.ndarray) -> np.ndarray:
        rows = np.ravel(indices)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            raise IndexError(f"{self._path} has only {self.shape[0]} rows")
        spans = np.empty((len(rows), 2), np.int64)
        spans[:, 0], spans[:, 1] = self._start + rows * self._row_bytes, self._row_bytes
        data = np.empty(len(rows) * self._row_bytes, np.uint8)
        # The check comes second, so that it also sees a change made during the read.
        if read_spans([self._path], spans, data) is None or _identity(os.stat(self._path)) != _identity(
            self._status
        ):
            raise self._changed()
        return data.view(self.dtype).reshape(*np.shape(indices), *self.shape[1:])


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
        if now.st_ino == self._status.st_ino and _identity(now) != _identity(self._status):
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
