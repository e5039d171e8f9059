"""The usual names of splits."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fastaug.pipelines.sources.base import Source

TRAIN, WHOLE = "train", ""  # the second stands for a source that has no splits
HELD_OUT = ("val", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Split:
    open: Callable[[], Source]
    classes: Callable[[], list[str]] | None = None  # where they are known without opening it


def split_named(name: str) -> str | None:
    return _SPELLINGS.get(name.lower())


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
