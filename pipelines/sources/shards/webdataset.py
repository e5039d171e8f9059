"""Uncompressed WebDataset shards: tar files in which KEY.jpg goes with KEY.cls, or with KEY.json."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fastaug.common.progress import tracked
from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_length, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.shards.index import read_index


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


class ShardSource(Source):
    """Indexes the shards once, so that a shuffle can be a full permutation."""

    encoded = True

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(str(paths[0]) + (f" and {len(paths) - 1} more shards" if len(paths) > 1 else ""))
        self._paths = [str(path.absolute()) for path in paths]
        self._versions = [_version(path) for path in self._paths]
        versions = zip(tracked(self._paths, "Indexing shards"), self._versions, strict=True)
        indexes = [read_index(path, version) for path, version in versions]
        self._shards = np.repeat(np.arange(len(paths)), [len(index.spans) for index in indexes])
        self._spans = np.concatenate([index.spans for index in indexes])
        self._members = np.concatenate([index.names for index in indexes])
        labels = [label for index in indexes for label in index.labels]
        self.labels, self.names = class_ids(labels, self.name)
        unused = sum((index.unused for index in indexes), Counter[str]())
        for field in sorted({field for index in indexes for field in index.used if "." in field}):
            if field in unused:  # so KEY.coarse.cls would stand in for a KEY.cls that is missing
                raise ValueError(
                    f"in {self.name}, some samples have only KEY.{field} where others have another such field"
                )
        passed_over(self).files.update(
            {f".{field}" if field else "": count for field, count in unused.items()}
        )

    def _check_unchanged(self, shards: Iterable[int]) -> None:
        """Call it after reading, so that a change during the read shows too."""
        for shard in shards:
            try:
                is_same = _version(self._paths[shard]) == self._versions[shard]
            except FileNotFoundError:
                is_same = False
            if not is_same:
                raise ValueError(
                    f"cannot read {self._paths[shard]}: the file has changed since it was opened"
                )

    def read(self, index: int) -> bytes:
        shard, (start, length) = self._shards[index], self._spans[index].tolist()
        check_length(length, lambda: self.describe(index))
        with naming(self._paths[shard]), open(self._paths[shard], "rb", buffering=0) as file:
            stored = os.pread(file.fileno(), length, start)
        self._check_unchanged([shard])
        return stored

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        shards = self._shards[indices].tolist()
        ends = read_spans([self._paths[shard] for shard in shards], self._spans[indices], out)
        self._check_unchanged(set(shards))
        return ends

    def describe(self, index: int) -> str:
        return f"{self._members[index].decode()} in {self._paths[self._shards[index]]}"
