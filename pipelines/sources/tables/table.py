"""A table that names image files and gives their labels, wherever its cells came from."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import file_source
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import is_picture, refuse_foreign
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.splits import OTHER, Split
from fastaug.pipelines.sources.tables.columns import Columns
from fastaug.pipelines.sources.tables.finding import Finder, Reading

_WHOLE_NUMBER, _FRACTION = re.compile(r"(-?\d+)(\.0+)?"), re.compile(r"-?\d*[.,]\d+")
_MOST_CODES = 20  # more distinct fractions than this, in as few rows again, are measurements


class NoImages(FileNotFoundError):
    """A table that names no image file."""


def as_text(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def circles(finder: Finder, folder: str | None) -> Iterable[list[str]]:
    return finder.circles() if folder is None else [[os.path.join(finder.home, os.path.expanduser(folder))]]


def file_columns(cells: Sequence[Sequence[Any]], finder: Finder, folder: str | None) -> list[int]:
    """The columns that name image files. Failing any with extensions, those that hold their ids."""
    texts = [as_text(column[:: len(column) // 64 + 1]) for column in cells]
    shares = [sum(map(is_picture, column)) / max(len(column), 1) for column in texts]
    if any(shares):
        return [at for at, share in enumerate(shares) if share > max(shares) / 2]
    for folders in circles(finder, folder):
        shares = [finder.best(column, folders)[0] * len(set(column)) for column in texts]
        if any(shares):
            return [at for at, share in enumerate(shares) if share > max(shares) / 2]
    return []


@dataclass(frozen=True)
class Table:
    name: str
    columns: Columns
    cells: dict[str, Sequence[Any]]  # by column; an empty cell is None
    holders: list[str]  # the columns that may name the images
    finder: Finder
    where: Callable[[int], str]  # what an error calls a row
    is_text: bool = False  # whether the cells have no types

    def splits(self, split: str, stands_for_folder: bool = False) -> dict[str, Split]:
        """Those that a column gives, or else all the rows as `split`.

        Whoever gave the folder, and not the table, is warned of images that the table leaves out.
        """
        if not self.holders:
            raise NoImages(
                f"no column of {self.name} names an image in or near {self.finder.home}; its columns are "
                f"{few(self.columns.names, 30)}. {self._where_advice()}"
            )
        image = self.columns.only("image", self.holders)
        column, values = self.columns.split(self.cells.__getitem__, [image])
        label = self.columns.label([*self.holders, image, column])
        rows = {split: np.arange(len(self.cells[image]))}
        if values is not None:
            rows = {name: np.flatnonzero(values == name) for name in np.unique(values).tolist()}
        left = [self.where(row) for row in rows.pop(OTHER, np.arange(0)).tolist()]
        notes = [f"{few(left)} (its {column} is not train, val or test)"] if left else []
        return {
            name: Split(
                partial(self._open, name, some.tolist(), image, label, notes, stands_for_folder),
                labelled=label is not None
                and any(self.cells[label][row] is not None for row in some.tolist()),
            )
            for name, some in rows.items()
        }

    def _where_advice(self) -> str:
        if self.columns.is_file:
            return f'If the images are elsewhere, say where, as in "{self.columns.table}#folder=PATH"'
        return "A path that is not absolute starts from the working directory"

    def _nearest(self, finder: Finder, cells: list[str]) -> tuple[float, list[Reading]]:
        most, readings = 0.0, [Reading(finder.home)]
        for folders in circles(finder, self.columns.choice.folder):
            share, found = finder.best(cells, folders)
            if share > most:
                most, readings = share, found
            if most > 0.5:
                break
        return most, readings

    def _reading(self, finder: Finder, cells: list[str], labels: list[str]) -> tuple[Reading, list[str]]:
        """Where the paths start, and the paths. Bare names may lie in a folder for each label."""
        share, readings = self._nearest(finder, cells)
        found = Path(readings[0].folder)
        if labels and (share < 1 or found.name in labels or not found.is_relative_to(finder.home)):
            longer = [f"{label}/{cell}" for label, cell in zip(labels, cells, strict=True)]
            if (other := self._nearest(finder, longer))[0] >= max(share, 0.5):
                readings, cells = other[1], longer
        if len(readings) > 1:
            folders = [os.path.relpath(each.folder, finder.home) for each in readings]
            raise ValueError(
                f"the images of {self.name} could be those in any of {few(folders)}; "
                f'name the folder, as in "{self.columns.table}#folder={folders[0]}"'
            )
        return readings[0], cells

    def _paths(self, split: str, rows: list[int], image: str, label: str | None) -> list[str]:
        cells, finder = as_text([self.cells[image][row] for row in rows]), self.finder.for_split(split)
        labels = as_text([self.cells[label][row] for row in rows]) if label and self.columns.is_file else []
        reading, cells = self._reading(finder, cells, labels)
        paths = [finder.find(reading, cell) or "" for cell in cells]
        if missing := [at for at, path in enumerate(paths) if not path]:
            named = [f"{cells[at] or 'an empty cell'} ({self.where(rows[at])})" for at in missing]
            advice = f". {self._where_advice()}" * (len(missing) == len(rows))
            raise FileNotFoundError(
                f"{len(missing):,} of the {len(rows):,} files in {self.name} cannot be found "
                f"from {reading.folder}: {few(named)}{advice}"
            )
        for path in {path[path.rfind(".") :]: path for path in paths}.values():
            refuse_foreign(path)
        return paths

    def _text_labels(self, labels: list[str], column: str) -> list[str]:
        """Text stays text, except that pandas writes 3 as 3.0 in a column with gaps."""
        labels = [label.replace("\N{NO-BREAK SPACE}", " ") for label in labels]
        distinct = set(labels)
        if all(map(_WHOLE_NUMBER.fullmatch, distinct)):
            return [label.partition(".")[0] for label in labels]
        if sum(bool(_FRACTION.fullmatch(each)) for each in distinct) > max(_MOST_CODES, len(labels) / 2):
            raise ValueError(
                f"the column {column} of {self.name} holds measurements, not classes; "
                "for such targets, pass a DataFrame or (paths, targets)"
            )
        return labels

    def _labels(self, rows: list[int], paths: list[str], column: str | None) -> list[Any] | None:
        labels = [self.cells[column][row] for row in rows] if column else []
        blank = [self.where(rows[at]) for at, label in enumerate(labels) if label is None]
        if column is None or len(blank) == len(rows):
            return None
        if blank:
            raise ValueError(f"{self.name} has no {column} in {few(blank)}; fill it in, or remove the row")
        labels = self._text_labels(labels, column) if self.is_text else labels
        if len(set(paths)) < len(paths):
            first: dict[str, Any] = {}
            for row, path, label in zip(rows, paths, labels, strict=True):
                if not np.array_equal(first.setdefault(path, label), label):
                    raise ValueError(
                        f"{self.where(row)} of {self.name} gives {path} a second label, "
                        f"{label} after {first[path]}"
                    )
        return labels

    def _open(
        self, split: str, rows: list[int], image: str, label: str | None, notes: list[str], warn: bool
    ) -> Source:
        paths = self._paths(split, rows, image, label)
        source = file_source(self.name, paths, self._labels(rows, paths, label))
        for note in notes:
            passed_over(source).leave(note)
        is_whole_file = self.columns.is_file and len(rows) == len(self.cells[image])
        if is_whole_file and (others := self.finder.others_beside(paths)) > 0:
            passed_over(source).leave(f"the images that {self.name} does not list ({others:,})", warn=warn)
        return source
