"""The rule by which a folder is read.

Only folders with samples count, and reading starts where they first divide. Those folders are the splits if
all are named as splits, or if the ones so named have classes in common that the others lack. They are the
classes if nothing suggests that they hold the classes instead. Otherwise the error gives a path for each
reading.
"""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

from fastaug.pipelines.sources import cifar, formats
from fastaug.pipelines.sources.downloads import DOWNLOADS
from fastaug.pipelines.sources.labels import few, ids_of
from fastaug.pipelines.sources.layout import classes, lists, tabled, zips
from fastaug.pipelines.sources.layout.classes import Known, Level, one_split
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import noting
from fastaug.pipelines.sources.splits import (
    HELD_OUT,
    OTHER,
    TRAIN,
    WHOLE,
    Split,
    SplitName,
    split_in_name,
    split_named,
)
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice

_PUBLISHED = (*cifar.FOLDERS, DOWNLOADS["tiny-imagenet"].folder)


def _with_samples(root: Folder) -> list[Folder]:
    """Data files count in a folder named as a split, or where nothing else is there to read."""
    any_counts = not root.branches and not formats.in_folder(root)
    return [
        folder
        for folder in root.subfolders
        if folder.holds_pictures
        or ((any_counts or split_in_name(folder.name)) and formats.holds_data(folder))
    ]


def _inner_names(folder: Folder) -> list[str]:
    return [each.name for each in classes.unwrapped(folder).branches]


def _share_classes(first: Folder, second: Folder) -> bool:
    return max(ids_of(_inner_names(first), _inner_names(second)), default=-1) >= 0


def _as_splits(root: Folder, named: Mapping[Folder, SplitName]) -> str:
    names = [folder.path.name for folder, name in named.items() if name.split != OTHER]
    return (
        f'"{glob.escape(str(root))}/{{{",".join(names)}}}"' if len(names) > 1 else str(root.path / names[0])
    )


def _are_splits(root: Folder, named: Mapping[Folder, SplitName], others: Sequence[Folder]) -> bool:
    """Whether the folders that are `named` as splits are splits, and not classes like the `others`."""
    labelled = [each for each in named if one_split(each, lambda: None, is_split=True).labelled]
    pairs = [pair for pair in combinations(named, 2) if named[pair[0]].rest == named[pair[1]].rest]
    related = any(
        _share_classes(*pair) or (pair in pairs and not all(map(_inner_names, pair)))
        for pair in combinations(labelled, 2)
    )
    if not others and (len(named) == 1 or pairs or related):
        return True
    if related and not any(_share_classes(other, each) for other in others for each in labelled):
        return True
    if others and not labelled:
        # Flat folders can only be classes, or splits whose labels are kept elsewhere, as in train.csv.
        tables = {Path(name).stem for name in root.other_files}
        are_words = all({each.name.lower() for each in pair} == {"train", "test"} for pair in pairs)
        if are_words and not any(each.name in tables for each in named):
            return False
    names = few([each.name for each in named])
    reading = f"{names} are splits" if len(named) > 1 else f"{names} is a split"
    raise classes.ambiguous(root, reading, _as_splits(root, named))


def _from_folders(root: Path, folders: Mapping[Folder, str], known: Known) -> dict[str, Split]:
    """The splits, given the one that each folder is named after."""
    found: dict[str, Split] = {}
    used = []

    def training_classes() -> Sequence[str] | None:
        listed = found[TRAIN].classes if TRAIN in found else None
        return known() or (listed() if listed else None)

    for name in (TRAIN, *HELD_OUT):
        its_known = known if name == TRAIN else training_classes
        splits = {
            each: one_split(each, its_known, is_split=True) for each in folders if folders[each] == name
        }
        fitting = [each for each in splits if splits[each].labelled] or list(splits)[:1]
        fitting = [each for each in fitting if split_named(each.name)] or fitting
        if len(fitting) > 1:
            raise ValueError(
                f"{root} has two folders for one split among {few([each.name for each in fitting])}; "
                f'give the path of one, or name those to use, as in "{root}/{{train,val}}"'
            )
        if fitting:
            found[name] = splits[fitting[0]]
            used += fitting if found[name].labelled else []
    unused = [each for each in folders if each not in used]
    flat = [each for each in unused if each.holds_pictures and not _inner_names(each)]
    found = noting(found, flat, "no labels", warn=False)
    return noting(found, [each for each in unused if each not in flat], "not a split in use", warn=True)


def _split_folders(root: Folder, inside: Sequence[Folder], known: Known) -> dict[str, Split]:
    named = {folder: name for folder in inside if (name := split_in_name(folder.name))}
    others = [folder for folder in inside if folder not in named]
    if all(name.split == OTHER for name in named.values()):
        return {}
    if others and (split_named(root.name) or classes.are_known(inside, known)):
        return {}
    if not _are_splits(root, named, others):
        return {}
    found = _from_folders(root.path, {folder: name.split for folder, name in named.items()}, known)
    return noting(found, others, "not named as a split", warn=True)


