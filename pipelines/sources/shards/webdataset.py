"""Uncompressed WebDataset shards: tar files in which KEY.jpg goes with KEY.cls, or with KEY.json."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_length, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.shards.index import Index, unpacked_names
from fastaug.pipelines.sources.shards.stored import Version, indexes_of

_names = lru_cache(maxsize=8)(unpacked_names)


def _class_ids(indexes: Sequence[Index], name: str) -> tuple[np.ndarray, list[str] | None]:
    """Only the distinct labels are ever Python objects."""
    places: dict[int | str, int] = {}
    parts = []
    for index in indexes:
        own = [places.setdefault(label, len(places)) for label in json.loads(index.labels)]
        parts.append(np.array(own, np.int32)[index.label_of])
    ids, names = class_ids(list(places), name)
    return ids[np.concatenate(parts)], names


class ShardSource(Source):
    """Indexes the shards once, so that a shuffle can be a full permutation."""

    encoded = True

    def __init__(self, paths: Sequence[Path], origins: Sequence[str] = ()) -> None:
        """`origins` are what to call the shards, where those paths are only copies."""
        more = f" and {len(paths) - 1} more shards" if len(paths) > 1 else ""
        super().__init__(f"{(origins or paths)[0]}{more}")
        self._paths = [str(path.absolute()) for path in paths]
        self._origins = origins or self._paths
        self._versions = [Version.of(path) for path in self._paths]
        indexes = indexes_of(self._paths, self._versions)
        self._ends = np.cumsum([len(index.spans) for index in indexes])
        self._spans = np.concatenate([index.spans for index in indexes])
        self._members = [index.names for index in indexes]
        self.labels, self.names = _class_ids(indexes, self.name)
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
        """Call it after reading, so that a change during the read shows too. A chmod is no change."""
        for shard in shards:
            try:
                is_same = Version.of(self._paths[shard])[:2] == self._versions[shard][:2]
            except FileNotFoundError:
                is_same = False
            if not is_same:
                raise ValueError(
                    f"cannot read {self._paths[shard]}: the file has changed since it was opened"
                )

    def _shard_of(self, index: int) -> int:
        return int(self._ends.searchsorted(range(len(self))[index], "right"))

    def read(self, index: int) -> bytes:
        shard, (start, length) = self._shard_of(index), self._spans[index].tolist()
        check_length(length, lambda: self.describe(index))
        with naming(self._paths[shard]), open(self._paths[shard], "rb", buffering=0) as file:
            stored = os.pread(file.fileno(), length, start)
        self._check_unchanged([shard])
        return stored

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        shards = self._ends.searchsorted(indices, "right").tolist()
        ends = read_spans([self._paths[shard] for shard in shards], self._spans[indices], out)
        self._check_unchanged(set(shards))
        return ends

    def describe(self, index: int) -> str:
        shard = self._shard_of(index)
        from_end = index % len(self) - self._ends[shard]
        return f"{_names(self._members[shard])[from_end]} in {self._origins[shard]}"
