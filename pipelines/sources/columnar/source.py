"""Images inside Parquet and Arrow files, as Hugging Face stores them."""

import logging
import os
import threading
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_length, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.columnar import files, index
from fastaug.pipelines.sources.downloads import cache_folder
from fastaug.pipelines.sources.huggingface import hidden
from fastaug.pipelines.sources.parts import Part
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice, Columns, is_split_name, splits_in

logger = logging.getLogger("fastaug")
_INDEXING = threading.Lock()


def _renew_lock() -> None:
    global _INDEXING
    _INDEXING = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Schema:
    """The columns to read from a file."""

    def __init__(self, part: Part, choice: Choice, name: str) -> None:
        schema = files.schema_of(part)
        columns, features = Columns(schema.names, name, choice), files.features_of(schema)
        holders = files.image_columns(schema)
        self.image = columns.only("image", holders)
        if self.image not in holders:
            raise ValueError(f"the column {self.image} of {part.name} does not hold image files")
        self.split = columns.given("split")
        if self.split is None:
            self.split = next((name for name in schema.names if is_split_name(name)), None)
        declared = [name for name, kind in features.items() if kind.get("_type") == "ClassLabel"]
        self.label = columns.label([*holders, self.split], declared)
        self.classes: list[str] | None = features.get(self.label or "", {}).get("names")


def has_no_label(label: Any) -> bool:
    return label is None or label == -1


class ColumnarSource(Source):
    """Opening reads only the labels. A file is indexed when the first of its images is read.

    With `split`, only the rows to which the split column gives that split count.
    """

    encoded = True

    def __init__(
        self, parts: Sequence[Part], choice: Choice = NO_CHOICE, split: str | None = None, origin: str = ""
    ) -> None:
        super().__init__(parts[0].name + (f" and {len(parts) - 1} more files" if len(parts) > 1 else ""))
        schemas = [Schema(part, choice, origin or part.name) for part in parts]
        first = schemas[0]
        self._parts, self._column = parts, first.image
        self._counts, rows, labels = [], [], []
        for part, schema in zip(parts, schemas, strict=True):
            if vars(schema) != vars(first):
                raise ValueError(f"{part.name} has other columns or classes than {parts[0].name}")
            wanted = [name for name in (first.label, split and first.split) if name]
            count, values = files.read_columns(part, wanted)
            kept = np.arange(count)
            if split and first.split:
                kept = np.flatnonzero(splits_in(first.split, values[first.split], True) == split)
            self._counts.append(count)
            rows.append(kept)
            labels += [values[first.label][row] if first.label else None for row in kept.tolist()]
        self._files = np.repeat(np.arange(len(parts)), [len(each) for each in rows])
        self._rows = np.concatenate(rows)
        self._copies = [index.index_path(part, self._column) for part in parts]
        self._places: dict[int, np.ndarray | None] = {}  # None for a file that the cache has no room for
        self._set_labels(labels, first.classes)

    def _set_labels(self, labels: list[Any], classes: list[str] | None) -> None:
        missing = [place for place, label in enumerate(labels) if has_no_label(label)]
        if len(missing) == len(labels):
            return self.set_unlabelled(len(labels))
        if missing:
            raise hidden(self.describe(missing[0]))
        if len({len(label) if isinstance(label, list | dict) else None for label in labels}) > 1:
            raise ValueError(f"the samples of {self.name} have different numbers of labels")
        self.set_labels(labels)
        self.names = self.names or classes
        if self.label_kind == "classes" and self.names and self.labels.max(initial=0) >= len(self.names):
            raise ValueError(f"{self.name} has the label {self.labels.max()}, but {len(self.names)} classes")

    def __len__(self) -> int:
        return len(self._rows)

    def _places_in(self, file: int) -> np.ndarray | None:
        if file not in self._places:
            with _INDEXING:
                if file not in self._places:
                    self._places[file] = self._indexed(file)
        return self._places.get(file)

    def _indexed(self, file: int) -> np.ndarray | None:
        part = self._parts[file]
        part.local()  # so that a failed download is not taken for a full cache
        try:
            return index.places_in(part, self._column, self._counts[file], self._copies)
        except OSError as error:
            part.check_unchanged()
            if all(places is not None for places in self._places.values()):
                logger.warning(
                    "Reading %s will be slow, because it cannot be unpacked into %s (%s). "
                    "Point FASTAUG_CACHE at a larger disk, or raise %s.",
                    *(self.name, cache_folder(), error, index.LIMIT),
                )
            return None

    def _from_library(self, part: Part, row: int) -> tuple[bytes, int]:
        """The slow way, which reads the row's group up to that row."""
        with open(part.local(), "rb") as raw, naming(part.name):
            if files.is_parquet(part):
                file, group = files.parquet_file(raw), 0
                while row >= (count := file.metadata.row_group(group).num_rows):
                    row, group = row - count, group + 1
                chunks = files.row_group(file, group, self._column)
            else:
                chunks = (batch.column(self._column) for batch in files.arrow_batches(raw)[1])
            cells = (cell for chunk in chunks for cell in chunk)
            return index.stored_value(next(islice(cells, row, None)).as_py())

    def _stored(self, sample: int) -> tuple[bytes, int]:
        file, row = self._files.item(sample), self._rows.item(sample)
        if (places := self._places_in(file)) is None:
            return self._from_library(self._parts[file], row)
        start, length, kind = places[row].tolist()
        check_length(length, lambda: self.describe(sample))
        try:
            path = self._parts[file].local() if kind == index.IN_FILE else self._copies[file]
            with open(path, "rb", buffering=0) as stored:
                return os.pread(stored.fileno(), length, start), kind
        except FileNotFoundError:
            if kind == index.IN_FILE:
                raise
        self._places.pop(file, None)  # another run has taken the copy's room
        return self._stored(sample)

    def read(self, sample: int) -> bytes:
        part = self._parts[self._files[sample]]
        try:
            data, kind = self._stored(sample)
        finally:
            part.check_unchanged()
        if kind != index.NAMED:
            return data
        path = os.path.join(os.path.dirname(part.name), os.fsdecode(data))
        if not os.path.isfile(path):
            raise FileNotFoundError(f"{self.describe(sample)} holds only the path {path}, which is missing")
        check_length(os.path.getsize(path), lambda: path)
        with open(path, "rb") as file:
            return file.read()

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        owners, rows = self._files[indices], self._rows[indices]
        places, paths = np.empty((len(indices), 3), np.int64), np.empty(len(indices), object)
        used = np.unique(owners).tolist()
        for file in used:
            if (table := self._places_in(file)) is None:
                return None
            mine = owners == file
            places[mine], paths[mine] = table[rows[mine]], str(self._copies[file])
            if (in_file := mine & (places[:, 2] == index.IN_FILE)).any():
                paths[in_file] = self._parts[file].local()
        if (places[:, 2] == index.NAMED).any():
            return None
        ends = read_spans(paths.tolist(), places[:, :2], out)
        for file in used:
            self._parts[file].check_unchanged()
        return ends

    def describe(self, sample: int) -> str:
        return f"row {self._rows[sample]} of {self._parts[self._files[sample]].name}"
