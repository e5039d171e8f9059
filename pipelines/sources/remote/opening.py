"""The splits at a URL. A split is fetched whole when it is opened, and then read as local files are."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.columnar import layout
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.parts import Part
from fastaug.pipelines.sources.remote.fetching import fetched, path_of
from fastaug.pipelines.sources.remote.listing import Listing, RemoteFile, beside, listed
from fastaug.pipelines.sources.remote.urls import parts_of, without_secrets
from fastaug.pipelines.sources.shards.webdataset import ShardSource
from fastaug.pipelines.sources.splits import (
    HELD_OUT,
    OTHER,
    TRAIN,
    WHOLE,
    Split,
    choose,
    split_in_name,
    split_within,
)
from fastaug.pipelines.sources.tables.columns import NO_CHOICE, Choice, chosen_in

_Groups = Mapping[str, Sequence[RemoteFile]]


class _FetchedPart(Part):
    def __init__(self, file: RemoteFile) -> None:
        self.name, self.version = file.name, (file.key,)
        self._path, self._size = str(path_of(file)), file.size

    def local(self) -> str:
        return self._path

    def check_unchanged(self) -> None:
        if not os.path.exists(self._path) or os.path.getsize(self._path) != self._size:
            raise ValueError(
                f"cannot read {self.name}: its copy {self._path} has changed since it was opened"
            )


def _for_training(groups: _Groups) -> list[RemoteFile]:
    """What a run reads, so that it is refused before its first download and not before its last."""
    held_out = next((groups[split] for split in HELD_OUT if split in groups), [])
    return [*groups.get(TRAIN, []), *held_out]


def _fetching(opener: Callable[[], Source], groups: _Groups, split: str, origin: str, *_: object) -> Source:
    lease = fetched(groups[split], _for_training(groups) if split == TRAIN else [], origin)
    source = opener()
    vars(source)["lease"] = lease  # it ends with the source
    return source


def _placed(relative: PurePosixPath) -> tuple[str, str, str]:
    """A shard's data set, its split, and the folder that names that split, if one does."""
    *folders, _ = relative.parts
    for at, folder in enumerate(folders):
        if named := split_in_name(folder):
            return "/".join(folders[:at]), named.split, folder
    return "/".join(folders), split_within(relative.stem), ""


def _grouped_shards(listing: Listing, origin: str) -> dict[str, list[RemoteFile]]:
    paths = [PurePosixPath(file.name) for file in listing.files]
    top = PurePosixPath(listing.folder or os.path.commonpath([path.parent for path in paths]))
    placed = [_placed(path.relative_to(top)) for path in paths]
    groups: dict[str, list[RemoteFile]] = {}
    for file, (_, split, _) in zip(listing.files, placed, strict=True):
        groups.setdefault(split, []).append(file)
    named = sorted(set(groups) - {WHOLE, OTHER})
    if not listing.folder and len(named) < 2:
        return {named[0] if named and len(paths) > 1 else WHOLE: listing.files}
    if listing.folder:
        if len(sets := sorted({each[0] or "." for each in placed})) > 1:
            raise ValueError(f"{origin} holds several data sets, so name one, or use a pattern: {few(sets)}")
        for split in named:
            if len(folders := sorted({each[2] or "." for each in placed if each[1] == split})) > 1:
                raise ValueError(f"{origin} has two folders for one split, so use a pattern: {few(folders)}")
    if named and WHOLE in groups:
        raise ValueError(
            f"{few([file.name for file in groups[WHOLE]])} could belong to {' or '.join(named)}, or to no "
            "split. Put the split in each name, or name the files to use by a pattern"
        )
    return {WHOLE: groups[OTHER]} if list(groups) == [OTHER] else groups


def _among_shards(listing: Listing, origin: str) -> dict[str, Split]:
    groups = _grouped_shards(listing, origin)
    left = [file.name for file in groups.pop(OTHER, [])]

    def opened(files: Sequence[RemoteFile]) -> Source:
        source = ShardSource(list(map(path_of, files)), [file.name for file in files])
        if left:
            passed_over(source).leave(f"{few(left)} (not a split in use)")
        return source

    return {
        split: Split(partial(_fetching, partial(opened, files), groups, split, origin))
        for split, files in groups.items()
    }


def _among_columns(listing: Listing, origin: str, choice: Choice) -> dict[str, Split]:
    """Telling these splits takes the first file of each, and all files if a column may name them."""
    files: dict[Part, RemoteFile] = {_FetchedPart(file): file for file in listing.files}
    grouped = layout.by_split(list(files), origin, not listing.folder)
    groups = {split: [files[part] for part in parts] for split, parts in grouped.items()}
    lease = fetched(groups.get(WHOLE) or [each[0] for each in groups.values()], _for_training(groups), origin)
    found = layout.splits_among(list(files), origin, choice, were_listed=not listing.folder)
    return {
        name: replace(
            split,
            open=partial(_fetching, split.open, groups, name if name in groups else WHOLE, origin, lease),
        )
        for name, split in found.items()
    }


def _numbered_as(training: str, choice: Choice, split: Split) -> Source:
    """A held-out folder may lack a class, which would shift the ids of labels that are names."""
    source = split.open()
    if source.names and not split.classes:
        found = _among(listed([training]), without_secrets(training), choice)
        classes = found[choose(TRAIN, found, without_secrets(training))].open().classes
        source.use_classes(classes, "those of the training split")
    return source


def _among(listing: Listing, origin: str, choice: Choice) -> dict[str, Split]:
    shards = [file for file in listing.files if suffix_of(file.name) == ".tar"]
    if not shards:
        return _among_columns(listing, origin, choice)
    if len(shards) < len(listing.files):
        raise ValueError(f"{origin} holds both shards and Parquet, so name those to read by a pattern")
    if choice != NO_CHOICE:
        raise ValueError(f"columns can be named only for a table, Parquet or Arrow, which {origin} is not")
    return _among_shards(listing, origin)


def splits_at(source: str | Sequence[str]) -> dict[str, Split]:
    given = [chosen_in(each) for each in ([source] if isinstance(source, str) else source)]
    urls = [url for each, _ in given for url in parts_of(each)]
    origin = few(list(map(without_secrets, urls)), 2)
    choice, *others = {choice for _, choice in given} - {NO_CHOICE} or {NO_CHOICE}
    if others:
        raise ValueError(f"the URLs {origin} name different columns")
    listing = listed(urls)
    found = _among(listing, origin, choice)
    if not listing.training or TRAIN in found:
        return found
    numbered = partial(_numbered_as, beside(urls[0], listing.training), choice)
    return {name: replace(split, open=partial(numbered, split)) for name, split in found.items()}
