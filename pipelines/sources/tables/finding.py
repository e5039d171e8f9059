"""Finding the image files that a table names, which it may have done on another machine."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fastaug.pipelines.sources.labels import class_name
from fastaug.pipelines.sources.layout import zips
from fastaug.pipelines.sources.layout.names import CONTAINERS, is_clutter, is_picture
from fastaug.pipelines.sources.splits import split_in_name

_PROBES = 64
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


def _folded(name: str) -> str:
    return class_name(name).casefold()


class _Directory:
    def __init__(self, path: str) -> None:
        self.path, self.files, self.folders = os.path.join(path, ""), set[str](), set[str]()
        with suppress(OSError), zips.scandir(path) as entries:
            for entry in entries:
                (self.folders if entry.is_dir() else self.files).add(entry.name)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """Windows ignores case, macOS stores accents apart, and an id has no extension."""
        found: dict[str, list[str]] = {}
        for name in filter(is_picture, sorted(self.files)):
            for spelling in (name, name.rpartition(".")[0]):
                found.setdefault(_folded(spelling), []).append(name)
        return found

    def file(self, name: str) -> str | None:
        if name in self.files:
            return self.path + name
        names = self._spellings.get(_folded(name), [])
        if len(names) > 1:
            names = [each for each in names if each.rpartition(".")[0] == name] or names
        if len(names) > 1:
            raise ValueError(f"{name} could be any of {', '.join(names)} in {self.path}; give its whole name")
        return self.path + names[0] if names else None

    def folder(self, name: str) -> str:
        alike = (
            [] if name in self.folders else [each for each in self.folders if _folded(each) == _folded(name)]
        )
        return self.path + (alike[0] if len(alike) == 1 else name)


class Reading(NamedTuple):
    """A folder that the paths start from, after losing a beginning that they share."""

    folder: str
    dropped: str = ""


def _slashed(cell: str) -> str:
    return cell.replace("\\", "/")


class Finder:
    """Lists each folder once, which is quicker than asking after each file."""

    def __init__(self, home: Path, split: str, *, looks_around: bool) -> None:
        self.home, self._split, self._looks_around = os.path.abspath(home), split, looks_around
        self._listed: dict[str, _Directory] = {}
        self._reached: dict[tuple[str, str], _Directory] = {}

    def _directory(self, path: str) -> _Directory:
        if path not in self._listed:
            self._listed[path] = _Directory(path)
        return self._listed[path]

    def find(self, reading: Reading, cell: str) -> str | None:
        way, slash, name = _slashed(cell).removeprefix(reading.dropped).rpartition("/")
        if (key := (reading.folder, way + slash)) not in self._reached:
            path = os.path.expanduser(way + slash)
            if not os.path.isdir(whole := os.path.join(reading.folder, path)):
                whole = "/" if path.startswith("/") else reading.folder
                for step in filter(None, path.split("/")):
                    whole = self._directory(whole).folder(step)
            self._reached[key] = self._directory(whole if ".." in whole else os.path.normpath(whole))
        return self._reached[key].file(name)

    def _below(self, folder: str) -> list[str]:
        names = sorted(self._directory(folder).folders)
        return [os.path.join(folder, name) for name in names if not is_clutter(name)]

    def _usual_below(self, folder: str) -> list[str]:
        named = ((path, os.path.basename(path)) for path in self._below(folder))
        return [path for path, name in named if name.lower() in CONTAINERS or split_in_name(name)]

    def circles(self) -> Iterator[list[str]]:
        """The folders to try, nearest first: the table's own, those in it, and those around it."""
        yield [self.home]
        if self._looks_around:
            yield (inner := self._below(self.home))
            yield [path for folder in inner for path in self._usual_below(folder)]
            parent = os.path.dirname(self.home)
            yield [parent, *(path for path in self._usual_below(parent) if not self._is_held_out(path))]
            yield [os.getcwd()]

    def _readings(self, folder: str, probes: Sequence[str]) -> Iterator[Reading]:
        yield Reading(folder)
        ways = [cell for cell in probes if "/" in cell]
        shared = os.path.commonprefix([cell for cell in ways if is_picture(cell)] or ways)  # noqa: RUF071
        is_moved = self._looks_around and _ABSOLUTE.match(shared)
        for slash in re.finditer("/", shared):
            dropped = shared[: slash.end()]
            last = _folded(dropped.split("/")[-2])
            named, here = split_in_name(last), split_in_name(os.path.basename(folder))
            is_elsewhere = named and here and named.split != here.split
            if last == _folded(os.path.basename(folder)) or (
                is_moved and folder == self.home and not is_elsewhere
            ):
                yield Reading(folder, dropped)

    def best(self, cells: Sequence[str], folders: Sequence[str]) -> tuple[float, list[Reading]]:
        """The largest share of these cells that names images from one folder, and the ways to it."""
        probes = [_slashed(cell) for cell in cells[:: len(cells) // _PROBES + 1] if cell]
        scored: dict[str, tuple[Reading, tuple[str, ...]]] = {}
        for folder in dict.fromkeys(folders):
            for reading in self._readings(folder, probes):
                paths = tuple(path for cell in probes if (path := self.find(reading, cell)))
                paths = tuple(path for path in paths if is_picture(path) or "." not in os.path.basename(path))
                if len(paths) > len(scored.get(folder, (reading, ()))[1]):
                    scored[folder] = reading, paths
        most = max((len(paths) for _, paths in scored.values()), default=0)
        tied = list({paths: reading for reading, paths in scored.values() if len(paths) == most}.values())
        own = [each for each in tied if self._is_of_split(each.folder)]
        return most / max(len(probes), 1), own or tied

    def _is_of_split(self, folder: str) -> bool:
        named = split_in_name(os.path.basename(folder))
        return bool(named and named.split == (self._split or "train"))

    def _is_held_out(self, folder: str) -> bool:
        """Validation rows may lie in a training folder, but training rows never in another split's."""
        named = split_in_name(os.path.basename(folder))
        return bool(named and self._split == "train" and named.split != "train")

    def for_split(self, split: str) -> "Finder":
        other = Finder(Path(self.home), split, looks_around=self._looks_around)
        other._listed, other._reached = self._listed, self._reached
        return other

    def others_beside(self, paths: Sequence[str]) -> int:
        """How many pictures in the folders of these files are not among them."""
        used, folders = set(paths), {path[: path.rfind("/") + 1] for path in paths}
        listed = {each.path: each.files for each in self._listed.values() if each.path in folders}
        if sum(map(len, listed.values())) == len(used):
            return 0
        return sum(sum(map(is_picture, names)) for names in listed.values()) - len(used)
