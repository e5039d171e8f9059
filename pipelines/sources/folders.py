"""Image files, in folders or in zip archives."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastaug.pipelines.decode.bulk_read import WHOLE_FILE, read_spans
from fastaug.pipelines.decode.picture import check_length, decoding_error
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_name, in_class_order
from fastaug.pipelines.sources.layout import zips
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

    def __init__(
        self, root: Path | str, paths: Sequence[str], labels: ArrayLike, names: list[str] | None
    ) -> None:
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


def joined(files: Iterable[bytes], out: np.ndarray) -> np.ndarray | None:
    """What `read_spans` gives, for files that must be read one by one."""
    ends, view = [0], out.data
    try:
        for data in files:
            ends.append(ends[-1] + len(data))
            view[ends[-2] : ends[-1]] = data
    except (ValueError, OSError):  # there is no room, or a fault that reading the sample alone will report
        return None
    return np.array(ends[1:], np.int64)


class ZipSource(FileSource):
    """Files whose paths lead into zip archives."""

    def __init__(
        self, root: Path | str, paths: Sequence[str], labels: ArrayLike, names: list[str] | None
    ) -> None:
        super().__init__(root, paths, labels, names)
        self._archives: list[zips.Archive] = []
        self._places = np.empty((len(paths), 2), np.int64)  # an archive, and a row in it
        start = "\0"
        for index, path in enumerate(map(os.path.abspath, paths)):
            if not path.startswith(start) and (found := zips.inside(path)):
                self._archives.append(found[0])
                start = found[0].part.name + "/"
            row = self._archives[-1].row_of(path.removeprefix(start))
            if row is None:
                raise ValueError(
                    f"only some images of {root} are in archives, such as {paths[0]}; unpack them"
                )
            self._places[index] = len(self._archives) - 1, row

    def read(self, index: int) -> bytes:
        archive, row = self._places[index].tolist()
        try:
            return self._archives[archive].read(row, self.paths[index])
        except (ValueError, FileNotFoundError):
            raise
        except Exception as error:  # each method of compression has errors of its own
            raise decoding_error(error, self.paths[index]) from error

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        if len(self._archives) > 1:
            return joined(map(self.read, indices.tolist()), out)
        files = self._archives[0].read_together(self._places[indices, 1], len(out))
        return None if files is None else joined(files, out)


def file_source(
    name: Path | str, paths: Sequence[str], labels: Any, names: list[str] | None = None
) -> FileSource:
    """`labels` are ids of `names` if those are given. Otherwise they are anything, or None for no labels."""
    kind = ZipSource if paths and zips.inside(paths[0]) else FileSource
    source = kind(name, paths, () if names is None else labels, names)
    if labels is None:
        source.set_unlabelled(len(paths))
    elif names is None:
        source.set_labels(labels)
    return source


def by_class(root: Path, paths: Mapping[str, Sequence[str]]) -> FileSource:
    """The files of each class, one class after another."""
    names = in_class_order(paths)
    labels = np.repeat(np.arange(len(names)), [len(paths[name]) for name in names])
    return file_source(root, [path for name in names for path in paths[name]], labels, names)
