"""The usual names of splits."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from fastaug.pipelines.sources.base import Source

TRAIN, WHOLE = "train", ""  # the second stands for a source that has no splits
HELD_OUT = ("val", "test")
OTHER = "other"  # a part of a data set that serves as none of these
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FOLDER_WORDS = {
    **_SPELLINGS,
    "trainval": TRAIN,
    **dict.fromkeys(("dev", "eval", "evaluation", "holdout", "heldout"), "val"),
    **dict.fromkeys(
        ("extra", "inference", "pred", "predict", "prediction", "unlabeled", "unlabelled"), OTHER
    ),
}
_FILLER = re.compile("(datasets?|data|sets?|images?|imgs?|dir|folder|split|files)$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]")


@dataclass(frozen=True)
class Split:
    open: Callable[[], Source]
    classes: Callable[[], list[str]] | None = None  # where they are known without opening it
    labelled: bool = True  # if not, opening it says so


class SplitName(NamedTuple):
    split: str
    rest: tuple[str, ...]  # the name's other words, which the splits of one data set usually share


def split_named(name: str) -> str | None:
    return _SPELLINGS.get(name.lower())


def split_in_name(name: str) -> SplitName | None:
    """The split that a folder called seg_train, TestSet or val2017 may be. So may bullet_train."""
    words = [word for each in _WORD.findall(name) if (word := _FILLER.sub("", each.lower()))]
    found = {_FOLDER_WORDS[word] for word in words if word in _FOLDER_WORDS}
    if not found:
        return None
    split = TRAIN if found == {TRAIN, "val"} else found.pop() if len(found) == 1 else OTHER
    return SplitName(split, tuple(word for word in words if word not in _FOLDER_WORDS))


def split_within(name: str) -> str:
    """The split that a name such as x_train or imagenet-val-0003.tar belongs to."""
    found = [split for word in re.findall("[a-z]+", name.lower()) if (split := split_named(word))]
    return found[-1] if found else WHOLE


def choose(wanted: str | None, present: Collection[str], name: str) -> str:
    """Which of the `present` splits serves the `wanted` one."""
    if wanted is None:
        candidates: tuple[str, ...] = (TRAIN, WHOLE, *HELD_OUT)
    elif not isinstance(wanted, str) or (split := split_named(wanted)) is None:
        raise ValueError(f"unknown split {wanted!r}; choose from train, val, test")
    else:
        candidates = (TRAIN, WHOLE) if split == TRAIN else (split, *HELD_OUT)
    for candidate in candidates:
        if candidate in present:
            return candidate
    others = ", ".join(sorted(filter(None, present)))
    raise ValueError(
        f"no {wanted!r} split in {name}, " + (f"only {others}" if others else "which has no splits")
    )
