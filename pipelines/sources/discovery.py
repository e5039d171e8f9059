"""Recognising a source, finding its splits, and giving them one class map."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from braceexpand import braceexpand
from torch import Tensor
from torch.utils.data import IterableDataset

from fastaug.pipelines.sources import digits, formats, huggingface
from fastaug.pipelines.sources.arrays import ArraySource, as_array
from fastaug.pipelines.sources.base import Source, checked
from fastaug.pipelines.sources.downloads import DOWNLOADS, fetch
from fastaug.pipelines.sources.labels import class_ids, few
from fastaug.pipelines.sources.layout import rule, tabled, zips
from fastaug.pipelines.sources.layout.classes import Known, open_unlabelled
from fastaug.pipelines.sources.layout.names import is_clutter, is_picture, suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import noting
from fastaug.pipelines.sources.remote.urls import is_url, without_secrets
from fastaug.pipelines.sources.splits import (
    HELD_OUT,
    OTHER,
    TRAIN,
    WHOLE,
    Split,
    choose,
    split_named,
    split_within,
)
from fastaug.pipelines.sources.tables import reading as tables
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice, Columns, chosen_in
from fastaug.pipelines.sources.torch_datasets import open_dataset


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_name(source: Any) -> bool:
    return _is_path(source) and os.fspath(source) in DOWNLOADS and not os.path.exists(source)


def _matches(source: str | os.PathLike[str]) -> list[Path]:
    """What a path names. It may have a shell's wildcards, {a,b} and {000..127}, and WebDataset's a::b."""
    if zips.exists(path := Path(source).expanduser()):
        return [path]
    try:
        names = [name for part in os.fspath(source).split("::") for name in braceexpand(part, escape=False)]
    except ValueError:  # a brace without its partner is part of a name
        names = [str(path)]
    paths = []
    for name in map(os.path.expanduser, names):
        matched = [name] if zips.exists(Path(name)) else zips.matching(name)
        if not matched:
            known = f", and is not one of the names {', '.join(DOWNLOADS)}" if len(names) == 1 else ""
            raise FileNotFoundError(f"{name} does not exist{known}")
        paths += [Path(each) for each in matched if not is_clutter(Path(each).name)]
    if not paths:
        raise FileNotFoundError(f"{path} matches only hidden files")
    return paths


def _names_classes(path: Path) -> bool:
    return glob.has_magic(path.name) and not zips.exists(path)


def _with_choice(source: str, choice: Choice) -> dict[str, Split]:
    if zips.is_dir(path := Path(source).expanduser()):
        found = tabled.splits_in(folder := Folder(path), choice)
        if not found and choice == Choice(label=""):
            return {WHOLE: Split(partial(open_unlabelled, folder), labelled=False)}
    else:
        found = formats.with_columns(_matches(source), source, choice, were_listed=True)
    if not found:
        raise ValueError(f"columns can be named only for a table, Parquet or Arrow, which {source} is not")
    return found


def _at_path(source: str | os.PathLike[str], known: Known) -> dict[str, Split]:
    source, choice = chosen_in(os.fspath(source))
    if choice != NO_CHOICE:
        return _with_choice(source, choice)
    if not source:
        raise ValueError("the path of the data is empty")
    path = fetch(os.fspath(source)) if _is_name(source) else Path(source).expanduser()
    if zips.is_dir(path):
        return rule.in_folder(Folder(path), known)
    if zips.exists(path):
        return _of_one_kind([path], source) or formats.in_files([path])
    matches = _matches(source)
    folders: list[Path] = []
    files: list[Path] = []
    for each in matches:
        (folders if not zips.is_archive(each) and zips.is_dir(each) else files).append(each)
    if any(Folder(each).holds_pictures for each in folders) or not files:
        return rule.in_matches(folders, known, are_classes=_names_classes(path))
    return _listed(files, source)


def _of_one_kind(files: Sequence[Path], origin: str) -> dict[str, Split]:
    if all(is_picture(path.name) for path in files):
        return tables.in_pair(files, None)
    return formats.with_columns(files, origin, were_listed=True) or digits.in_files(files)


def _listed(files: Sequence[Path], origin: str) -> dict[str, Split]:
    if all(map(zips.is_archive, files)):
        return rule.in_matches(files, lambda: None, are_classes=False)
    return _of_one_kind(files, origin) or formats.among_files(files, were_listed=True)


def _is_arrays(source: Any) -> bool:
    """Whether it is (images, labels), and not a list of two samples."""
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    return isinstance(source[0], np.ndarray | Tensor) or (
        isinstance(source, tuple) and not isinstance(source[0], tuple | dict)
    )


def _is_pair_of_paths(paths: Any) -> bool:
    """Whether it is (paths, labels), and not a list of two samples that each start with a path."""
    return tables.are_paths(paths) and (not isinstance(paths, tuple) or all(map(_is_path, paths)))


def _open_arrays(images: Any, labels: Any) -> Source:
    if isinstance(images, np.ndarray | Tensor):
        return ArraySource(images, labels)
    if len(images) != len(labels):
        raise ValueError(f"there are {len(images)} images but {len(labels)} labels")
    ids, names = class_ids(as_array(labels), "the images")
    source = open_dataset(list(zip(images, ids.tolist(), strict=True)))
    source.names = names
    return source


def _open_dataset(dataset: Any) -> Source:
    return (
        huggingface.HuggingFaceSource(dataset)
        if huggingface.has_only_images(dataset)
        else open_dataset(dataset)
    )


def _in_frame(frame: Any) -> dict[str, Split]:
    """A DataFrame names its image files, unless it holds the images as one read from Parquet does."""
    cells = tables.frame_cells(frame)
    if not len(frame):
        raise ValueError("the DataFrame has no rows")
    holders = [name for name, column in cells.items() if huggingface.is_image(column[0])]
    if not holders:
        return tables.in_cells(cells, "the DataFrame")
    columns = Columns(list(cells), "the DataFrame", NO_CHOICE, is_file=False)
    images = [
        each["bytes"] if isinstance(each, dict) else each for each in cells[columns.only("image", holders)]
    ]
    column, named = columns.split(cells.__getitem__, holders)
    labels = cells[columns.label([*holders, column]) or columns.only("label", [])]
    rows: dict[str, list[int]] = {}
    for row, split in enumerate([WHOLE] * len(images) if named is None else named.tolist()):
        rows.setdefault(split, []).append(row)
    left = [f"rows {few(rows.pop(OTHER))} of the DataFrame"] if OTHER in rows else []
    found = {
        split: Split(partial(_open_arrays, [images[row] for row in some], [labels[row] for row in some]))
        for split, some in rows.items()
    }
    return noting(found, left, "not a split in use", warn=True)


def _find(source: Any, known: Known) -> dict[str, Split]:
    if is_url(source) or (isinstance(source, list | tuple) and source and all(map(is_url, source))):
        # `found` returns a Split for each of "train", "val" and "test" that is there, or one under WHOLE.
        # It gets the address as it was given: `chosen_in` parts it from a choice such as #label=breed.
        remote: dict[str, Split] = import_module("fastaug.pipelines.sources.remote").found(source)
        return remote
    if _is_path(source):
        return _at_path(source, known)
    if isinstance(source, Source):
        return {WHOLE: Split(partial(checked, source))}
    if isinstance(source, list | tuple) and source and all(_is_path(each) for each in source):
        return _listed(
            [path for each in source for path in _matches(each)], "::".join(map(os.fspath, source))
        )
    if tables.is_frame(source):
        return _in_frame(source)
    if huggingface.is_dataset_dict(source):
        return huggingface.splits_of(source, _open_dataset)
    if isinstance(source, list | tuple) and len(source) == 2 and _is_pair_of_paths(source[0]):
        return tables.in_pair(*source)
    if _is_arrays(source):
        return {WHOLE: Split(partial(_open_arrays, *source))}
    kinds = "a path, (images, labels) or a map-style Dataset"
    if isinstance(source, IterableDataset | np.ndarray | Tensor | dict) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(f"the source must be {kinds}, not {type(source).__name__}")
    return {WHOLE: Split(partial(_open_dataset, source))}


def _training_table(path: Path, choice: Choice) -> Split | None:
    """For val.csv, the training split in train.csv."""
    stem = re.sub("[A-Za-z]+", lambda word: TRAIN if split_named(word[0]) else word[0], path.stem)
    if not zips.is_file(training := path.with_stem(stem)):
        return None
    return formats.with_columns([training], str(training), choice, were_listed=False).get(TRAIN)


def _training_beside(source: Any) -> Split | None:
    if not _is_path(source) or is_url(source):
        return None
    name, choice = chosen_in(os.fspath(source))
    path = Path(os.path.abspath(Path(name).expanduser()))
    is_table = suffix_of(path.name) in formats.TABLES
    if is_table and split_within(path.stem) in HELD_OUT:
        return _training_table(path, choice)
    folder = path.parent if is_table or _names_classes(path) else path
    holds_classes = folder != path and not is_table
    return rule.training_beside(folder, choice, holds_classes=holds_classes) if zips.is_dir(folder) else None


def _survey(source: Any, classes: Sequence[str] | None = None) -> tuple[dict[str, Split], Split | None]:
    """The source's splits and, if it is itself a held-out folder, the training split beside it."""
    beside = _training_beside(source)
    known = cache(lambda: classes or (beside.classes() if beside and beside.classes else None))
    found = _find(source, known)
    return found, None if TRAIN in found else beside