def _listed(root: Folder) -> dict[str, Split]:
    holders = [each for each in root.branches if len(root.branches) == 1 or classes.is_container(each)]
    if len(holders) != 1 or not holders[0].branches:
        return {}
    others = [each for each in root.branches if each not in holders]
    return noting(
        lists.listed_splits(root, classes.unwrapped(holders[0])), others, "in no split's list", warn=True
    )


def _splits(root: Folder, known: Known) -> dict[str, Split]:
    """The splits at or below `root`, or its data files; none if it is a single split of images."""
    found = _search(root, known)
    if found and root.has_pictures:
        return noting(found, [f"{few(root.pictures)} in {root}"], "in no split", warn=True)
    return found


def _search(root: Folder, known: Known) -> dict[str, Split]:
    if found := formats.published_in(root):
        return found
    inside = _with_samples(root)
    below = _splits(inside[0], known) if len(inside) == 1 else {}
    if len(below) > 1:
        return below
    if found := _split_folders(root, inside, known):
        return found
    if published := [folder for folder in root.subfolders if folder.name in _PUBLISHED]:
        if len(published) > 1:
            raise ValueError(f"{root} holds several data sets, so name one: {few(published)}")
        return in_folder(published[0], known)
    if found := below or _listed(root):
        return found
    if root.branches:
        return {}
    if files := formats.in_folder(root) or cifar.archives_in(root.path, root.other_files):
        return formats.among_files(files, were_listed=False)
    if len(inside) > 1:
        raise ValueError(
            f"{root} holds several data sets, so name one, or their files by a pattern: {few(inside)}"
        )
    return {}


def _zipped(root: Folder, known: Known) -> dict[str, Split]:
    """The splits of a folder that has archives and no other samples."""
    if root.holds_pictures:
        return {}
    if zips.inside(root.path):
        raise ValueError(
            f"{root} holds no image files; if it holds a data set in another form, unpack it first"
        )
    archives = [root.path / name for name in root.other_files if suffix_of(name) == zips.SUFFIX]
    if not archives or formats.holds_data(root):
        return {}
    if len(archives) > 1 and not all(split_in_name(path.stem) for path in archives):
        raise ValueError(f"{root} holds several archives, so name one: {few(archives)}")
    return in_matches(archives, known, are_classes=False)


def in_folder(root: Folder, known: Known) -> dict[str, Split]:
    """The splits of the data set in a folder."""
    if found := tabled.splits_in(root, NO_CHOICE) or _zipped(root, known) or _splits(root, known):
        return found
    if classes.is_unlabelled(root, known):
        return {WHOLE: Split(partial(classes.open_unlabelled, root), labelled=False)}
    return {WHOLE: replace(one_split(root, known, is_split=bool(split_named(root.name))), labelled=True)}


def _named_level(parent: Folder, folders: Sequence[Folder]) -> Split:
    return classes.from_level(lambda: Level([parent], classes.class_folders(folders)))


def in_matches(paths: Sequence[Path], known: Known, *, are_classes: bool) -> dict[str, Split]:
    """The folders that a pattern matches. Unless they `are_classes`, they may be splits."""
    groups: dict[Path, list[Folder]] = {}
    for path in paths:
        groups.setdefault(path.parent if are_classes else path, []).append(Folder(path))
    if are_classes:
        groups = {
            path: each for path, each in groups.items() if any(f.holds_pictures for f in each)
        } or groups
    if len(groups) == 1:
        ((path, folders),) = groups.items()
        return {WHOLE: _named_level(Folder(path), folders)} if are_classes else in_folder(folders[0], known)
    root = Path(os.path.commonpath(list(groups)))
    named = {path: name.split for path in groups if (name := split_in_name(str(path.relative_to(root))))}
    if len(set(named.values()) - {OTHER}) == len(groups):
        if are_classes:
            return {named[path]: _named_level(Folder(path), folders) for path, folders in groups.items()}
        return _from_folders(root, {groups[path][0]: split for path, split in named.items()}, known)
    if are_classes or len(named) == len(groups) or any(path.parent != root for path in groups):
        raise ValueError(f"each of {few(list(groups))} must be named after a different split")
    parent, folders = Folder(root), [folder for (folder,) in groups.values()]
    classes.check_classes(parent, [each for each in folders if each.holds_pictures], may_be_splits=True)
    return {WHOLE: _named_level(parent, folders)}


def training_beside(path: Path, choice: Choice, *, holds_classes: bool) -> Split | None:
    """For a held-out folder that is opened by its own path, or by its wrapper's, the training folder."""
    for held_out in (path, path.parent):
        named = split_in_name(held_out.name)
        if not named or named.split not in HELD_OUT:
            continue
        if held_out != path and classes.unwrapped(Folder(held_out)).path != path:
            continue
        wanted = SplitName(TRAIN, named.rest)
        beside = [each for each in Folder(held_out.parent).subfolders if split_in_name(each.name) == wanted]
        for folder in sorted(beside, key=lambda each: not split_named(each.name)):
            if holds_classes and folder.branches and held_out == path:
                return _named_level(folder, folder.subfolders)
            if (split := one_split(folder, lambda: None, is_split=True)).labelled:
                return split
            if found := tabled.splits_in(folder, choice):
                return found.get(TRAIN) or found.get(WHOLE)
    return None
