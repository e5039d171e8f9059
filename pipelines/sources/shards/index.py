"""Grouping the members of a WebDataset shard into samples.

A member's key is its path up to the first dot of its file name, and its field is all that follows that dot.
"""

import json
import posixpath
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

import numpy as np

from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import is_picture, refuse_foreign, suffix_of
from fastaug.pipelines.sources.shards.tars import files_in, is_hidden

_MAX_LABEL_BYTES = 1 << 20
_MAX_LINKS = 40  # in a row, as in Linux
_LABELS = ("cls", "class", "cls2", "json")  # in order of preference
_Member = tarfile.TarInfo
_Sample = dict[str, _Member]  # by field


@dataclass
class Index:
    spans: np.ndarray  # where each image starts, and its length
    names: bytes  # of the images, for `unpacked_names`; few jobs ask for any
    labels: bytes  # each once, as JSON, since as objects they would outweigh all the rest
    label_of: np.ndarray  # each image's place among them
    used: set[str]  # the fields that gave an image or a label
    unused: Counter[str]


def unpacked_names(packed: bytes) -> list[str]:
    return json.loads(zlib.decompress(packed))


def _key_and_field(member: _Member) -> tuple[str, str]:
    folder, name = posixpath.split(posixpath.normpath(member.name))
    stem, _, rest = name.partition(".")
    return posixpath.join(folder, stem), rest.lower()


def _target(link: _Member) -> str:
    start = posixpath.dirname(link.name) if link.issym() else ""
    return posixpath.normpath(posixpath.join(start, link.linkname))


class _Contents:
    """A shard's members, and the data that its links lead to."""

    def __init__(self, file: IO[bytes]) -> None:
        self.members: list[_Member] = []
        self.linked: set[str] = set()
        self._by_name: dict[str, _Member] = {}
        self._hard: dict[_Member, _Member | None] = {}
        for member, stream in files_in(file, with_clutter=True):
            if stream is not file:
                raise ValueError("it is compressed; unpack it first")
            if not member.isfile():
                self.linked.add(_target(member))
            if member.islnk():  # to what has that name now, since a later member may take it
                self._hard[member] = self._by_name.get(_target(member))
            self._by_name[posixpath.normpath(member.name)] = member
            if not is_hidden(member):
                self.members.append(member)

    def span(self, member: _Member) -> tuple[int, int]:
        found: _Member | None = member
        for _ in range(_MAX_LINKS):
            if found is None:
                break
            if found.issparse():
                raise ValueError(
                    f"{member.name} is stored as a sparse file; write the shard without --sparse"
                )
            if found.isfile():
                return found.offset_data, found.size
            found = self._hard[found] if found.islnk() else self._by_name.get(_target(found))
        raise ValueError(
            f"{member.name} is a link to {member.linkname}, which the shard does not hold; "
            "write it with tar --dereference"
        )


def _images(sample: _Sample) -> list[str]:
    """KEY.jpg goes before KEY.mask.png."""
    fields = [name for name in sample if is_picture(f".{name}")]
    return [name for name in fields if "." not in name] or fields


def _labels(sample: _Sample) -> list[str]:
    """KEY.cls and KEY.json go before KEY.coarse.cls."""
    longer = [name for kind in _LABELS for name in sample if name.endswith(f".{kind}")]
    return [name for name in _LABELS if name in sample] + longer


def _is_like(part: _Sample, first: _Sample) -> bool:
    """Whether it is a whole sample, with its label in the same field as the first of its key."""
    return bool(_images(part) and _labels(part)) and _labels(part)[:1] == _labels(first)[:1]


def _samples(members: Iterable[_Member]) -> Iterator[_Sample]:
    """Neighbours with one key are a sample. A plain `tar` scatters them, so parts of one are joined too."""
    runs: dict[str, list[_Sample]] = {}
    order: list[tuple[str, _Sample]] = []
    for member in members:
        key, name = _key_and_field(member)
        if not order or order[-1][0] != key or name in order[-1][1]:
            order.append((key, {}))
            runs.setdefault(key, []).append(order[-1][1])
        order[-1][1][name] = member
    for key, parts in runs.items():
        if len(parts) > 1 and not all(_is_like(part, parts[0]) for part in parts):
            first = next((part for part in parts if _images(part)), parts[0])
            for part in (part for part in parts if part is not first):
                if repeated := [
                    name for name in part if name in first and (_images(first) or _labels(first))
                ]:
                    raise ValueError(f"it has {key}.{repeated[0]} twice, and not in two whole samples")
                first.update(part)
                part.clear()
    return (sample for _, sample in order if sample)


def _parsed(data: bytes, name: str) -> int | str | None:
    try:
        text = data.decode("utf-8-sig").strip()
        label = json.loads(text)["label"] if suffix_of(name) == ".json" else text
    except (ValueError, KeyError, TypeError):
        return None
    if label is text and re.fullmatch("-?[0-9]+", text):
        return int(text)
    return label if isinstance(label, int | str) and label != "" else None


def _label(
    file: IO[bytes], contents: _Contents, sample: Mapping[str, _Member], fields: list[str]
) -> tuple[str, int | str]:
    """The field that holds the label, and the label. JSON may be about something else."""
    found = {}
    for name in fields:
        start, length = contents.span(sample[name])
        file.seek(start)
        label = _parsed(file.read(min(length, _MAX_LABEL_BYTES)), sample[name].name)
        if label is None and not name.endswith("json"):
            raise ValueError(f"{sample[name].name} holds no label")
        if label is not None:
            found[name] = label
            if name in _LABELS:
                break
    if not found:
        raise ValueError(f"{sample[fields[0]].name} holds no label")
    if len(found) > 1:
        raise ValueError(
            f"any of {few([sample[name].name for name in found])} could be the label; name it KEY.cls"
        )
    return found.popitem()


def read_index(path: str) -> Index:
    spans, names, label_of = [], [], []
    labels: dict[int | str, int] = {}
    used: set[str] = set()
    unused: Counter[str] = Counter()
    with naming(path), open(path, "rb") as file:
        contents = _Contents(file)
        for sample in _samples(contents.members):
            images, fields = _images(sample), _labels(sample)
            if not images and any(name.endswith(_LABELS[:-1]) for name in fields):
                raise ValueError(f"{sample[fields[0]].name} is the label of no image")
            if not images or (not fields and posixpath.normpath(sample[images[0]].name) in contents.linked):
                unused.update(name for name in sample if not images)
                continue
            image = sample[images[0]]
            if len(images) > 1:
                raise ValueError(f"{image.name} and {sample[images[1]].name} are two images for one sample")
            if not fields:
                raise ValueError(
                    f"{image.name} has no .cls or .json with its label; unpack a tar of class folders"
                )
            refuse_foreign(image.name)
            chosen, label = _label(file, contents, sample, fields)
            spans.append(contents.span(image))
            names.append(image.name.encode(errors="replace").decode())
            label_of.append(labels.setdefault(label, len(labels)))
            used.update((images[0], chosen))
            unused.update(name for name in sample if name not in (images[0], chosen))
        if contents.members and not spans:
            raise ValueError("it holds no images")
    packed = zlib.compress(json.dumps(names).encode())
    places = np.array(spans, np.int64).reshape(-1, 2)
    distinct = json.dumps(list(labels)).encode()
    return Index(places, packed, distinct, np.array(label_of, np.int32), used, unused)
