"""Data sets in files: a row for each format, and the splits that the files' names tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fastaug.pipelines.sources import beton, cifar, digits, numpy_files
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.columnar import files as columnar_files
from fastaug.pipelines.sources.columnar.layout import splits_among
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.parts import Part
from fastaug.pipelines.sources.shards.webdataset import ShardSource
from fastaug.pipelines.sources.splits import WHOLE, Split, choose, split_within
from fastaug.pipelines.sources.tables import reading as tables
from fastaug.pipelines.sources.tables import text
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice

_Opener = Callable[[Sequence[Path]], dict[str, Split]]


@dataclass(frozen=True)
class Format:
    splits: _Opener
    has_parts: bool = False  # whether several files can make one split
    has_extras: bool = False  # whether a file may hold something other than samples, such as mean.npy


def _whole(opener: Callable[[Sequence[Path]], Source]) -> _Opener:
    return lambda paths: {WHOLE: Split(partial(opener, paths))}


FORMATS = {
    **dict.fromkeys(beton.SUFFIXES, Format(_whole(lambda paths: beton.BetonSource(paths[0])))),
    ".tar": Format(_whole(ShardSource), has_parts=True),
    ".npz": Format(lambda paths: numpy_files.in_npz(paths[0]), has_extras=True),
    ".npy": Format(_whole(numpy_files.open_npy), has_parts=True, has_extras=True),
}
TABLES = (*text.SUFFIXES, *columnar_files.SUFFIXES)


def is_data(name: str) -> bool:
    return suffix_of(name) in FORMATS


def in_folder(folder: Folder) -> list[Path]:
    return [folder.path / name for name in folder.other_files if is_data(name)]


def with_columns(
    paths: Sequence[Path], origin: str, choice: Choice = NO_CHOICE, *, were_listed: bool
) -> dict[str, Split]:
    """The splits in tables, Parquet or Arrow files; none if these are other files."""
    suffixes = {suffix_of(path.name) for path in paths}
    if not paths or not suffixes <= set(TABLES):
        return {}
    if suffixes.isdisjoint(text.SUFFIXES) and columnar_files.holds_images(Part(paths[0])):
        return splits_among([Part(path) for path in paths], origin, choice, were_listed=were_listed)
    return tables.in_files(paths, origin, choice, were_listed=were_listed)


def published_in(folder: Folder) -> dict[str, Split]:
    """The splits of CIFAR, MNIST or SVHN among a folder's own files."""
    return cifar.in_folder(folder.path, folder.other_files) or digits.in_folder(
        folder.path, folder.other_files
    )


def holds_data(folder: Folder) -> bool:
    return any(in_folder(each) or published_in(each) for each in folder.walk())


def in_files(paths: Sequence[Path]) -> dict[str, Split]:
    """The splits in one file, or in several that are parts of a whole."""
    first, name = paths[0], paths[0].name.lower()
    if len(paths) == 1 and name.endswith((".tar", *cifar.ARCHIVES)) and (found := cifar.in_archive(first)):
        return found
    format, *others = {FORMATS.get(suffix_of(path.name)) for path in paths}
    if format and not others and (len(paths) == 1 or format.has_parts):
        return format.splits(paths)
    if len(paths) > 1:
        raise ValueError(f"cannot tell which of these to read, so name one: {few(paths)}")
    if name.endswith((".xls", ".xlsx", ".ods", ".json", ".jsonl")):
        raise ValueError(f"{first} cannot be read as a table; save it as CSV, or pass it as a DataFrame")
    if name.endswith((".gz", *cifar.ARCHIVES)):
        raise ValueError(f"{first} is compressed and is not CIFAR; unpack it first")
    kinds = ", ".join((".zip", ".csv", ".parquet", ".arrow", *FORMATS))
    raise ValueError(
        f"{first} is not a data set; expected a folder, the files of CIFAR, MNIST or SVHN, or {kinds}"
    )


def _open(paths: Sequence[Path], left: Sequence[Path] = ()) -> Source:
    found = in_files(paths)
    source = found[choose(None, found, str(paths[0]))].open()
    passed_over(source).places += [f"{path} (not named as a split)" for path in left]
    return source


def open_folders(root: Folder, holders: Sequence[Folder]) -> Source:
    """The data files of one split, at any depth in its folder."""
    source = _open([path for folder in holders for path in in_folder(folder)])
    passed_over(source).count(name for each in root.walk() for name in each.other_files if not is_data(name))
    if root.has_pictures:
        passed_over(source).leave(f"{few(root.pictures)} in {root} (beside data files)")
    return source


def among_files(paths: Sequence[Path], *, were_listed: bool) -> dict[str, Split]:
    """Files whose names may tell their splits, such as train-0001.tar or x_test.npy."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_within(path.stem), []).append(path)
    if list(groups) == [WHOLE]:
        return in_files(paths)
    unnamed = groups.pop(WHOLE, [])
    if were_listed and len(groups) == 1:
        return {split: Split(partial(_open, paths)) for split in groups}
    if samples := [
        path for path in unnamed if is_data(path.name) and not FORMATS[suffix_of(path.name)].has_extras
    ]:
        raise ValueError(
            f"{few(samples)} could belong to {' or '.join(groups)}, or to no split. Put the split in each "
            f'name, or name the files of one split by a pattern, such as "{samples[0].parent}/{{a,b}}-*'
            f'{samples[0].suffix}"'
        )
    return {split: Split(partial(_open, group, unnamed)) for split, group in groups.items()}
