"""Saying what was found in a data set, and what was passed over."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import few
from fastaug.pipelines.sources.layout.names import suffix_of
from fastaug.pipelines.sources.splits import Split

_SHOWN = 10
logger = logging.getLogger("fastaug")


@dataclass
class PassedOver:
    """What lay among a split's samples, or beside it, and is not read."""

    files: Counter[str] = field(default_factory=Counter)  # by extension
    places: list[str] = field(default_factory=list)  # each a path, and why

    def count(self, names: Iterable[str]) -> None:
        self.files.update(map(suffix_of, names))

    def leave(self, place: str, *, warn: bool = True) -> None:
        """Samples that nobody may expect to be left out get a warning, since a Loader prints no summary."""
        self.places.append(place)
        if warn:
            logger.warning("Passed over %s", place)


def passed_over(source: Source) -> PassedOver:
    """The source's record, which whoever opens it may add to."""
    return vars(source).setdefault("passed_over", PassedOver())


def noting(found: Mapping[str, Split], places: Sequence[object], why: str, *, warn: bool) -> dict[str, Split]:
    """The splits, which record on opening that these places were passed over."""

    def opened(split: Split) -> Source:
        source = split.open()
        for place in places:
            passed_over(source).leave(f"{place} ({why})", warn=warn)
        return source

    return {name: replace(split, open=partial(opened, split)) for name, split in found.items()}


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _has_labels(source: Source) -> bool:
    """A Dataset that is called would have to read every item for them."""
    return source.label_kind == "classes" and (source.repeatable or "labels" in vars(source))


def _split_lines(split: str, source: Source) -> Iterator[str]:
    line = f"{split}: {_counted(len(source), 'image', 'images')} from {source.name}"
    if _has_labels(source) and len(source):
        sizes = np.bincount(source.labels, minlength=len(source.classes))
        least, most = (f"{source.classes[at]} ({sizes[at]:,})" for at in (sizes.argmin(), sizes.argmax()))
        even = sizes.min() == sizes.max()
        line += f"; {sizes[0]:,} in each class" if even else f"; smallest class {least}, largest {most}"
    yield line + "; no labels" * (source.label_kind == "none")
    if files := passed_over(source).files:
        kinds = [f"{count:,} {suffix or 'without an extension'}" for suffix, count in files.most_common()]
        yield f"{split}: passed over {_counted(files.total(), 'file', 'files')}: {few(kinds, _SHOWN)}"


def summary(sources: Mapping[str, Source]) -> list[str]:
    """Short lines on these opened splits: their sizes, their classes, and what was passed over.

    It reads nothing, so the classes of a Dataset that names none are left out.
    """
    lines = [line for split, source in sources.items() for line in _split_lines(split, source)]
    known = (source.classes if _has_labels(source) else source.names for source in sources.values())
    for classes in dict.fromkeys(tuple(names) for names in known if names):
        lines.append(f"{_counted(len(classes), 'class', 'classes')}: {few(classes, _SHOWN)}")
    places = dict.fromkeys(place for source in sources.values() for place in passed_over(source).places)
    if places:
        lines.append(f"passed over: {few(list(places), _SHOWN)}")
    return lines
