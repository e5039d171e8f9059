"""A folder tree that is listed only as far as it is asked about, and only once."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fastaug.pipelines.sources.labels import class_name
from fastaug.pipelines.sources.layout import zips
from fastaug.pipelines.sources.layout.names import PICTURES, is_clutter, suffix_of

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def _is_picture(entry: os.DirEntry[str]) -> bool:
    if "." in entry.name:
        return suffix_of(entry.name) in PICTURES
    with suppress(OSError):  # scrapers leave photographs without an extension
        if entry.is_file():
            return zips.read_bytes(Path(entry.path), 4).startswith(_SIGNATURES)
    return False


def _in_order(names: list[str]) -> list[str]:
    """The same on every system."""
    return sorted(names, key=None if "".join(names).isascii() else class_name)


class _Listing(NamedTuple):
    pictures: list[str]
    others: list[str]
    folders: list["Folder"]
    picture_suffixes: set[str]


class Folder:
    """Clutter is left out. Links are followed, except back up to a folder that holds them."""

    def __init__(self, path: Path, above: tuple[str, ...] = ()) -> None:
        self.path, self.name = path, class_name(os.path.basename(os.path.abspath(path)))
        if zips.is_archive(path):
            self.name = self.name[: -len(zips.SUFFIX)]
        is_plain = above and not path.is_symlink()
        self._real = (*above, os.path.join(above[-1], path.name) if is_plain else os.path.realpath(path))

    def __str__(self) -> str:
        return str(self.path)

    @cached_property
    def _listing(self) -> _Listing:
        pictures, others, folders = [], [], []
        suffixes: set[str] = set()
        usual = "/"  # the last picture's extension, which spares most files any further test
        with zips.scandir(self.path) as entries:
            for entry in entries:
                name = entry.name
                if name.endswith(usual) and name[0] != "." and not entry.is_dir():
                    pictures.append(name)
                elif is_clutter(name):
                    continue
                elif entry.is_dir():
                    folders.append(name)
                elif _is_picture(entry):
                    pictures.append(name)
                    suffixes.add(suffix := suffix_of(name))
                    usual = name[-len(suffix) :] if suffix else usual
                else:
                    others.append(name)
        inside = (Folder(self.path / name, self._real) for name in _in_order(folders))
        kept = [folder for folder in inside if folder._real[-1] not in self._real]
        return _Listing(pictures, _in_order(others), kept, suffixes)

    @property
    def pictures(self) -> list[str]:
        """The names of its own pictures, also of those in formats that cannot be read."""
        return _in_order(self._listing.pictures)

    @property
    def picture_suffixes(self) -> set[str]:
        return self._listing.picture_suffixes

    @property
    def other_files(self) -> list[str]:
        return self._listing.others

    @property
    def subfolders(self) -> list["Folder"]:
        return self._listing.folders

    @cached_property
    def has_pictures(self) -> bool:
        """Whether any lie directly in it. The first entry of a class folder settles that."""
        if "_listing" not in vars(self):
            with zips.scandir(self.path) as entries:
                first = next(entries, None)
                if first and not is_clutter(first.name) and not first.is_dir() and _is_picture(first):
                    return True
        return bool(self._listing.pictures)

    @cached_property
    def _searched(self) -> list["Folder"]:
        """The subfolders, but not those of ImageNet's Annotations/, which has half a million XML files."""
        if self.name.lower() != "annotations":
            return self.subfolders
        first = self
        while first.subfolders and not first.has_pictures:
            first = first.subfolders[0]
        is_xml = not first.has_pictures and set(map(suffix_of, first.other_files)) == {".xml"}
        return (
            [first] if is_xml and first.path.parent not in (self.path, self.path.parent) else self.subfolders
        )

    @cached_property
    def holds_pictures(self) -> bool:
        return self.has_pictures or any(folder.holds_pictures for folder in self._searched)

    @cached_property
    def branches(self) -> list["Folder"]:
        """The subfolders with pictures at any depth."""
        return [folder for folder in self._searched if folder.holds_pictures]

    @property
    def is_empty(self) -> bool:
        return not self.holds_pictures and not any(folder.other_files for folder in self.walk())

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self._searched:
            yield from folder.walk()

    def picture_paths(self) -> list[str]:
        """The absolute path of every picture at any depth, in the order of their names."""
        start = os.path.join(self.path.absolute(), "")
        if not self.subfolders:
            return [start + name for name in self.pictures]
        below = {folder.path.name: folder.picture_paths() for folder in self.subfolders}
        names = _in_order([*below, *self._listing.pictures])
        return [path for name in names for path in below.get(name, (start + name,))]
