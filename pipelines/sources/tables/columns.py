"""Which column of a table holds what, and how a user says so: labels.csv#image=file#label=breed."""

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.splits import OTHER, split_in_name

_CHOICE = re.compile("#(image|label|split|folder)=")
_LABELS = {"label", "labels", "finelabel", "coarselabel", "class", "classes", "target", "category", "cls"}
_LABELS |= {kind + end for kind in ("label", "class", "category") for end in ("id", "name", "idx", "index")}
_SPLITS = {"split", "splits", "set", "subset", "dataset", "partition", "usage", "phase"}
_VALIDATION_FLAGS = {"isvalid", "isval", "istest", "istrain", "istraining"}
_NO_CLASSES = {"", "id", "index", "idx", "imageid", "imgid", "filename", "path", "url", "width", "height"}
_NO_CLASSES |= {"text", "caption", "prompt", "description", "unnamed0", "indexlevel0", "fold", "kfold"}
_NO_CLASSES |= {"note", "notes", "remark", "remarks", "comment", "comments"}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(frozen=True)
class Choice:
    """The columns that the user has named. None is left to us, and "" says that there is no such column."""

    image: str | None = None
    label: str | None = None
    split: str | None = None
    folder: str | None = None  # where a table's images are


NO_CHOICE = Choice()


def chosen_in(source: str) -> tuple[str, Choice]:
    """The path or address, and the choices that follow it."""
    if os.path.exists(source):
        return source, NO_CHOICE
    path, *rest = _CHOICE.split(source)
    return path, Choice(**dict(zip(rest[::2], rest[1::2], strict=True)))


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_label_name(name: str) -> bool:
    return plain(name) in _LABELS


def is_split_name(name: str) -> bool:
    return plain(name) in _SPLITS | _VALIDATION_FLAGS


def is_heading(cell: str) -> bool:
    return bool(cell) and plain(cell) in _LABELS | _SPLITS | _NO_CLASSES | {"image", "file", "name"}


def is_row_number(cells: Sequence[str | None]) -> bool:
    """As in the column without a name that pandas and R write first."""
    return all(cell and cell.isdecimal() for cell in cells) and len(set(cells)) > len(cells) / 2


def splits_in(column: str, values: Sequence[object], is_chosen: bool) -> np.ndarray | None:
    """The split of each row, if every value in the column names one."""
    spellings, places = np.unique(np.array([str(value).strip() for value in values]), return_inverse=True)
    if plain(column) in _VALIDATION_FLAGS:
        meant = split_in_name(plain(column).removeprefix("is"))
        truths = [_TRUTHS.get(each.lower()) for each in spellings]
        if meant is None or None in truths:
            return None
        rest = "test" if meant.split == "train" else "train"
        return np.array([meant.split if truth else rest for truth in truths])[places]
    named = [split_in_name(unicodedata.normalize("NFKC", each)) for each in spellings.tolist()]
    if not any(each and each.split != OTHER for each in named):
        return None
    if not (is_chosen or is_split_name(column)) and not all(each and not each.rest for each in named):
        return None
    if unknown := [each for each, name in zip(spellings, named, strict=True) if not name and each != "None"]:
        raise ValueError(f"the column {column} must say train, val or test, not {few(unknown)}")
    return np.array([each.split if each else OTHER for each in named])[places]


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]
    table: str  # what an error calls it
    choice: Choice
    is_file: bool = True  # or else a DataFrame

    def advice(self, role: str, example: str) -> str:
        if self.is_file:
            return f'name the column after the path, as in "{self.table}#{role}={example}"'
        return f"keep only the columns to use, or call that one {role!r}"

    def given(self, role: str) -> str | None:
        name: str | None = getattr(self.choice, role)
        if name and name not in self.names:
            raise ValueError(f"{self.table} has no column {name!r}; its columns are {few(self.names, 30)}")
        return name

    def only(self, role: str, candidates: Sequence[str]) -> str:
        if name := self.given(role):
            return name
        if len(candidates) == 1:
            return candidates[0]
        if not self.is_file and role in candidates:
            return role
        options = candidates or self.names
        raise ValueError(
            f"cannot tell which column of {self.table} holds the {role}: {few(options, 30)}; "
            + self.advice(role, options[-1])
        )

    def split(
        self, cells: Callable[[str], Sequence[Any]], taken: Collection[str]
    ) -> tuple[str | None, np.ndarray | None]:
        """The column that gives each row's split, if any, and those splits."""
        if (given := self.given("split")) == "":
            return None, None
        free = [name for name in self.names if name not in (*taken, self.choice.label)]
        found = {}
        for name in [given] if given else [name for name in free if not is_label_name(name)]:
            if not given and not is_split_name(name) and not split_in_name(str(cells(name)[0])):
                continue
            if (values := splits_in(name, cells(name), bool(given))) is not None:
                found[name] = values
            elif given or plain(name) in {"split", "partition"} | _VALIDATION_FLAGS:
                ignoring = f'give the path "{self.table}#split="' if self.is_file else "drop it"
                raise ValueError(
                    f"the column {name} of {self.table} must say train, val or test, not "
                    f"{few(sorted(set(map(str, cells(name)))))}; to use every row, {ignoring}"
                )
        if not found:
            return None, None
        return (name := self.only("split", list(found))), found[name]

    def label(self, taken: Collection[str | None], declared: Collection[str] = ()) -> str | None:
        """The column of labels among those not `taken`, or None in a table without labels."""
        if self.given("label") is not None:
            return self.choice.label or None
        free = [name for name in self.names if name not in taken]
        named = [name for name in free if name in declared or is_label_name(name)]
        candidates = named or [name for name in free if plain(name) not in _NO_CLASSES]
        return self.only("label", candidates) if candidates else None
