"""Tables of files and labels from CSV, from Parquet, from a DataFrame and from (paths, labels)."""

import os
import sys
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from fastaug.pipelines.decode.user_images import as_array
from fastaug.pipelines.sources.columnar import files as columnar
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import is_picture, suffix_of
from fastaug.pipelines.sources.parts import Part
from fastaug.pipelines.sources.splits import WHOLE, Split, split_in_name, split_within
from fastaug.pipelines.sources.tables import text
from fastaug.pipelines.sources.tables.columns import (
    NO_CHOICE,
    Choice,
    Columns,
    is_heading,
    is_label_name,
    is_row_number,
)
from fastaug.pipelines.sources.tables.finding import Finder
from fastaug.pipelines.sources.tables.table import NoImages, Table, circles, file_columns
from fastaug.pipelines.sources.tables.text import Row

_TOP = 30  # rows that may come before the samples


def _is_sample(row: Row, at: int, below: list[Row]) -> bool:
    """Whether a row is a sample, even if its file is missing, and not a heading or a title."""
    cell = row[at] if at < len(row) else ""
    if is_picture(cell):
        return True
    if any(map(is_heading, row)) or sum(map(bool, row)) < sum(map(bool, below[0])):
        return False
    is_id = not is_picture(below[0][at]) and any(map(str.isdigit, cell))
    return is_id or any(
        mine == theirs != "" for other in below for mine, theirs in zip(row, other, strict=False)
    )


def _first_sample(rows: list[Row], at: int, finder: Finder, folder: str | None) -> int:
    cells = [row[at] if at < len(row) else "" for row in rows[:_TOP]]
    start = next((number for number, cell in enumerate(cells) if is_picture(cell)), None)
    if start is None:
        readings = next(
            (found for each in circles(finder, folder) if (found := finder.best(cells, each)[1])), []
        )
        named = (number for number, cell in enumerate(cells) if readings and finder.find(readings[0], cell))
        start = next(named, min(len(cells), len(rows) - 1))
    while start and _is_sample(rows[start - 1], at, rows[start : start + 1000]):
        start -= 1
    return start


def _header(above: list[Row], width: int) -> Row:
    """The heading among the rows above the samples. A title has one cell, and a row of units may follow."""
    wide = [row for row in above if sum(map(bool, row)) >= min(2, width)]
    return ([row for row in wide if any(map(is_label_name, row))] or wide or [()])[-1]


def _from_text(path: Path, origin: str, choice: Choice, finder: Finder) -> Table:
    lines, rows = text.rows_of(path)
    if not rows:
        raise NoImages(f"{path} is empty")
    found = file_columns(list(zip_longest(*rows[-1000:], fillvalue="")), finder, choice.folder)
    start = _first_sample(rows, found[-1], finder, choice.folder) if found else 1
    header = _header(rows[:start], sum(map(bool, rows[-1])))
    kept = [at for at in range(start, len(rows)) if rows[at] != header]  # tables may have been joined
    cells: dict[str, Sequence[Any]] = {}
    holders = []
    body = [rows[number] for number in kept]
    for at in range(max(map(len, body), default=0)):
        column = [(at < len(row) and row[at]) or None for row in body]
        name = header[at] if at < len(header) else ""
        if header and at >= len(header) and any(column):
            line = lines[kept[next(row for row, cell in enumerate(column) if cell)]]
            raise ValueError(f"line {line} of {path} has more cells than its heading; put its text in quotes")
        if (any(column) or name) and not (header and not name and is_row_number(column)):
            name = name or str(at + 1)
            while name in cells:
                name += "_"
            cells[name] = column
            holders += [name] * (at in found)
    columns = Columns(list(cells) or header, origin, choice)
    return Table(str(path), columns, cells, holders, finder, lambda row: f"line {lines[kept[row]]}", True)


def _typed(name: str, columns: Columns, cells: dict[str, Sequence[Any]], finder: Finder) -> Table:
    found = file_columns(list(cells.values()), finder, columns.choice.folder)
    return Table(name, columns, cells, [columns.names[at] for at in found], finder, "row {}".format)


def _from_file(path: Path, origin: str, choice: Choice, stands_for_folder: bool) -> dict[str, Split]:
    split = split_within(path.stem)
    if not split and (named := split_in_name(path.absolute().parent.name)) and not named.rest:
        split = split_within(named.split)
    finder = Finder(path.parent, split, looks_around=True)
    if suffix_of(path.name) in text.SUFFIXES:
        return _from_text(path, origin, choice, finder).splits(split, stands_for_folder)
    names = columnar.schema_of(part := Part(path)).names
    cells: dict[str, Sequence[Any]] = dict(columnar.read_columns(part, names)[1])
    return _typed(str(path), Columns(names, origin, choice), cells, finder).splits(split, stands_for_folder)


def in_files(
    paths: Sequence[Path], origin: str, choice: Choice = NO_CHOICE, *, were_listed: bool
) -> dict[str, Split]:
    """The splits of one table, or of one for each. Of those found in a folder, some may name no images."""
    found: dict[str, Split] = {}
    origins: dict[str, list[Path]] = {}
    for path in paths:
        try:
            splits = _from_file(path, origin, choice, not were_listed and len(paths) == 1)
        except NoImages:
            if were_listed:
                raise
            continue
        found |= splits
        for name in splits:
            origins.setdefault(name, []).append(path)
    if WHOLE in found and len(found) > 1 and not any(found[name].labelled for name in found if name):
        return {WHOLE: found[WHOLE]} if len(origins[WHOLE]) == 1 else {}
    rivals = [each for name, each in origins.items() if len(each) > 1 or (name == WHOLE and len(found) > 1)]
    if rivals:
        names = list(dict.fromkeys(path for each in origins.values() for path in each))
        raise ValueError(
            f"cannot tell which of these tables to read: {few(names)}. Give the path of one, or of one "
            f'for each split, as in "{names[0].parent}/{{train,val}}{names[0].suffix}"'
        )
    return found


def is_frame(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def frame_cells(frame: Any) -> dict[str, Sequence[Any]]:
    """Its columns, and its index if that holds more than row numbers."""
    if frame.index.name not in frame.columns and frame.index.dtype.kind == "O":
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise ValueError(f"the DataFrame has several columns of one name: {few(list(frame.columns), 30)}")
    return {str(name): frame[name].astype(object).where(frame[name].notna(), None).tolist() for name in frame}


def in_cells(cells: dict[str, Sequence[Any]], name: str) -> dict[str, Split]:
    columns = Columns(list(cells), name, NO_CHOICE, is_file=False)
    return _typed(name, columns, cells, Finder(Path(), WHOLE, looks_around=False)).splits(WHOLE)


def are_paths(images: Any) -> bool:
    if isinstance(images, str | bytes) or not hasattr(images, "__len__") or getattr(images, "ndim", 1) != 1:
        return False
    return isinstance(next(iter(images), None), str | os.PathLike)


def in_pair(paths: Any, labels: Any) -> dict[str, Split]:
    """`labels` may be None, for images that have none."""
    cells: dict[str, Sequence[Any]] = {"image": list(paths)}
    if labels is not None:
        cells["label"] = as_array(labels).tolist()
        if len(labels) != len(paths):
            raise ValueError(f"there are {len(paths)} paths but {len(labels)} labels")
    name, finder = "the list of paths", Finder(Path(), WHOLE, looks_around=False)
    columns = Columns(list(cells), name, Choice(split=""), is_file=False)
    return Table(name, columns, cells, ["image"], finder, "item {}".format).splits(WHOLE)
