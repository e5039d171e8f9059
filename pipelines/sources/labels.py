"""Class names and ids."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

MAX_CLASSES = 1 << 24
_NUMBER = re.compile(r"-?[0-9]{1,18}")


def class_name(name: str) -> str:
    """macOS stores accents apart from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def few(names: Sequence[object], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def class_numbers(names: Sequence[str]) -> list[int] | None:
    """The numbers that the names spell, if each spells a different one."""
    if not all(map(_NUMBER.fullmatch, names)):
        return None
    numbers = list(map(int, names))
    return numbers if len(set(numbers)) == len(numbers) else None


def in_class_order(names: Iterable[str]) -> list[str]:
    """Sorted as numbers if all are numbers, else as text."""
    ordered = sorted(names)
    return sorted(ordered, key=int) if all(map(_NUMBER.fullmatch, ordered)) else ordered


def _typed(labels: np.ndarray, name: str) -> np.ndarray:
    """Python objects, which is how pandas holds text, as an array of text or of numbers."""
    values = [value.decode() if isinstance(value, bytes) else value for value in labels.tolist()]
    kind = str if any(isinstance(value, str) for value in values) else Real
    for index, value in enumerate(values):
        if not isinstance(value, kind):
            raise TypeError(
                f"the labels of {name} must be all integer class ids or all names, "
                f"but that of sample {index} is {value!r:.40}"
            )
    return np.array(values)


def class_ids(values: Any, name: str) -> tuple[np.ndarray, list[str] | None]:
    """Labels as (N,) int64 and, where they were strings, the sorted class names."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} needs one class id for each image, not labels of shape {labels.shape}")
    if labels.dtype.kind in "OST":
        labels = _typed(labels, name)
    if labels.dtype.kind == "U":
        found, labels = np.unique(labels, return_inverse=True)
        spelled = [class_name(each) for each in found.tolist()]
        ids = {each: label for label, each in enumerate(in_class_order(set(spelled)))}
        return np.array([ids[each] for each in spelled], np.int64)[labels], list(ids)
    if labels.dtype.kind not in "biuf" or (labels.dtype.kind == "f" and (labels != labels.round()).any()):
        raise TypeError(f"the labels of {name} must be integer class ids or names, not {labels.dtype} values")
    if len(labels) and not 0 <= labels.min().item() <= labels.max().item() < MAX_CLASSES:
        span = f"{labels.min()} to {labels.max()}"
        raise ValueError(f"the labels of {name} must be from 0 to {MAX_CLASSES - 1:,}, but span {span}")
    return labels.astype(np.int64), None


def ids_of(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Each name's place among `classes`, or -1. Among numbers, 7 and 007 are one class."""
    by_name = {class_name(name): label for label, name in enumerate(classes)}
    by_number = {number: label for label, number in enumerate(class_numbers(classes) or ())}
    return [
        by_number.get(int(name), -1)
        if by_number and _NUMBER.fullmatch(name)
        else by_name.get(class_name(name), -1)
        for name in names
    ]


def _are_ids(labels: np.ndarray, classes: Sequence[str]) -> bool:
    """Whether integer labels are places among the classes, and not the numbers that name them."""
    numbers = class_numbers(classes)
    if not numbers or numbers == list(range(len(classes))):
        return True
    # Years or product codes are too large to be taken for places.
    return min(numbers) >= len(classes) and not np.isin(labels, numbers).any()


def renumbered(
    labels: np.ndarray, names: Sequence[str] | None, classes: Sequence[str], source: str, whose: str
) -> np.ndarray:
    """The labels as ids of `classes`: by name, or as they are if they are integers and the classes words."""
    advice = ""
    if names is None and _are_ids(labels, classes):
        result, unknown = labels, [str(label) for label in np.unique(labels[labels >= len(classes)])]
    else:
        if names is None:
            numbers, labels = np.unique(labels, return_inverse=True)
            names = [str(number) for number in numbers]
            advice = f"; those classes are numbers ({few(classes)}), and a label must be one of them"
        result = np.array(ids_of(names, classes), np.int64)[labels]
        unknown = [names[label] for label in np.unique(labels[result < 0])]
    if unknown:
        raise ValueError(f"{source} has classes that are not among {whose}: {few(unknown)}{advice}")
    return result
