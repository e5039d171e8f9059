"""Recognising a source, finding its splits, and giving them one class map."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset

from fastaug.pipelines.sources import cifar, folders, numpy_files
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source, checked
from fastaug.pipelines.sources.beton import BetonSource
from fastaug.pipelines.sources.downloads import DOWNLOADS, fetch
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.splits import HELD_OUT, TRAIN, WHOLE, Split, choose, split_named, split_within
from fastaug.pipelines.sources.torch_datasets import open_dataset
from fastaug.pipelines.sources.webdataset import ShardSource

_DATA_SUFFIXES = (".beton", ".tar", ".npz", ".npy")
_COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


def _in_files(paths: Sequence[Path]) -> dict[str, Split]:
    """The splits in one file, or in several that are parts of a whole."""
    first, suffixes = paths[0], {path.suffix.lower() for path in paths}
    if (
        len(paths) == 1
        and first.name.lower().endswith((".tar", *_COMPRESSED_TARS))
        and (found := cifar.in_archive(first))
    ):
        return found
    if suffixes == {".tar"}:
        return {WHOLE: Split(partial(ShardSource, paths))}
    if suffixes == {".npy"}:
        return {WHOLE: Split(partial(numpy_files.open_npy, paths))}
    if len(paths) > 1:
        raise ValueError(f"cannot tell which of these to read, so name one: {few(paths)}")
    if suffixes == {".npz"}:
        return numpy_files.in_npz(first)
    if suffixes == {".beton"}:
        return {WHOLE: Split(partial(BetonSource, first))}
    if first.name.lower().endswith((".zip", ".gz", *_COMPRESSED_TARS)):
        raise ValueError(f"{first} is compressed and is not CIFAR; unpack it first")
    raise ValueError(
        f"{first} is not a data set; expected a folder, a CIFAR archive or {', '.join(_DATA_SUFFIXES)}"
    )


def _among_files(paths: Sequence[Path]) -> dict[str, Split]:
    """Files whose names may tell their splits, such as train-0001.tar or x_test.npy."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_within(path.stem), []).append(path)
    if list(groups) == [WHOLE]:
        return _in_files(paths)
    return {split: Split(partial(_open_part, group)) for split, group in groups.items() if split != WHOLE}


def _open_part(paths: Sequence[Path]) -> Source:
    found = _in_files(paths)
    return found[choose(None, found, str(paths[0]))].open()


def _data_files(folder: Path) -> list[Path]:
    return [
        Path(entry)
        for entry in folders.entries(folder)
        if entry.name.lower().endswith(_DATA_SUFFIXES) and entry.is_file()
    ]


def _holds_images(folder: Path) -> bool:
    return any(next(folders.images_under(each), None) for each in folders.subfolders(folder))


def _one_split(folder: Path) -> Split:
    if split_named(folder.name) and folders.folder_classes(folder) == [folder.name]:
        folder /= folder.name  # train.zip, unpacked into a folder of its own name
    if (files := _data_files(folder)) and not _holds_images(folder):
        return Split(partial(_open_part, files))
    return Split(partial(folders.open_folder, folder), partial(folders.folder_classes, folder))


def _is_labelled(folder: Path) -> bool:
    """Whether this can be a split. Tiny-ImageNet's test images cannot, nor a class that is called "train"."""
    if folders.folder_classes(folder) == ["images"]:
        return (folder / folders.ANNOTATIONS).is_file()
    return _holds_images(folder) or bool(_data_files(folder))


def _split_folders(root: Path) -> dict[str, Split]:
    inside = folders.subfolders(root)
    named = [(split, folder) for folder in inside if (split := split_named(folder.name))]
    labelled = [(split, folder) for split, folder in named if _is_labelled(folder)]
    if not labelled and len(named) == len(inside):
        labelled = named  # opening one will say what is wrong with it
    found = dict(labelled)
    if len(found) < len(labelled):
        raise ValueError(
            f"{root} has two folders for one split among {few([folder.name for _, folder in labelled])}"
        )
    return {split: _one_split(folder) for split, folder in found.items()}


def _is_wrapped(only: Path) -> bool:
    """Whether the only folder in another is the data set, and not its only class."""
    if any(folders.is_image(entry.name) for entry in folders.entries(only)):
        return False
    return len(folders.subfolders(only)) > 1 or bool(_split_folders(only))


def _in_folder(root: Path) -> dict[str, Split]:
    inside = folders.subfolders(root)
    files = [entry.name for entry in folders.entries(root) if entry.is_file()]
    if found := cifar.in_folder(root, files) or _split_folders(root):
        return found
    known = [
        folder for folder in inside if folder.name in (*cifar.FOLDERS, DOWNLOADS["tiny-imagenet"].folder)
    ]
    if len(known) > 1:
        raise ValueError(f"{root} holds several data sets, so name one: {few(known)}")
    if known or (len(inside) == 1 and _is_wrapped(inside[0])):  # the folder that it was unpacked into
        return _in_folder((known or inside)[0])
    if not _holds_images(root):
        archives = [
            root / name for name in files if name.startswith("cifar") and name.endswith(_COMPRESSED_TARS)
        ]
        if data := _data_files(root) or archives:
            return _among_files(data)
    return {WHOLE: _one_split(root)}


