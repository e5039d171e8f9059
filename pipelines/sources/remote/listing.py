"""Finding the files that a URL names, with their sizes and versions."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from glob import has_magic
from typing import Any, NamedTuple

from braceexpand import braceexpand

from fastaug.common.files import replacing
from fastaug.pipelines.sources.columnar.files import ARROW, PARQUET
from fastaug.pipelines.sources.downloads import cache_folder
from fastaug.pipelines.sources.layout.names import is_clutter, suffix_of
from fastaug.pipelines.sources.remote import servers
from fastaug.pipelines.sources.remote.urls import identity, name_of, split_query, unescaped
from fastaug.pipelines.sources.splits import HELD_OUT, TRAIN, split_in_name

_IN_FOLDERS = (".tar", *PARQUET)  # `datasets` leaves Arrow files in a folder that are not its data
_NAMED = (*_IN_FOLDERS, *ARROW)
_AT_ONCE = 16
_SECONDS, _SECONDS_WHEN_CACHED = 60, 2  # for which a question is asked again
logger = logging.getLogger("fastaug")
_Found = tuple[str, dict[str, Any]]  # a URL, and what is known of its file


@dataclass(frozen=True)
class RemoteFile:
    name: str  # its URL, fit to be shown
    key: str  # differs for each file, and for each version of one
    size: int
    version: str
    url: str = field(default="", repr=False)  # empty if the server is out of reach


class Listing(NamedTuple):
    files: list[RemoteFile]
    folder: str | None  # the name of the one folder that was given, if that is how they were named
    training: str | None  # if that is a held-out folder, the last part of the training folder's URL


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def beside(url: str, name: str) -> str:
    base, query = split_query(url)
    return f"{base.rstrip('/').rpartition('/')[0]}/{name}{query}"


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


class _Search:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def _inside(self, folder: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each entry's name, URL and details. fsspec's own walk leaves out a folder that fails to list."""
        base, query = split_query(folder)
        base = base if base.endswith("/") else f"{base}/"
        entries = servers.persistently(servers.entries, base + query, self._seconds)
        for name in sorted(entries, key=lambda name: unescaped(name, folder)):
            if not is_clutter(unescaped(name, folder)):
                yield unescaped(name, folder), base + name + query, entries[name]

    def _below(self, folder: str) -> Iterator[_Found]:
        for name, url, details in self._inside(folder):
            if details["type"] == "directory":
                yield from self._below(url)
            elif suffix_of(name) in _IN_FOLDERS:
                yield url, details

    def _matching(self, folder: str, patterns: Sequence[str]) -> Iterator[_Found]:
        first, *rest = patterns
        if first == "**":
            yield from self._matching(folder, rest or ["*"])
        for name, url, details in self._inside(folder):
            is_folder = details["type"] == "directory"
            if first == "**":
                yield from self._matching(url, patterns) if is_folder and rest else ()
            elif not fnmatchcase(name, first):
                continue
            elif is_folder:
                yield from self._matching(url, rest) if rest else self._below(url)
            elif not rest and suffix_of(name) in _NAMED:
                yield url, details

    def named_by(self, url: str) -> list[_Found]:
        base, query = split_query(url)
        steps = base.rstrip("/").split("/")
        wild = next((at for at in range(3, len(steps)) if has_magic(steps[at])), None)
        if wild:
            patterns = [unescaped(step, url) for step in steps[wild:]]
            found = list(self._matching("/".join(steps[:wild]) + query, patterns))
        elif suffix_of(steps[-1]) in _NAMED and not base.endswith("/"):
            details = servers.persistently(servers.details, url, self._seconds)
            found = list(self._below(url)) if details["type"] == "directory" else [(url, details)]
        else:
            found = list(self._below(url))
        if not found:
            raise FileNotFoundError(
                f"found no .tar shards or Parquet files at {name_of(url)}; download other data first, and "
                "where a server lists no folders, name the files, as in train-{000..127}.tar"
            )
        return found

    def training_beside(self, folder: str) -> str | None:
        named, parent = split_in_name(name_of(folder).rpartition("/")[2]), beside(folder, "")
        if named and named.split in HELD_OUT and name_of(folder).count("/") > 2:
            with suppress(FileNotFoundError, PermissionError):
                for name, url, details in self._inside(parent):
                    if details["type"] == "directory" and split_in_name(name) == (TRAIN, named.rest):
                        return split_query(url)[0].rpartition("/")[2]
        return None

    def described(self, found: _Found) -> RemoteFile:
        url, details = found
        if details.get("size") is None:
            details = servers.persistently(servers.details, url, self._seconds)
        size, version = details.get("size"), servers.version_in(details)
        if size is None:
            raise OSError(f"the server does not tell the length of {name_of(url)}; download it first")
        return RemoteFile(name_of(url), _digest([identity(url), size, version]), size, version, url)


def _expanded(url: str) -> list[str]:
    base, query = split_query(url)
    try:
        return [each + query for each in braceexpand(base, escape=False)]
    except ValueError:  # a brace without its partner is part of a name
        return [url]


def _from_server(urls: Sequence[str], seconds: float) -> Listing:
    search, names = _Search(seconds), [name for url in urls for name in _expanded(url)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:  # an error cancels the questions that are yet to be asked
        found = [each for matches in pool.map(search.named_by, names) for each in matches]
        files = list(pool.map(search.described, found))
    if not all(file.version for file in files):
        _warn_once(
            f"The server of {name_of(urls[0])} gives neither an ETag nor a date, so a cached file is fetched "
            "again only if its length changes"
        )
    is_folder = len(names) == 1 and files[0].name.startswith(f"{name_of(names[0])}/")
    if not is_folder:
        return Listing(files, None, None)
    return Listing(files, name_of(names[0]), search.training_beside(names[0]))


def listed(urls: Sequence[str]) -> Listing:
    """As the server has them now or, if it is out of reach, as it last had them."""
    record = cache_folder() / "remote" / "listings" / f"{_digest(list(map(identity, urls)))}.json"
    last = None
    with suppress(OSError, ValueError, TypeError):
        rows, *rest = json.loads(record.read_bytes())
        last = Listing([RemoteFile(*row) for row in rows], *rest)
    try:
        listing = _from_server(urls, _SECONDS_WHEN_CACHED if last else _SECONDS)
    except servers.Unreachable:
        if not last:
            raise
        _warn_once(f"The server of {name_of(urls[0])} is out of reach, so the files in the cache are used")
        return last
    with suppress(OSError):  # fetching will report a cache that cannot be written
        record.parent.mkdir(parents=True, exist_ok=True)
        with replacing(record) as partial:
            rows = [(file.name, file.key, file.size, file.version) for file in listing.files]
            partial.write_text(json.dumps([rows, *listing[1:]]))
    return listing
