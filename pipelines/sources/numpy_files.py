"""Images and labels in .npy and .npz files, memory-mapped unless they are compressed."""

import re
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.folders import entries
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.splits import WHOLE, Split, split_within

_IMAGE_WORDS = frozenset({"x", "image", "images", "imgs", "data"})
_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_Arrays = Mapping[str, Callable[[], np.ndarray]]  # by name, each loaded when it is called


def _load_npy(path: Path) -> np.ndarray:
    with naming(str(path)):
        try:
            return npy.open_memmap(path, mode="r")
        except ValueError as error:
            if "mmap length" in str(error):
                raise EOFError from error
            raise


def _load_member(path: Path, name: str) -> np.ndarray:
    with naming(f"{name} in {path}"), zipfile.ZipFile(path) as archive, archive.open(name) as member:
        info = archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED or npy.read_magic(member) != (1, 0):
            member.seek(0)
            return npy.read_array(member, allow_pickle=False)
        shape, fortran, dtype = npy.read_array_header_1_0(member)
        if dtype.hasobject:
            raise ValueError("it holds Python objects, and loading them could run code")
        with open(path, "rb") as file:
            file.seek(info.header_offset + 26)  # the lengths of the two fields that end a zip entry's header
            start = sum(struct.unpack("<HH", file.read(4))) + file.tell() + member.tell()
        return np.memmap(path, dtype, "r", start, shape, "F" if fortran else "C")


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
    images = arrays[_only([name for name in arrays if arrays[name].ndim > 2], _IMAGE_WORDS, "images", where)]
    fitting = [name for name, array in arrays.items() if array.ndim in (1, 2)]
    return ArraySource(images, arrays[_only(fitting, _LABEL_WORDS, "labels", where)], str(where))


def _splits(loaders: _Arrays, where: Path) -> dict[str, Split]:
    groups: dict[str, dict[str, Callable[[], np.ndarray]]] = {}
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
