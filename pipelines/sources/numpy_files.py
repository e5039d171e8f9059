"""Images and labels in .npy and .npz files, read as they are needed unless they are compressed."""

import re
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.decode.stored_arrays import FileRows, Rows
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.folders import entries
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.splits import WHOLE, Split, split_within

_IMAGE_WORDS = frozenset({"x", "image", "images", "imgs", "data"})
_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_Arrays = Mapping[str, Callable[[], np.ndarray | Rows]]  # by name, each loaded when it is called


def _located(path: Path, header: IO[bytes], start: int) -> np.ndarray | Rows:
    """The array whose .npy form begins at `start` in the file, and can be read from `header`."""
    if npy.read_magic(header) == (1, 0):
        shape, fortran, dtype = npy.read_array_header_1_0(header)
        if len(shape) > 1 and not fortran and not dtype.hasobject:
            return FileRows(path, start + header.tell(), shape, dtype)
    header.seek(0)
    return _read_whole(header)


def _read_whole(file: IO[bytes]) -> np.ndarray:
    try:
        return npy.read_array(file, allow_pickle=False)
    except ValueError as error:
        if "EOF" in str(error) or "read all data" in str(error):
            raise EOFError from error
        raise


def _load_npy(path: Path) -> np.ndarray | Rows:
    with naming(str(path)), open(path, "rb") as file:
        return _located(path, file, 0)


def _load_member(path: Path, name: str) -> np.ndarray | Rows:
    with naming(f"{name} in {path}"), zipfile.ZipFile(path) as archive, archive.open(name) as member:
        info = archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED:
            return _read_whole(member)
        with open(path, "rb") as file:
            file.seek(info.header_offset + 26)  # the lengths of the two fields that end a zip entry's header
            start = sum(struct.unpack("<HH", file.read(4))) + file.tell()
        return _located(path, member, start)


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall("[a-z]+", name.lower()))


def _only(candidates: Sequence[str], words: frozenset[str], role: str, where: Path) -> str:
    named = [name for name in candidates if _words(name) & words] if len(candidates) > 1 else candidates
    if len(named) != 1:
        found = (
            f"cannot tell which of {few(candidates)} holds" if candidates else "found no array that could be"
        )
        raise ValueError(
            f"in {where}, {found} the {role}; name the arrays images and labels, or pass (images, labels)"
        )
    return named[0]


def _open(loaders: _Arrays, where: Path) -> ArraySource:
    arrays = {name: load() for name, load in loaders.items()}
    deep = [name for name, array in arrays.items() if len(array.shape) > 2]
    flat = [name for name, array in arrays.items() if len(array.shape) in (1, 2)]
    images = arrays[_only(deep, _IMAGE_WORDS, "images", where)]
    labels = arrays[_only(flat, _LABEL_WORDS, "labels", where)]
    return ArraySource(images, labels[np.arange(labels.shape[0])], str(where))


def _splits(loaders: _Arrays, where: Path) -> dict[str, Split]:
    groups: dict[str, dict[str, Callable[[], np.ndarray | Rows]]] = {}
    for name, load in loaders.items():
        groups.setdefault(split_within(name), {})[name] = load
    if len(groups) > 1:
        groups.pop(WHOLE, None)
    return {split: Split(partial(_open, group, where)) for split, group in groups.items()}


def in_npz(path: Path) -> dict[str, Split]:
    with naming(str(path)), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise ValueError(f"{path} holds no arrays")
    return _splits({name.removesuffix(".npy"): partial(_load_member, path, name) for name in names}, path)


def open_npy(paths: Sequence[Path]) -> ArraySource:
    """Images and labels among `paths`. A lone file is paired with its neighbours, such as labels.npy."""
    where = paths[0] if len(paths) == 1 else paths[0].parent
    if len(paths) == 1:
        rest = _words(where.stem) - _IMAGE_WORDS
        neighbours = [Path(entry) for entry in entries(where.parent) if entry.name.lower().endswith(".npy")]
        labelled = [path for path in neighbours if _words(path.stem) & _LABEL_WORDS]
        matching = [path for path in labelled if _words(path.stem) - _LABEL_WORDS == rest]
        paths = [where, *(matching or [path for path in labelled if _words(path.stem) <= _LABEL_WORDS])]
    return _open({path.stem: partial(_load_npy, path) for path in paths}, where)
