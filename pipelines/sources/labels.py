"""Class names and ids."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_CLASSES = 1 << 24


def class_name(name: str) -> str:
    """macOS stores accents apart from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def few(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def class_ids(values: Any, name: str) -> tuple[np.ndarray, list[str] | None]:
    """Labels as (N,) int64 and, where they were strings, the sorted class names."""
    labels = np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} needs one class id for each image, not labels of shape {labels.shape}")
    if labels.dtype.kind in "US":
        names, labels = np.unique(labels.astype(str), return_inverse=True)
        return labels.astype(np.int64), names.tolist()
    if labels.dtype.kind not in "biuf" or (labels.dtype.kind == "f" and (labels != labels.round()).any()):
        raise TypeError(f"the labels of {name} must be integer class ids or names, not {labels.dtype} values")
    if len(labels) and not 0 <= int(labels.min()) <= labels.max().item() < MAX_CLASSES:
        span = f"{labels.min()} to {labels.max()}"
        raise ValueError(f"the labels of {name} must be from 0 to {MAX_CLASSES - 1:,}, but span {span}")
    return labels.astype(np.int64), None


def renumbered(
    labels: np.ndarray, names: Sequence[str] | None, classes: Sequence[str], source: str, whose: str
) -> np.ndarray:
    """The labels as ids of `classes`: by name if they have names, else as they are."""
    if names is not None:
        ids = {class_name(name): label for label, name in enumerate(classes)}
        result = np.array([ids.get(class_name(name), -1) for name in names])[labels]
        unknown = [names[label] for label in np.unique(labels[result < 0])]
    else:
        result, unknown = labels, [str(label) for label in np.unique(labels[labels >= len(classes)])]
    if unknown:
        raise ValueError(f"{source} has classes that are not among {whose}: {few(unknown)}")
    return result
