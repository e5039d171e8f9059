"""Where each image of a Parquet or Arrow file is, so that reading one costs what it does in a folder.

A library reads whole row groups, of which a shuffled epoch wants one row. So the file is gone through once.
An image whose bytes lie in it as they are is read from there ever after. A compressed one is copied into the
cache folder, behind the table of places.
"""

import hashlib
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fastaug.common.files import replacing
from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.columnar import files
from fastaug.pipelines.sources.downloads import cache_folder
from fastaug.pipelines.sources.parts import Part

IN_FILE, COPIED, NAMED = range(3)  # the last has the path of an image file in the copy
LIMIT = "FASTAUG_UNPACKED_GB"
_FORMAT = 1
_NOTICEABLE_BYTES = 10**8
_PLACE_BYTES = 3 * 8  # a start, a length and one of the three kinds
_PAGE_HEADER = 1 << 14  # more than can lie between two values of an uncompressed column
_Value = tuple[int, int, bytes, int]  # its start in the file, its length, what to copy, and its kind


class NoRoom(OSError):
    pass


def stored_value(value: Any) -> tuple[bytes, int]:
    """A cell as the bytes of an image or of its path. An empty cell gives none, and so is unreadable."""
    if not isinstance(value, dict):
        return value or b"", COPIED
    if value["bytes"] is None and value.get("path"):
        return os.fsencode(value["path"]), NAMED
    return value["bytes"] or b"", COPIED


def _chunk(metadata: Any, group: int, column: str) -> Any:
    chunks = map(metadata.row_group(group).column, range(metadata.num_columns))
    return next(chunk for chunk in chunks if chunk.path_in_schema in (column, f"{column}.bytes"))


def _parquet_values(path: str, column: str) -> Iterator[_Value]:
    with open(path, "rb", buffering=0) as raw, files.parquet_file(path) as file:
        for group in range(file.num_row_groups):
            chunk = _chunk(file.metadata, group, column)
            at = chunk.dictionary_page_offset or chunk.data_page_offset
            for cells in files.row_group(file, group, column):
                for data, kind in map(stored_value, cells.to_pylist()):
                    found = -1
                    if kind == COPIED and chunk.compression == "UNCOMPRESSED":
                        found = os.pread(raw.fileno(), len(data) + _PAGE_HEADER, at).find(data)
                    if found < 0:
                        yield 0, len(data), data, kind
                    else:
                        yield at + found, len(data), b"", IN_FILE
                        at += found + len(data)


def _arrow_values(path: str, column: str) -> Iterator[_Value]:
    import pyarrow

    with pyarrow.memory_map(path) as mapped:
        whole = mapped.read_buffer()  # views of the mapping have addresses in it, and are not read
        mapped.seek(0)
        for batch in files.arrow_batches(mapped)[1]:
            cells = batch.column(column)
            images = cells.field("bytes") if pyarrow.types.is_struct(cells.type) else cells
            images = images.cast(pyarrow.large_binary())
            _, offsets, values = images.buffers()
            first = values.address - whole.address if values else -1
            bounds = np.frombuffer(offsets, np.int64)[images.offset :][: len(images) + 1].tolist()
            for row, (start, end) in enumerate(pairwise(bounds)):
                if 0 <= first < whole.size and end > start:
                    yield first + start, end - start, b"", IN_FILE
                else:
                    data, kind = stored_value(cells[row].as_py())
                    yield 0, len(data), data, kind


def index_path(part: Part, column: str) -> Path:
    key = hashlib.sha256(repr((_FORMAT, part.name, part.version, column)).encode(errors="replace"))
    return cache_folder().absolute() / "unpacked" / f"{key.hexdigest()[:32]}.images"


def _limit(folder: Path, used: int) -> float:
    if given := os.environ.get(LIMIT):
        try:
            return float(given) * 1e9
        except ValueError:
            raise ValueError(f"{LIMIT} must be a number of gigabytes, not {given!r}") from None
    disk = os.statvfs(folder)
    return (used + disk.f_bavail * disk.f_frsize) / 2


def _make_room(folder: Path, needed: int, in_use: Collection[Path]) -> None:
    """Delete the copies that were opened longest ago, but none of the data set that is being read."""
    found = {path: path.stat() for path in folder.glob("*.images")}
    used = sum(status.st_size for status in found.values())
    limit = _limit(folder, used)
    if needed + sum(found[path].st_size for path in in_use if path in found) > limit:
        raise NoRoom(f"the limit of {limit / 1e9:.3g} GB is reached")
    for path in sorted(set(found).difference(in_use), key=lambda path: found[path].st_mtime_ns):
        if used + needed > limit:
            path.unlink()
            used -= found[path].st_size


def _bytes_to_copy(part: Part, column: str) -> int:
    if not files.is_parquet(part):
        return 0
    with naming(part.name), files.parquet_file(part.local()) as file:
        chunks = [_chunk(file.metadata, group, column) for group in range(file.num_row_groups)]
        return sum(each.total_uncompressed_size for each in chunks if each.compression != "UNCOMPRESSED")


def _values(part: Part, column: str) -> Iterator[_Value]:
    path = part.local()
    try:
        with naming(part.name):
            yield from (_parquet_values if files.is_parquet(part) else _arrow_values)(path, column)
    finally:
        part.check_unchanged()


def _write(part: Part, column: str, rows: int, path: Path) -> None:
    places = np.zeros((rows, 3), np.int64)
    with replacing(path) as draft, open(draft, "wb") as file:
        end = file.seek(places.nbytes)
        for row, (start, length, data, kind) in enumerate(_values(part, column)):
            places[row] = start if kind == IN_FILE else end, length, kind
            end += file.write(data)
        file.seek(0)
        file.write(places.tobytes())


def _load(path: Path, rows: int) -> np.ndarray | None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if len(table := file.read(rows * _PLACE_BYTES)) == rows * _PLACE_BYTES:
            places = np.frombuffer(table, np.int64).reshape(rows, 3)
            if len(table) + places[places[:, 2] != IN_FILE, 1].sum() == os.fstat(file.fileno()).st_size:
                with suppress(PermissionError):
                    os.utime(path)
                return places
    return None


def places_in(part: Part, column: str, rows: int, in_use: Collection[Path]) -> np.ndarray:
    """(rows, 3) starts, lengths and kinds. One process of a node writes them while the others wait."""
    from filelock import FileLock

    path = index_path(part, column)
    if (places := _load(path, rows)) is not None:
        return places
    path.parent.mkdir(parents=True, exist_ok=True)
    needed = rows * _PLACE_BYTES + _bytes_to_copy(part, column)
    with FileLock(path.parent / ".lock"):  # one for all files, so that the limit holds
        while (places := _load(path, rows)) is None:
            for left_by_a_crash in path.parent.glob(".*.partial"):
                left_by_a_crash.unlink()
            _make_room(path.parent, needed, in_use)
            if needed > _NOTICEABLE_BYTES:
                logging.getLogger("fastaug").info("Unpacking %s into %s", part.name, path.parent)
            _write(part, column, rows, path)
    return places
