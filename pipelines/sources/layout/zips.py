"""Zip archives as folders: photos.zip/train/cat/1.jpg is a path like any other."""

import fnmatch
import glob
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastaug.pipelines.decode.bulk_read import read_spans
from fastaug.pipelines.decode.picture import check_length, naming
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.parts import Part

SUFFIX = ".zip"
_FIELDS = ("header_offset", "compress_size", "file_size", "CRC", "compress_type")
_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields between it and the data
_ENCRYPTED = 1


def _directory(path: str) -> list[zipfile.ZipInfo]:
    with suppress(UnicodeDecodeError), zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        return archive.infolist()  # macOS and Linux write UTF-8 without saying so
    with zipfile.ZipFile(path) as archive:
        return archive.infolist()


def _unpacked(data: bytes, fields: list[int]) -> bytes:
    """zipfile takes longer over a small member than decoding does, so it gets only the unusual ones."""
    *_, length, checksum, method = fields
    is_deflated = method == zipfile.ZIP_DEFLATED
    plain = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, length + 1) if is_deflated else data
    if len(plain) == length and zlib.crc32(plain) == checksum:
        return plain
    member = zipfile.ZipInfo()
    for field, value in zip(_FIELDS, fields, strict=True):
        setattr(member, field, value)
    return zipfile.ZipExtFile(io.BytesIO(data), "r", member).read(length + 1)


class Archive:
    """The list of an archive's members. Reading one shares no file, and so is safe on threads."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.files: dict[str, dict[str, int]] = {"": {}}  # for each folder, the row of each file
        self.folders: dict[str, set[str]] = {}
        with naming(part.name):
            members = _directory(part.name)
        for row, member in enumerate(members):
            *folders, name = member.filename.replace("\\", "/").split("/")
            if member.flag_bits & _ENCRYPTED or ".." in folders:
                flaw = "a path that leads out of the archive" if ".." in folders else "a password"
                raise ValueError(f"{member.filename} in {part.name} has {flaw}; unpack it first")
            files = self._made("/".join(each for each in folders if each not in ("", ".")))
            if name:
                files[name] = row
        self.rows = np.array([[getattr(each, field) for field in _FIELDS] for each in members], np.int64)

    def _made(self, folder: str) -> dict[str, int]:
        if folder not in self.files:
            parent, _, name = folder.rpartition("/")
            self._made(parent)
            self.folders.setdefault(parent, set()).add(name)
        return self.files.setdefault(folder, {})

    def row_of(self, inner: str) -> int | None:
        folder, _, name = inner.rpartition("/")
        return self.files.get(folder, {}).get(name)

    def read(self, row: int, name: str) -> bytes:
        """An error from the archive's bytes is zipfile's own, for the caller to explain."""
        start, stored, length, *_ = fields = self.rows[row].tolist()
        check_length(max(stored, length), lambda: name)
        try:
            with open(self.part.name, "rb", buffering=0) as file:
                header = os.pread(file.fileno(), _HEADER.size, start).ljust(_HEADER.size)
                data = os.pread(file.fileno(), stored, start + _HEADER.size + sum(_HEADER.unpack(header)))
        finally:
            self.part.check_unchanged()
        return _unpacked(data, fields)

    def read_together(self, rows: np.ndarray, room: int) -> list[bytes] | None:
        """Small members in two calls, or None if they have no room or one of them is damaged."""
        fields = self.rows[rows]
        starts, lengths = fields[:, 0] + _HEADER.size, fields[:, 1]
        if fields[:, 1:3].sum(0).max() > room:
            return None
        between, stored = np.empty((len(rows), 2), "<u2"), np.empty(lengths.sum(), np.uint8)
        spans = np.stack([starts - 4, np.full_like(starts, 4)], axis=1)
        if read_spans([self.part.name], spans, between.reshape(-1).view(np.uint8)) is None:
            return None
        ends = read_spans([self.part.name], np.stack([starts + between.sum(1, np.int64), lengths], 1), stored)
        self.part.check_unchanged()
        if ends is not None:
            data, bounds = stored.tobytes(), pairwise([0, *ends.tolist()])
            with suppress(Exception):  # reading that member alone will report it
                return list(map(_unpacked, (data[start:end] for start, end in bounds), fields.tolist()))
        return None


@lru_cache(4)
def _archive(path: str, version: tuple[object, ...]) -> Archive:
    return Archive(Part(path))


def is_archive(path: Path) -> bool:
    return suffix_of(path.name) == SUFFIX and path.is_file()


def inside(path: str | Path) -> tuple[Archive, str] | None:
    """The archive that a path leads into, and the rest of the path."""
    if SUFFIX not in os.fspath(path).lower():
        return None
    path = Path(os.path.abspath(path))
    for outer in filter(is_archive, (path, *path.parents)):
        part = Part(outer)
        return _archive(part.name, part.version), "/".join(path.relative_to(outer).parts)
    return None


class _Entry(NamedTuple):
    """What we use of `os.DirEntry`."""

    name: str
    folder: str
    is_folder: bool

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.name)

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder


def scandir(path: str | Path) -> AbstractContextManager[Iterator[Any]]:
    if not (found := inside(path)):
        return os.scandir(path)
    (archive, inner), folder = found, os.fspath(path)
    if inner not in archive.files:
        raise FileNotFoundError(f"{path} does not exist")
    names = ((archive.files[inner], False), (archive.folders.get(inner, ()), True))
    return nullcontext(_Entry(name, folder, is_folder) for some, is_folder in names for name in some)


def is_dir(path: Path) -> bool:
    return found[1] in found[0].files if (found := inside(path)) else path.is_dir()


def is_file(path: Path) -> bool:
    return found[0].row_of(found[1]) is not None if (found := inside(path)) else path.is_file()


def exists(path: Path) -> bool:
    return os.path.exists(path) or is_dir(path) or is_file(path)


def read_bytes(path: Path, length: int = -1) -> bytes:
    if (found := inside(path)) and (row := found[0].row_of(found[1])) is not None:
        with naming(str(path)):
            data = found[0].read(row, str(path))
        return data if length < 0 else data[:length]
    with open(path, "rb") as file:
        return file.read(length)


def matching(pattern: str) -> list[str]:
    """`glob.glob`, which also goes into archives."""
    parts: Sequence[str] = Path(pattern).parts
    depth = next((at for at, part in enumerate(parts[:-1], 1) if suffix_of(part) == SUFFIX), len(parts))
    paths = glob.glob(pattern if depth == len(parts) else os.path.join(*parts[:depth]))
    for part in parts[depth:]:
        folders, paths = [each for each in paths if is_dir(Path(each))], []
        for folder in folders:
            with scandir(folder) as entries:
                paths += [each.path for each in entries if fnmatch.fnmatchcase(each.name, part)]
    return sorted(paths)