def _usable(found: dict[str, Split]) -> list[str]:
    """Without unlabelled held-out splits. The training split stays, so that no other takes its place."""
    return [name for name, split in found.items() if split.labelled or name == TRAIN] or list(found)


def _is_held_out(source: Any) -> bool:
    """Whether it is a path such as val/ or imagenet-val.beton."""
    if is_url(source):
        return split_within(Path(without_secrets(source)).stem) in HELD_OUT
    if not _is_path(source):
        return False
    path = Path(source).expanduser()
    return (split_within(path.stem) if path.is_file() else split_named(path.name)) in HELD_OUT


def splits(source: Any) -> tuple[str, ...]:
    """Those of "train" and "test" that a source has. "test" stands for any held-out split."""
    found = (TRAIN, "test") if _is_name(source) else _usable(_survey(source)[0])
    return tuple(
        name for name, among in ((TRAIN, (TRAIN,)), ("test", HELD_OUT)) if set(among).intersection(found)
    )


def open_source(source: Any, split: str | None = None, classes: Sequence[str] | None = None) -> Source:
    """One split, by default the training one, numbered by `classes` or else as the training split is."""
    if classes is not None:
        if isinstance(classes, str) or not hasattr(classes, "__len__"):
            raise TypeError(f"classes must be a list of names, not {classes!r}")
        classes = [str(name) for name in classes]
    found, training = _survey(source, classes)
    if WHOLE in found and split_named(str(split)) in HELD_OUT and (training or _is_held_out(source)):
        split = None  # the path has already chosen it
    usable = _usable(found)
    present = usable if set(HELD_OUT).intersection(usable) else found  # opening one says what it lacks
    chosen = choose(
        split, present, without_secrets(str(source)) if _is_path(source) else f"the {type(source).__name__}"
    )
    opened = found[chosen].open()
    if not len(opened):
        raise ValueError(f"there are no images in {opened.name}")
    training = found.get(TRAIN, training) if chosen in HELD_OUT else training
    if classes is not None:
        opened.use_classes(classes, "the classes given")
    elif training and training.labelled:
        names = training.classes() if training.classes else training.open().classes
        opened.use_classes(names, "those of the training split")
    return opened


def every_split(source: Any) -> Iterator[tuple[str, Source]]:
    """Each split with its name: "train", "val", "test", or "" for a source that has none."""
    for split in _usable(_survey(source)[0]):
        yield split, open_source(source, split or None)
