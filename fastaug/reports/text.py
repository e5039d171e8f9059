"""Making users' names safe to show, whatever the format."""

import unicodedata
from collections.abc import Callable, Hashable, Iterable
from pathlib import PurePosixPath, PureWindowsPath

_UNPRINTABLE = {"Cc", "Cs", "Cn", "Zl", "Zp"}  # Cs: the bytes of a file name that is not UTF-8
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(text: str) -> str:
    """With Python's escapes for characters that would break a line, a file or the order of the text."""
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in _UNPRINTABLE or unicodedata.bidirectional(letter) in _REORDERING
        else letter
        for letter in text
    )


def without_folders(value: object) -> str:
    """A stored setting as text. Of an absolute path, from whichever system, only the last part is left."""
    paths = (PurePosixPath(str(value)), PureWindowsPath(str(value)))
    return next((path.name for path in paths if path.is_absolute()), str(value))


def data_name(data: str | None) -> str:
    return "synthetic data" if data is None else without_folders(data)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def numbers(runs: Iterable[int]) -> str:
    """Ascending numbers of runs, with three or more in a row as a range."""
    stretches = grouped(enumerate(runs), lambda pair: pair[1] - pair[0])
    labels = [[f"#{number}" for _, number in stretch] for stretch in stretches]
    return ", ".join(f"{each[0]} to {each[-1]}" if len(each) > 2 else ", ".join(each) for each in labels)


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items of equal key together, in the order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
