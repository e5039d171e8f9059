"""Finding the class folders of one split: they are where its tree first divides."""

import glob
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from fastaug.pipelines.sources import formats
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import by_class, file_source, images_in
from fastaug.pipelines.sources.labels import few, ids_of, in_class_order
from fastaug.pipelines.sources.layout import lists, zips
from fastaug.pipelines.sources.layout.names import CONTAINERS, suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.splits import Split, split_in_name

Known = Callable[[], Sequence[str] | None]  # the classes that the user or the training split has given
_TABLES = frozenset({".csv", ".tsv", ".json", ".jsonl", ".mat", ".parquet", ".txt", ".xls", ".xlsx", ".xml"})


class Level(NamedTuple):
    way: list[Folder]  # from the split's folder down to the one that holds the classes
    classes: list[Folder]


def is_container(folder: Folder) -> bool:
    """Whether it is named for the kind of files in it, and so says nothing of what they show."""
    return folder.name.lower() in CONTAINERS


def are_known(folders: Sequence[Folder], known: Known) -> bool:
    classes = known()
    return bool(classes and folders) and -1 not in ids_of((each.name for each in folders), classes or ())


def as_classes(folder: Folder) -> str:
    """The path that makes its subfolders the classes, in quotes that a shell needs too."""
    return f'"{glob.escape(str(folder))}/*"'


def ambiguous(folder: Folder, reading: str, path: object) -> ValueError:
    names = few([each.name for each in class_folders(folder.subfolders) or folder.branches])
    return ValueError(
        f"{folder} can be read in two ways. If {reading}, give the path {path}. "
        f"If its folders ({names}) are the classes, give the path {as_classes(folder)}"
    )


def class_folders(folders: Sequence[Folder]) -> list[Folder]:
    """An empty folder counts, so that it shifts no other's id. A folder of other files does not."""
    return [each for each in folders if each.holds_pictures or (each.is_empty and not is_container(each))]


def _only_wraps(inner: Folder, outer: Folder) -> bool:
    """images/ in a split, or train.zip unpacked into a folder of its own name."""
    named, outer_named = split_in_name(inner.name), split_in_name(outer.name)
    if inner.name == outer.name and zips.is_archive(outer.path):  # a folder that was zipped whole
        return True
    return is_container(inner) or bool(named and outer_named and named.split == outer_named.split)


def unwrapped(split: Folder) -> Folder:
    """The folder in which a split's class folders must be, or else its unlabelled images are."""
    folder = split
    while not folder.has_pictures and len(folder.branches) == 1 and _only_wraps(folder.branches[0], split):
        folder = folder.branches[0]
    return folder


def _divides(folder: Folder) -> bool:
    return bool(folder.branches) and (
        len(class_folders(folder.subfolders)) > 1 or _divides(folder.branches[0])
    )


def _way_down(top: Folder, known: Known) -> list[Folder]:
    way = [top]
    while len((folder := way[-1]).branches) == 1 and (only := folder.branches[0]).branches:
        if _only_wraps(only, top) and (not are_known([only], known) or are_known(only.branches, known)):
            way.append(only)
        elif are_known([only], known) or not _divides(only):
            break
        elif only.has_pictures or len(class_folders(folder.subfolders)) > 1:
            raise ambiguous(folder, f"the classes are in {only.name}", only)
        else:
            way.append(only)
    return way


def _is_table(name: str) -> bool:
    return suffix_of(name) in _TABLES and not name.lower().startswith(("readme", "licen"))


def _check_lone_class(way: list[Folder], only: Folder) -> None:
    """One folder of images is no class if something near it may hold their labels, or be the real data."""
    beside = [
        name for folder in way for name in folder.other_files if _is_table(name) or formats.is_data(name)
    ]
    beside += [f"{each.name}/" for each in way[-1].subfolders if each is not only and not each.is_empty]
    if beside := beside + way[-1].pictures:
        raise ValueError(
            f"{only} is the only folder of images, and lies beside {few(beside)}. Put the images in one "
            f"subfolder for each class, or give the path of a table of labels. If they have no labels, "
            f"give the path {only}; if they are all of one class, give the path {as_classes(way[-1])}"
        )


def check_classes(parent: Folder, folders: Sequence[Folder], *, may_be_splits: bool) -> None:
    """Stop if these folders, which hold pictures, may each hold the classes instead of being them."""
    if len(folders) < 2:
        return
    if containers := sorted(filter(is_container, folders), key=lambda each: not each.branches):
        raise ambiguous(parent, f"{containers[0].name} holds the data set", containers[0])
    if may_be_splits:
        _check_undivided(parent, folders)


