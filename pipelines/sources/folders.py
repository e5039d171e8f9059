"""Image files in class folders."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fastaug.pipelines.decode.bulk_read import WHOLE_FILE, read_spans
from fastaug.pipelines.decode.picture import check_length
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_name, in_class_order
from fastaug.pipelines.sources.layout.names import FOREIGN, is_clutter, refuse_foreign
from fastaug.pipelines.sources.layout.tree import Folder


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without clutter, in an order that is the same on every system."""
    with os.scandir(folder) as listing:
        kept = [entry for entry in listing if not is_clutter(entry.name)]
    return sorted(kept, key=lambda entry: class_name(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [each.path for each in Folder(folder).subfolders]


def images_in(folder: Folder) -> list[str]:
    """Every image file at any depth. A picture in a format that cannot be read is an error."""
    paths = folder.picture_paths()
    if any(each.picture_suffixes & FOREIGN for each in folder.walk()):
        for path in paths:
            refuse_foreign(path)
    return paths


def images_under(folder: str | Path) -> list[str]:
    return images_in(Folder(Path(folder)))


class FileSource(Source):
    encoded = True

    def __init__(self, root: Path, paths: Sequence[str], labels: ArrayLike, names: list[str]) -> None:
        super().__init__(str(root))
        self.paths, self.labels, self.names = paths, np.array(labels, np.int64), names

    def read(self, index: int) -> bytes:
        with open(self.paths[index], "rb", buffering=0) as file:
            length = os.fstat(file.fileno()).st_size
            check_length(length, lambda: self.paths[index])
            return file.read(length)

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        spans = np.full((len(indices), 2), (0, WHOLE_FILE))
        return read_spans([os.fspath(self.paths[index]) for index in indices.tolist()], spans, out)

    def describe(self, index: int) -> str:
        return self.paths[index]


def by_class(root: Path, paths: Mapping[str, Sequence[str]]) -> FileSource:
    """The files of each class, one class after another."""
    names = in_class_order(paths)
    labels = np.repeat(np.arange(len(names)), [len(paths[name]) for name in names])
    return FileSource(root, [path for name in names for path in paths[name]], labels, names)
