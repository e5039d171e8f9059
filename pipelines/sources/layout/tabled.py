"""Folders in which Parquet files, Arrow files or tables give the labels, and class folders do not."""

import re
from pathlib import Path

from fastaug.pipelines.sources import formats
from fastaug.pipelines.sources.columnar import layout as columnar
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout import classes, zips
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import noting
from fastaug.pipelines.sources.splits import Split, split_in_name, split_within
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_LABELS = re.compile("label|data|annotation|class|truth", re.IGNORECASE)
_NOT_LABELS = re.compile("submission|predict|^LOC_", re.IGNORECASE)  # ImageNet's tables have another form


def _columnar(root: Folder, choice: Choice) -> dict[str, Split]:
    files = columnar.files_under(root)
    if (
        not files or zips.inside(root.path) or (not root.holds_pictures and formats.holds_data(root))
    ):  # img2dataset has one beside each shard
        return {}
    found = formats.with_columns(files, str(root), choice, were_listed=False)
    pictures = [*root.pictures, *(f"{each.name}/" for each in root.branches)]
    return noting(found, [f"{few(pictures)} in {root}"] if pictures else [], "beside data files", warn=True)


def _tables_in(folder: Folder, choice: Choice) -> list[Path]:
    """Unless the user has named columns, only those named for labels or a split: others may hold guesses."""
    paths = [folder.path / name for name in folder.other_files if suffix_of(name) in _TABLE_SUFFIXES]
    paths = [path for path in paths if not _NOT_LABELS.search(path.stem)]
    return [
        path for path in paths if choice != NO_CHOICE or _LABELS.search(path.stem) or split_within(path.stem)
    ]


def _tabled(root: Folder, choice: Choice) -> dict[str, Split]:
    """The splits of the tables that label the images, where there are no class folders to do that."""
    while not _tables_in(root, choice) and len(root.branches) == 1 and root.branches[0].branches:
        root = root.branches[0]
    is_flat = len(root.branches) == 1 or all(
        split_in_name(each.name) or classes.is_container(each) for each in root.branches
    )
    if not is_flat or any(classes.unwrapped(each).branches for each in root.branches):
        return {}
    tables = _tables_in(root, choice) or [path for each in root.branches for path in _tables_in(each, choice)]
    found = formats.with_columns(tables, str(root), choice, were_listed=False)
    return found if any(split.labelled for split in found.values()) else {}


def splits_in(root: Folder, choice: Choice) -> dict[str, Split]:
    """The splits of the Parquet files, Arrow files or tables that make a folder's data set, if any do."""
    return _columnar(root, choice) or (_tabled(root, choice) if root.holds_pictures else {})