def _first_division(folder: Folder) -> list[str]:
    while len(folder.branches) == 1:
        folder = folder.branches[0]
    return [each.name for each in folder.branches]


def _check_undivided(parent: Folder, folders: Sequence[Folder]) -> None:
    divided = {each: names for each in folders if not each.has_pictures and (names := _first_division(each))}
    holders: dict[str, set[Folder]] = {}
    for folder, inside in divided.items():
        if len(divided) == 1 and len(inside) >= len(folders):  # a data set beside figures/ or samples/
            raise ambiguous(parent, f"{folder.name} holds the data set", folder)
        if len({named.split for name in inside if (named := split_in_name(name)) and not named.rest}) > 1:
            raise ambiguous(parent, f"{folder.name} holds the splits", folder)
        earlier = [other for name in inside for other in holders.get(name, ())]
        if len(set(earlier)) < len(earlier):
            other = max(earlier, key=earlier.count)
            reading = f"{other.name} and {folder.name} are parts that hold the classes ({few(inside)})"
            raise ambiguous(parent, reading, f"of one, such as {other}, or rename them train and val")
        for name in inside:
            holders.setdefault(name, set()).add(folder)


def _unlabelled(folder: Folder) -> ValueError:
    if not folder.holds_pictures:
        return ValueError(f"no images found in {folder}; expected one subfolder of images for each class")
    advice = "put them in one subfolder for each class"
    if named := split_in_name(folder.name):
        advice += f", or, for ImageNet, put LOC_{named.split}_solution.csv beside that folder"
        advice += (
            f". If {folder.name} is itself a class, give the path {as_classes(Folder(folder.path.parent))}"
        )
    return ValueError(
        f"the images in {folder} have no labels; {advice}. To read them as they are, give the path {folder}"
    )


def open_unlabelled(folder: Folder) -> Source:
    source = file_source(folder.path, images_in(folder), None)
    passed_over(source).count(name for each in folder.walk() for name in each.other_files)
    return source


def is_unlabelled(root: Folder, known: Known) -> bool:
    """Whether all its images lie in one folder that is not named for a class, and no file labels them."""
    flat = unwrapped(root)
    if not flat.has_pictures or flat.branches or formats.in_folder(flat) or lists.labels_for(root, flat):
        return False
    beside = len(root.subfolders) > 1 or any(
        _is_table(name) or formats.is_data(name) for name in root.other_files
    )
    return flat is root or not (beside or are_known([flat], known))


def _level(top: Folder, known: Known, is_split: bool) -> Level:
    way = _way_down(top, known)
    branches, classes = way[-1].branches, class_folders(way[-1].subfolders)
    if not branches:
        raise _unlabelled(top)
    if not are_known(branches, known):
        if is_split and not unwrapped(top).branches:
            raise _unlabelled(top)
        if len(classes) == 1 or (len(branches) == 1 and is_container(branches[0]) and classes != branches):
            _check_lone_class(way, branches[0])
        check_classes(way[-1], branches, may_be_splits=not is_split)
    return Level(way, classes)


def open_level(level: Level) -> Source:
    paths: dict[str, list[str]] = {}
    for folder in level.classes:
        paths.setdefault(folder.name, []).extend(images_in(folder))
    source = by_class(level.way[-1].path, paths)
    left = passed_over(source)
    left.count(name for folder in level.classes for each in folder.walk() for name in each.other_files)
    used = {folder.path for folder in (*level.way, *level.classes)}
    for folder in level.way:
        left.count(folder.other_files)
        left.places += [
            f"{each} (no images)"
            for each in folder.subfolders
            if not (each.path in used or each.holds_pictures)
        ]
        if loose := folder.pictures:
            left.leave(f"{few(loose)} in {folder} (in no class folder)")
    return source


def from_level(find: Callable[[], Level]) -> Split:
    level = cache(find)
    return Split(lambda: open_level(level()), lambda: in_class_order({each.name for each in level().classes}))


def one_split(folder: Folder, known: Known, *, is_split: bool) -> Split:
    """A folder of class folders, of images that a file labels, or of data files."""
    if not folder.holds_pictures or (not folder.branches and formats.in_folder(folder)):
        holders = [each for each in folder.walk() if formats.in_folder(each)]
        if holders:
            return Split(partial(formats.open_folders, folder, holders))
    flat = unwrapped(folder)
    if labels := lists.labels_for(folder, flat):
        return Split(partial(lists.open_labelled, folder.path, flat, labels))
    split = from_level(partial(_level, folder, known, is_split))
    return split if flat.branches or not is_split else Split(split.open, labelled=False)
