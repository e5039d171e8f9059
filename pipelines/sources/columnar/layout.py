"""The splits among Parquet and Arrow files, as the Hugging Face Hub and `save_to_disk` lay them out."""

import json
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.columnar import files
from fastaug.pipelines.sources.columnar.source import ColumnarSource, Schema, has_no_label
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.layout.tree import Folder
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.parts import Part
from fastaug.pipelines.sources.splits import OTHER, TRAIN, WHOLE, Split, split_in_name, split_named
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice, Columns

_NUMBERED = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")  # the Hub's SPLIT-00000-of-00002
_STATE = "state.json"


def _own_files(folder: Folder) -> list[Path]:
    """Without what `datasets` leaves beside the data when it maps or shuffles, or saves a second time."""
    names = [name for name in folder.other_files if suffix_of(name) in files.SUFFIXES]
    if names and _STATE in folder.other_files:
        with naming(str(state := folder.path / _STATE)):
            listed = json.loads(state.read_bytes()).get("_data_files", ())
            names = [each["filename"] for each in listed] or names
    return [folder.path / name for name in names if not re.fullmatch(r"cache-.*\.arrow", name)]


def files_under(root: Folder) -> list[Path]:
    """The files that make the data set in a folder. Beside pictures, only those named as on the Hub do."""
    if not root.holds_pictures:
        return [path for folder in root.walk() for path in _own_files(folder)]
    near = [root, *(each for each in root.subfolders if not each.holds_pictures)]
    return [path for folder in near for path in _own_files(folder) if _NUMBERED.fullmatch(path.name)]


def _placed(relative: PurePosixPath) -> tuple[str, str, str]:
    """A file's data set, its split, and its publisher's name for that split."""
    *folders, name = relative.parts
    numbered = _NUMBERED.fullmatch(name)
    was_saved = numbered and numbered[1] == "data"  # save_to_disk has a folder for each split
    if folders and (was_saved or split_in_name(folders[-1])):
        own = folders.pop()
    else:
        own = numbered[1] if numbered else re.sub(r"[-_.]?\d+", "", relative.stem)
    named = split_in_name(own)
    return "/".join(folders), named.split if named else WHOLE, own


def by_split(parts: Sequence[Part], origin: str, were_listed: bool) -> dict[str, list[Part]]:
    paths = [PurePosixPath(part.name.partition("?")[0]) for part in parts]
    top = os.path.commonpath([path.parent for path in paths])
    placed = [_placed(path.relative_to(top)) for path in paths]
    if len(sets := sorted({each[0] or "." for each in placed})) > 1 and not were_listed:
        raise ValueError(f"{origin} holds several data sets, so give the folder of one: {few(sets)}")
    groups: dict[str, dict[str, list[Part]]] = {}
    for part, (_, split, own) in zip(parts, placed, strict=True):
        groups.setdefault(split, {}).setdefault(own, []).append(part)
    named = set(groups) - {WHOLE, OTHER}
    if not named or (were_listed and len(named) == 1):
        return {named.pop() if named else WHOLE: list(parts)}
    unnamed = [part.name for own in groups.get(WHOLE, {}).values() for part in own]
    if unnamed := [name for name in unnamed if not _NUMBERED.fullmatch(os.path.basename(name))]:
        raise ValueError(
            f"{few(unnamed)} could belong to {' or '.join(sorted(named))}, or to no split. "
            "Put the split in each name, or name the files to use by a pattern"
        )
    found = {}
    for split in sorted(named):
        usual = [own for own in groups[split] if split_named(own)] or list(groups[split])
        if len(usual) > 1 and not were_listed:
            raise ValueError(
                f"{origin} has several splits that could be {split}: {few(usual)}; "
                f'name the files to use by a pattern, such as "{top}/{{train,{usual[0]}}}-*"'
            )
        found[split] = [
            part for own in (groups[split] if were_listed else usual) for part in groups[split][own]
        ]
    return found


def _is_labelled(part: Part, schema: Schema) -> bool:
    """Publishers keep a test split's labels secret by storing -1."""
    if schema.label is None:
        return False
    labels = files.read_columns(part, [schema.label])[1][schema.label]
    return not labels or not all(map(has_no_label, labels))


def _in_column(parts: Sequence[Part], column: str, origin: str, choice: Choice) -> list[str]:
    values = list({value for part in parts for value in files.read_columns(part, [column])[1][column]})
    _, splits = Columns([column], origin, choice).split(lambda _: values, ())
    return [] if splits is None else sorted(set(splits.tolist()))


def splits_among(
    parts: Sequence[Part], origin: str, choice: Choice = NO_CHOICE, *, were_listed: bool = False
) -> dict[str, Split]:
    """The splits that the files' names or a split column tell. `origin` is what the user gave."""
    if choice.folder is not None:
        raise ValueError(f"#folder= is for a table of files, but {origin} holds the images itself")
    groups = by_split(parts, origin, were_listed)
    used = {part.name for group in groups.values() for part in group}
    left = [part.name for part in parts if part.name not in used]

    def opened(group: Sequence[Part], rows: str | None) -> Source:
        source = ColumnarSource(group, choice, rows, origin)
        if left:
            passed_over(source).leave(f"{few(left)} (not a split in use)")
        return source

    found = {}
    for split, group in groups.items():
        schema = Schema(group[0], choice, origin)
        classes = schema.classes.copy if schema.classes else None
        if split == WHOLE and schema.split and (inner := _in_column(group, schema.split, origin, choice)):
            if OTHER in inner:
                left.append(f"the rows of {origin} whose {schema.split} is not train, val or test")
            labelled = schema.label is not None
            return {
                name: Split(partial(opened, group, name), classes, labelled)
                for name in inner
                if name != OTHER
            }
        labelled = schema.label is not None if split == TRAIN else _is_labelled(group[0], schema)
        found[split] = Split(partial(opened, group, None), classes, labelled)
    return found
