"""Image files in class folders, and Tiny-ImageNet's annotated validation folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fastaug.pipelines.decoding import SUFFIXES
from fastaug.pipelines.source import Source, class_name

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
            return file.readall()

    def describe(self, index: int) -> str:
        return self.paths[index]


def folder_classes(root: Path) -> list[str]:
    """An empty folder counts, so that it does not shift the ids of the others."""
    return [class_name(folder.name) for folder in subfolders(root)]


def _annotated(root: Path) -> FileSource:
    rows = [line.split() for line in (root / ANNOTATIONS).read_text("utf-8-sig").splitlines() if line.strip()]
    if any(len(row) < 2 for row in rows):
        raise ValueError(f"each line of {root / ANNOTATIONS} must give a file and its class")
    rows.sort(key=lambda row: (row[1], row[0]))  # as if they were in class folders
    names, labels = np.unique([row[1] for row in rows], return_inverse=True)
    return FileSource(root, [str(root / "images" / row[0]) for row in rows], labels.tolist(), names.tolist())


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
