"""FFCV's .beton files, read with NumPy alone.

A file is a header, a descriptor for each field, a row for each sample, the payloads that the rows point
to, and a table of the payloads' lengths.
"""

import json
import os
from pathlib import Path
from typing import cast

import numpy as np

from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_size, decode, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids, few

NO_LABEL = -1  # of every sample in a file of unlabelled images
SUFFIXES = (".beton", ".ffcv")
VERSION = 2
HEADER = np.dtype(
    [("version", "<u2"), ("fields", "<u2"), ("page", "<u4"), ("samples", "<u8"), ("table", "<u8")]
)
DESCRIPTOR = np.dtype([("kind", "u1"), ("name", "S16"), ("arguments", "u1", 1024)])
ALLOCATION = np.dtype([("sample", "<u8"), ("pointer", "<u8"), ("length", "<u8")])
FLOAT, INTEGER, IMAGE, BYTES, ARRAY, JSON, TENSOR = range(7)
JPEG, RAW = range(2)
_SPAN = np.dtype([("pointer", "<u8"), ("length", "<u8")])
_COLUMNS = {
    FLOAT: np.dtype("<f8"),
    INTEGER: np.dtype("<i8"),
    IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("pointer", "<u8")]),
    BYTES: _SPAN,
    ARRAY: np.dtype("<u8"),
    JSON: _SPAN,
    TENSOR: np.dtype("<u8"),
}

# Our addition, which FFCV never looks at: the label field's arguments point to JSON about the data set.
# Unknown keys are ignored, so the version changes only if old readers would get the data wrong.
NOTE = np.dtype([("mark", "S8"), ("version", "<u8"), ("pointer", "<u8"), ("length", "<u8")])
NOTE_MARK, NOTE_VERSION = b"fastaug", 1

_IMAGE_NAMES = ("image", "img", "images", "x")
_LABEL_NAMES = ("label", "labels", "target", "targets", "class", "cls", "y")


def row_type(kinds: list[int]) -> np.dtype:
    return np.dtype([("", _COLUMNS[kind]) for kind in kinds], align=True)


def _choose(fields: dict[int, str], usual: tuple[str, ...], what: str) -> int:
    """The only one of these fields, or else the one with the most usual name."""
    if len(fields) == 1:
        return next(iter(fields))
    if not fields:
        raise ValueError(f"it has no {what} field")
    by_name = {name.lower(): place for place, name in fields.items()}
    for name in usual:
        if name in by_name:
            return by_name[name]
    raise ValueError(f"any of {few(list(fields.values()))} could be its {what} field; name one {usual[0]!r}")


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class _RawImages:
    """Stands for an (N, H, W, C) array of raw images of one size, which pages keep from lying evenly."""

    def __init__(self, source: "BetonSource") -> None:
        self._source = source

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        source, rows = self._source, np.ravel(indices)
        images = np.empty(len(rows) * source.lengths[0], np.uint8)
        if source.read_together(rows, images) is None:
            return np.reshape([source.read(row) for row in rows], (*np.shape(indices), *source.sizes[0], -1))
        return images.reshape(*np.shape(indices), *source.sizes[0], 3)[..., : source.channels]