def _expand(pattern: str) -> list[Path]:
    """A shell pattern's files, with WebDataset's {000..127} too."""
    if not (span := re.search(r"\{(\d+)\.\.(\d+)\}", pattern)):
        return [Path(name) for name in sorted(glob.glob(pattern)) if os.path.isfile(name)]
    paths = []
    for number in range(int(span[1]), int(span[2]) + 1):
        name = pattern[: span.start()] + str(number).zfill(len(span[1])) + pattern[span.end() :]
        if not (matched := _expand(name)):
            raise FileNotFoundError(f"{name} does not exist")
        paths += matched
    return paths


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_name(source: Any) -> bool:
    return _is_path(source) and os.fspath(source) in DOWNLOADS and not os.path.exists(source)


def _at_path(source: str | os.PathLike[str]) -> dict[str, Split]:
    if not os.fspath(source):
        raise ValueError("the path of the data is empty")
    path = fetch(os.fspath(source)) if _is_name(source) else Path(source).expanduser()
    if path.is_dir():
        return _in_folder(path)
    if path.is_file():
        return _in_files([path])
    if matches := _expand(str(path)):
        return _among_files(matches)
    raise FileNotFoundError(f"{path} does not exist, and is not one of the names {', '.join(DOWNLOADS)}")


def _is_arrays(source: Any) -> bool:
    """Whether it is (images, labels), and not a list of two samples."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    return isinstance(source[0], np.ndarray | Tensor) or (
        isinstance(source, tuple) and not isinstance(source[0], tuple | dict)
    )


def _open_arrays(images: Any, labels: Any) -> Source:
    if isinstance(images, np.ndarray | Tensor):
        return ArraySource(images, labels)
    if len(images) != len(labels):
        raise ValueError(f"there are {len(images)} images but {len(labels)} labels")
    return open_dataset(list(zip(images, labels, strict=True)))


def _find(source: Any) -> dict[str, Split]:
    if _is_path(source):
        return _at_path(source)
    if isinstance(source, Source):
        return {WHOLE: Split(partial(checked, source))}
    if isinstance(source, list | tuple) and source and all(_is_path(each) for each in source):
        return _among_files([Path(each).expanduser() for each in source])
    if _is_arrays(source):
        return {WHOLE: Split(partial(_open_arrays, *source))}
    kinds = "a path, (images, labels) or a map-style Dataset"
    if isinstance(source, IterableDataset | np.ndarray | Tensor | dict) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(f"the source must be {kinds}, not {type(source).__name__}")
    return {WHOLE: Split(partial(open_dataset, source))}


def _training_beside(source: Any) -> Split | None:
    """For a held-out folder that is opened by its own path, the training folder next to it."""
    if (
        _is_path(source)
        and (path := Path(os.path.abspath(Path(source).expanduser()))).is_dir()
        and split_named(path.name) in HELD_OUT
    ):
        for folder in folders.subfolders(path.parent):
            if split_named(folder.name) == TRAIN and _is_labelled(folder):
                return _one_split(folder)
    return None


def splits(source: Any) -> tuple[str, ...]:
    """Those of "train" and "test" that a source has. "test" stands for any held-out split."""
    found = (TRAIN, "test") if _is_name(source) else _find(source)
    return tuple(
        name for name, among in ((TRAIN, (TRAIN,)), ("test", HELD_OUT)) if set(among).intersection(found)
    )


def open_source(source: Any, split: str | None = None, classes: Sequence[str] | None = None) -> Source:
    """One split, by default the training one, numbered by `classes` or else as the training split is."""
    if classes is not None:
        if isinstance(classes, str) or not hasattr(classes, "__len__"):
            raise TypeError(f"classes must be a list of names, not {classes!r}")
        classes = [str(name) for name in classes]
    found = _find(source)
    if _is_path(source) and WHOLE in found and split_named(Path(source).stem) in HELD_OUT:
        split = None if split_named(str(split)) in HELD_OUT else split  # the path has already chosen it
    chosen = choose(split, found, str(source) if _is_path(source) else f"the {type(source).__name__}")
    opened = found[chosen].open()
    if not len(opened):
        raise ValueError(f"there are no images in {opened.name}")
    if classes is not None:
        opened.use_classes(classes, "the classes given")
    elif training := (found.get(TRAIN) if chosen in HELD_OUT else _training_beside(source)):
        names = training.classes() if training.classes else training.open().classes
        opened.use_classes(names, "those of the training split")
    return opened


def every_split(source: Any) -> Iterator[tuple[str, Source]]:
    """Each split with its name: "train", "val", "test", or "" for a source that has none."""
    for split in _find(source):
        yield split, open_source(source, split or None)
