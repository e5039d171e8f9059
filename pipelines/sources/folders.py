"""Image files in class folders, and Tiny-ImageNet's annotated validation folder."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from fastaug.pipelines.decode.bulk_read import WHOLE_FILE, read_spans
from fastaug.pipelines.decode.picture import SUFFIXES, check_length, naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_name, few

ANNOTATIONS = "val_annotations.txt"
_CLUTTER = frozenset(
    {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without clutter, in an order that is the same on every system."""
    with os.scandir(folder) as listing:
        kept = [entry for entry in listing if not is_clutter(entry.name)]
    return sorted(kept, key=lambda entry: class_name(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def images_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every image file at any depth. Links are followed, except back up to a folder that holds them."""
    real = os.path.realpath(folder)
    if real not in above:
        for entry in entries(folder):
            if entry.is_dir():
                yield from images_under(entry.path, (*above, real))
            elif is_image(entry.name):
                yield entry.path


class FileSource(Source):
    encoded = True

    def __init__(self, root: Path, paths: Sequence[str], labels: Sequence[int], names: list[str]) -> None:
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


def folder_classes(root: Path) -> list[str]:
    """An empty folder counts, so that it does not shift the ids of the others."""
    return [class_name(folder.name) for folder in subfolders(root)]


def _annotations(path: Path, present: Collection[str]) -> dict[str, str]:
    """The class of each file. Tiny-ImageNet has tabs between the fields, and a spreadsheet may not."""
    with naming(str(path)):
        lines = path.read_text("utf-8-sig").splitlines()
    classes: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        fields = re.findall(r'[^\s,;"]+', line)
        if not fields or (not classes and not is_image(fields[0])):  # empty, or a heading
            continue
        if len(fields) < 2 or fields[0] not in present:
            raise ValueError(
                f"line {number} of {path} must give a file in images/ and its class: {line!r:.80}"
            )
        if classes.setdefault(fields[0], fields[1]) != fields[1]:
            raise ValueError(f"line {number} of {path} gives {fields[0]} a second class")
    return classes


def _annotated(root: Path) -> FileSource:
    present = {
        entry.name: entry.path for entry in entries(root.absolute() / "images") if is_image(entry.name)
    }
    classes = _annotations(root / ANNOTATIONS, present)
    if unlisted := [name for name in present if name not in classes]:
        raise ValueError(f"{root / ANNOTATIONS} gives no class for {few(unlisted)}")
    files = sorted(classes, key=lambda name: (classes[name], name))  # as if they were in class folders
    names, labels = np.unique([classes[name] for name in files], return_inverse=True)
    return FileSource(root, [present[name] for name in files], labels.tolist(), names.tolist())


def is_annotated(root: Path) -> bool:
    """A popular script moves these images into class folders and leaves the annotations behind."""
    images = root / "images"
    return (
        (root / ANNOTATIONS).is_file() and images.is_dir() and any(is_image(e.name) for e in entries(images))
    )


def open_folder(root: Path) -> FileSource:
    if is_annotated(root):
        return _annotated(root)
    if (root / ANNOTATIONS).is_file() and folder_classes(root) == ["images"]:
        root /= "images"
    above = (os.path.realpath(root),)
    found = [list(images_under(folder.absolute(), above)) for folder in subfolders(root)]
    if not any(found):
        if any(is_image(entry.name) for entry in entries(root)):
            raise ValueError(f"the images in {root} have no labels; put them in one subfolder for each class")
        raise ValueError(f"no images found in {root}; expected one subfolder of images for each class")
    paths = [path for members in found for path in members]
    labels = [label for label, members in enumerate(found) for _ in members]
    return FileSource(root, paths, labels, folder_classes(root))