class BetonSource(Source):
    """The image and label fields of one file. Other fields are passed over."""

    beton: Path

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.beton, self._identity = path.absolute(), _identity(path.stat())
        self._file_size = self._identity[0]
        with naming(self.name):
            header = self._read_header()
            descriptors = self._section(DESCRIPTOR, HEADER.itemsize, int(header["fields"]))
            self.fields = [name.decode("ascii") for name in descriptors["name"]]
            kinds = descriptors["kind"].tolist()
            self.image_field, label_field = self._choose_fields(kinds)
            rows = self._section(
                row_type(kinds), HEADER.itemsize + descriptors.nbytes, int(header["samples"])
            )
            self._locate(rows[f"f{self.image_field}"], int(header["table"]))
            if ((labels := rows[f"f{label_field}"]) == NO_LABEL).all():
                self.set_unlabelled(len(labels))
            else:
                self.labels, _ = class_ids(labels, "its samples")
            self._read_note(descriptors["arguments"][label_field])
        self.encoded = bool(self.is_jpeg.all()) and self.channels == 3
        if not self.is_jpeg.any() and (self.sizes == self.sizes[0]).all():
            self.array = cast(np.ndarray, _RawImages(self))

    def check_unchanged(self, file: int | Path) -> None:
        if _identity(os.stat(file)) != self._identity:
            raise ValueError("the file has changed since it was opened")

    def _bytes(self, start: int, length: int) -> bytes:
        if start + length > self._file_size:
            raise ValueError(f"it is truncated: {self._file_size:,} bytes of at least {start + length:,}")
        with open(self.beton, "rb", buffering=0) as file:
            file.seek(start)
            stored = file.read(length)
            self.check_unchanged(file.fileno())  # afterwards, so that a change during the read shows too
        return stored

    def _section(self, dtype: np.dtype, start: int, count: int) -> np.ndarray:
        return np.frombuffer(self._bytes(start, count * dtype.itemsize), dtype, count)

    def _read_header(self) -> np.void:
        header = self._section(HEADER, 0, 1)[0]
        if header["version"] != VERSION or int(header["page"]).bit_count() != 1:
            raise ValueError(f"it is not a .beton file of format version {VERSION}")
        if not header["table"]:
            raise ValueError("its writer did not finish")
        if not header["samples"]:
            raise ValueError("it holds no samples")
        return header

    def _choose_fields(self, kinds: list[int]) -> tuple[int, int]:
        def of_kind(wanted: int) -> dict[int, str]:
            return {place: self.fields[place] for place, kind in enumerate(kinds) if kind == wanted}

        for name, kind in zip(self.fields, kinds, strict=True):
            if kind not in _COLUMNS:
                raise ValueError(f"its field {name!r} has a custom type, whose size the file does not record")
        whole_floats = {place: name for place, name in of_kind(FLOAT).items() if name.lower() in _LABEL_NAMES}
        image = _choose(of_kind(IMAGE), _IMAGE_NAMES, "RGB image")
        return image, _choose(of_kind(INTEGER) | whole_floats, _LABEL_NAMES, "integer label")

    def _locate(self, images: np.ndarray, table_start: int) -> None:
        """Find every image, and check once that all lie within the file: compiled code will trust that."""
        count = -(-max(self._file_size - table_start, 1) // ALLOCATION.itemsize)
        table = self._section(ALLOCATION, table_start, count)
        table = table[table["pointer"].argsort()]
        found = table[table["pointer"].searchsorted(images["pointer"]).clip(max=count - 1)]
        if (found["pointer"] != images["pointer"]).any():
            raise ValueError("it is truncated or damaged: its table does not list every image")
        self.pointers, self.lengths = (
            found[key].clip(max=table_start).astype(np.int64) for key in ("pointer", "length")
        )
        self.sizes = np.stack([images["height"], images["width"]], axis=1).astype(np.int64)
        self.is_jpeg = images["mode"] == JPEG
        pixels = self.sizes.prod(1)
        whole = self.is_jpeg | ((images["mode"] == RAW) & (self.lengths == 3 * pixels))
        damaged = ~whole | (self.pointers + self.lengths > table_start)
        if damaged.any():
            raise ValueError(f"the record of sample {damaged.argmax()} is damaged")
        for extreme in (pixels.argmin(), pixels.argmax()):
            with naming(f"sample {extreme}"):
                check_size(*self.sizes[extreme].tolist())

    def _read_note(self, arguments: np.ndarray) -> None:
        note = arguments[: NOTE.itemsize].view(NOTE)[0]
        if note["mark"] != NOTE_MARK:
            return
        if note["version"] > NOTE_VERSION:
            raise ValueError("a newer fastaug wrote it; upgrade to read it")
        try:
            facts = json.loads(self._bytes(int(note["pointer"]), int(note["length"])))
            self.channels = {1: 1, 3: 3}[facts["channels"]]
            self.names = None if facts["classes"] is None else [str(name) for name in facts["classes"]]
        except (ValueError, KeyError, TypeError):
            raise ValueError("its record of the classes is damaged") from None
        if self.names is not None and len(self.names) <= self.labels.max(initial=0):
            raise ValueError(f"it has the label {self.labels.max()} but only {len(self.names)} class names")

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        ends = read_spans([str(self.beton)], np.array([self.pointers[indices], self.lengths[indices]]).T, out)
        with naming(self.name):
            self.check_unchanged(self.beton)
        return ends

    def read(self, index: int) -> bytes | np.ndarray:
        try:
            stored = self._bytes(int(self.pointers[index]), int(self.lengths[index]))
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {self.describe(index)}: {error}") from error
        if not self.is_jpeg[index]:
            pixels = np.ndarray((*self.sizes[index].tolist(), 3), np.uint8, stored)
        elif self.channels == 3:
            return stored
        else:
            pixels = decode(stored, self.describe(index))
        return pixels[..., : self.channels]
