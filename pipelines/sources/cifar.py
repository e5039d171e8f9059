"""CIFAR-10 and CIFAR-100 as published: the python and binary layouts, in their archives or unpacked."""

import io
import logging
import pickle
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.layout.names import is_picture
from fastaug.pipelines.sources.shards.tars import files_in
from fastaug.pipelines.sources.splits import TRAIN, Split

FOLDERS = ("cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary")
ARCHIVES = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
MAX_ARCHIVE_BYTES = 1 << 30  # unpacked; CIFAR has 186 MB
_PIXELS = 3 * 32 * 32
_BATCHES = {
    TRAIN: re.compile(r"(data_batch_\d+|train)(\.bin)?"),
    "test": re.compile(r"test(_batch)?(\.bin)?"),
}
_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
_CIFAR10_BATCHES = 5
logger = logging.getLogger("fastaug")


class _Pickled:
    """Stands in for NumPy's array and dtype while unpickling, and only keeps what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> np.ndarray:
        if self.state is None:  # protocol 5
            data, dtype, shape, order = self.arguments[:4]
        else:
            _, shape, dtype, fortran, data = self.state
            order = "F" if fortran else "C"
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, np.dtype(dtype.state[1] + dtype.arguments[0])).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    """No name in the file is ever imported or called."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _Pickled
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and a CIFAR file holds only data")


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _field(record: dict[Any, Any], *keys: str) -> Any:
    values = {_text(key): value for key, value in record.items()}
    for key in keys:
        if key in values:
            return values[key].array() if isinstance(values[key], _Pickled) else values[key]
    raise ValueError(f"it has no {' or '.join(keys)}")


def _unpickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data), encoding="latin1").load()


def _batch(name: str, data: bytes) -> tuple[np.ndarray, np.ndarray]:
    if not name.endswith(".bin"):
        record = _unpickle(data)
        pixels, labels = _field(record, "data"), _field(record, "fine_labels", "labels")
        return pixels.reshape(-1, 3, 32, 32), np.asarray(labels)
    labels = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label before the fine one
    if not data or len(data) % (labels + _PIXELS):
        raise ValueError("it is truncated")
    rows = np.frombuffer(data, np.uint8).reshape(-1, labels + _PIXELS)
    return rows[:, labels:].reshape(-1, 3, 32, 32), rows[:, labels - 1]


def _class_names(name: str, data: bytes) -> list[str]:
    if name.endswith(".txt"):
        return [line.strip() for line in data.decode("utf-8-sig").splitlines() if line.strip()]
    return [_text(each) for each in _field(_unpickle(data), "fine_label_names", "label_names")]


def _batches(names: Collection[str], split: str) -> list[str]:
    return sorted(
        (name for name in names if _BATCHES[split].fullmatch(name)), key=lambda name: (len(name), name)
    )


def _open(root: Path, names: Collection[str], read: Callable[[str], bytes], split: str) -> ArraySource:
    parts, batches = [], _batches(names, split)
    for number, name in enumerate(batches, 1):
        if name.startswith("data_batch") and Path(name).stem != f"data_batch_{number}":
            raise FileNotFoundError(f"data_batch_{number} is missing from {root}")
        with naming(str(root / name)):
            parts.append(_batch(name, read(name)))
    if batches[0].startswith("data_batch") and len(batches) < _CIFAR10_BATCHES:
        logger.warning("%s holds only %d of CIFAR-10's 5 training batches", root, len(batches))
    images, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    source = ArraySource(images, labels, str(root))
    for name in set(_NAMES).intersection(names):
        with naming(str(root / name)):
            source.names = _class_names(name, read(name))
            if (last := source.labels.max()) >= len(source.names):
                raise ValueError(f"{root} has classes that are not among those named there: {last}")
    return source


def _splits(root: Path, names: Collection[str], read: Callable[[str], bytes]) -> dict[str, Split]:
    return {
        split: Split(partial(_open, root, names, read, split)) for split in _BATCHES if _batches(names, split)
    }


def in_folder(folder: Path, files: Collection[str]) -> dict[str, Split]:
    """The splits among a folder's files; none if it is not CIFAR."""
    return _splits(folder, files, lambda name: (folder / name).read_bytes())


def archives_in(folder: Path, files: Collection[str]) -> list[Path]:
    return [folder / name for name in files if name.startswith("cifar") and name.endswith(ARCHIVES)]


def in_archive(path: Path) -> dict[str, Split]:
    """The splits in a tar file; none if it is not CIFAR. Nothing is written to disk."""
    files: dict[str, bytes] = {}
    total = 0
    with naming(str(path)), open(path, "rb") as file:
        for member, stream in files_in(file):
            name = PurePosixPath(member.name).name
            total += member.size
            if is_picture(name) and not files:
                return {}
            if total > MAX_ARCHIVE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_ARCHIVE_BYTES >> 30} GiB, so it is not CIFAR")
            if member.isfile() and (
                name in _NAMES or any(each.fullmatch(name) for each in _BATCHES.values())
            ):
                stream.seek(member.offset_data)
                files[name] = stream.read(member.size)
    return _splits(path, files, files.__getitem__)
