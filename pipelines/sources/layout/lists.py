"""Text files that give the class of each image in a flat folder, or the split of each in class folders."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import by_class, images_in
from fastaug.pipelines.sources.labels import class_name, few, in_class_order
from fastaug.pipelines.sources.layout import zips
from fastaug.pipelines.sources.layout.names import is_picture, suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.splits import HELD_OUT, TRAIN, Split, split_in_name, split_named

_TINY_IMAGENET = "val_annotations.txt"
_SOLUTION_DEPTH = 4  # Kaggle has ILSVRC/Data/CLS-LOC/val beside LOC_val_solution.csv
_CUB_NAMES, _CUB_SPLITS = "images.txt", "train_test_split.txt"
_FIELD = re.compile(r'[^\s,;"]+')
_Line = tuple[str, str]  # what an error calls it, and its text


def _lines(path: Path) -> Iterator[_Line]:
    with naming(name := str(path)):
        text = zips.read_bytes(path).decode("utf-8-sig")
    for number, line in enumerate(text.splitlines(), 1):
        if _FIELD.search(line):
            yield f"line {number} of {name}", line


class _Images:
    """The images under a folder, by the relative paths that lists give, with or without the extension."""

    def __init__(self, folder: Folder) -> None:
        self.folder, self.paths = folder, images_in(folder)
        start = len(os.path.join(folder.path.absolute(), ""))
        self.names = [class_name(path[start:]) for path in self.paths]
        self._places: dict[str, int | None] = {}
        for place, name in enumerate(self.names):
            stem = os.path.splitext(name)[0]
            self._places[stem] = None if stem in self._places else place
        self._places.update((name, place) for place, name in enumerate(self.names))

    def find(self, text: str) -> int | None:
        """The image that a line starts with. Its name may have spaces, and a label may follow it."""
        text = class_name(text).replace("\\", "/").strip(' \t,;"').removeprefix("./").lstrip("/")
        for field in reversed(list(_FIELD.finditer(text))):
            name = text[: field.end()]
            for spelling in (name, name.removeprefix(f"{self.folder.name}/")):
                if (place := self._places.get(spelling)) is not None:
                    return place
        return None


def labels_for(folder: Folder, flat: Folder) -> Path | None:
    """The file that labels a split whose images all lie in `flat`: Tiny-ImageNet's or ImageNet's."""
    if not flat.has_pictures or flat.branches:  # popular scripts sort the images and leave the file behind
        return None
    path, named = folder.path.absolute(), split_in_name(folder.name)
    above = (path, *path.parents[:_SOLUTION_DEPTH]) if named else (path,)
    solutions = (each / f"LOC_{named.split if named else 'val'}_solution.csv" for each in above)
    return next((file for file in (path / _TINY_IMAGENET, *solutions) if zips.is_file(file)), None)


def open_labelled(root: Path, flat: Folder, labels: Path) -> Source:
    """Each line gives an image and then its class. A spreadsheet may have changed what separates them."""
    images = _Images(flat)
    classes: dict[int, str] = {}
    for where, line in _lines(labels):
        fields = _FIELD.findall(line)
        place = images.find(fields[0])
        if place is None and not classes and not is_picture(fields[0]):  # a heading
            continue
        if place is None or len(fields) < 2:
            raise ValueError(f"{where} must give a file in {flat.name}/ and its class: {line!r:.80}")
        if classes.setdefault(place, class_name(fields[1])) != class_name(fields[1]):
            raise ValueError(f"{where} gives {fields[0]} a second class")
    if unlisted := [name for place, name in enumerate(images.names) if place not in classes]:
        raise ValueError(f"{labels} gives no class for {few(unlisted)}")
    paths: dict[str, list[str]] = {}
    for place, path in enumerate(images.paths):
        paths.setdefault(classes[place], []).append(path)
    source = by_class(root, paths)
    passed_over(source).count(flat.other_files)
    return source


def _cub_lists(root: Path) -> dict[str, list[_Line]]:
    """One file numbers the images, and the other gives each number 1 for training or 0 for testing."""
    named = {}
    for where, line in _lines(root / _CUB_NAMES):
        if row := re.match(r'[\s"]*(\d+)[\s,;"]+(.+)', line):
            named[int(row[1])] = where, row[2]
    lists: dict[str, list[_Line]] = {TRAIN: [], "test": []}
    for where, line in _lines(root / _CUB_SPLITS):
        number, *flag = _FIELD.findall(line)
        if not number.isdecimal() and not any(lists.values()):  # a heading
            continue
        if not number.isdecimal() or int(number) not in named or flag not in (["0"], ["1"]):
            raise ValueError(f"{where} must give a number from {_CUB_NAMES}, and 1 or 0: {line!r:.80}")
        lists[TRAIN if flag == ["1"] else "test"].append(named[int(number)])
    return lists


def _list_files(root: Folder) -> dict[str, list[Path]]:
    """The text files that are named after splits, beside the images or in a folder such as meta/."""
    found: dict[str, list[Path]] = {}
    for folder in (root, *(each for each in root.subfolders if not each.holds_pictures)):
        for path in (folder.path / name for name in folder.other_files if suffix_of(name) == ".txt"):
            if (named := split_in_name(path.stem)) and named.split in (TRAIN, *HELD_OUT):
                found.setdefault(named.split, []).append(path)
    return {split: [p for p in paths if split_named(p.stem)] or paths for split, paths in found.items()}


def _places(images: _Images, lines: list[_Line]) -> list[int]:
    places: list[int] = []
    for where, line in lines:
        place = images.find(line)
        if place is None and not places and not re.search(r"[/\\]", line):  # a heading
            continue
        if place is None or "/" not in images.names[place]:
            raise ValueError(f"{where} must give an image in a class folder of {images.folder}: {line!r:.80}")
        places.append(place)
    return sorted(places)


def _check_labels(images: _Images, lines: Iterable[_Line]) -> None:
    """Where lines end in a label, each folder must go with one label and each label with one folder."""
    label_of: dict[str, str] = {}
    folder_of: dict[str, str] = {}
    for where, line in lines:
        if (place := images.find(line)) is None:
            continue
        name, fields = images.names[place], _FIELD.findall(line)
        if len(fields) == len(_FIELD.findall(name)) + 1:
            folder, label = name.partition("/")[0], fields[-1]
            if label_of.setdefault(folder, label) != label or folder_of.setdefault(label, folder) != folder:
                raise ValueError(
                    f"the label in {where} shows that the folders in {images.folder} are not the classes; "
                    "put the images in one subfolder for each class"
                )


def _open_listed(images: _Images, lists: Mapping[str, list[int]], split: str, origin: Path) -> Source:
    paths: dict[str, list[str]] = {name: [] for name in _class_names(images.folder)}
    for place in lists[split]:
        paths[images.names[place].partition("/")[0]].append(images.paths[place])
    source = by_class(images.folder.path, paths)
    source.name += f", as listed in {origin}"
    passed_over(source).count(name for folder in images.folder.walk() for name in folder.other_files)
    if unlisted := set(range(len(images.names))).difference(*lists.values()):
        names = [images.names[place] for place in sorted(unlisted)]
        passed_over(source).leave(f"{few(names)} in {images.folder} (in no split's list)")
    return source


def _class_names(folder: Folder) -> list[str]:
    return in_class_order(each.name for each in folder.subfolders if each.holds_pictures or each.is_empty)


def listed_splits(root: Folder, folder: Folder) -> dict[str, Split]:
    """The splits that lists in `root` make of the class folders in `folder`; none without such lists."""
    if {_CUB_NAMES, _CUB_SPLITS} <= set(root.other_files):
        images, lines = _Images(folder), _cub_lists(root.path)
        origins = dict.fromkeys(lines, root.path / _CUB_SPLITS)
    else:
        files = _list_files(root)
        if TRAIN not in files or len(files) < 2:
            return {}
        images, origins = _Images(folder), {split: paths[0] for split, paths in files.items()}
        lines = {split: list(_lines(path)) for split, path in origins.items()}
        if all(images.find(line) is None for each in lines.values() for _, line in each):
            return {}
        if several := next((paths for paths in files.values() if len(paths) > 1), None):
            raise ValueError(
                f"any of {few(several)} could list one split; call the lists to use train.txt, val.txt "
                f"and test.txt, or give {folder} to read all of its images"
            )
        _check_labels(images, (line for each in lines.values() for line in each))
    lists = {split: _places(images, each) for split, each in lines.items()}
    return {
        split: Split(partial(_open_listed, images, lists, split, origin), partial(_class_names, folder))
        for split, origin in origins.items()
    }
