"""What every kind of data set provides to the pipelines."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fastaug.pipelines.decoding import Picture

MAX_CLASSES = 1 << 24


class Source(ABC):
    """One split of a data set. Any thread may read any sample.

    A subclass sets `labels` and, if it knows them, `names`.
    """

    labels: np.ndarray  # (N,) int64
    names: list[str] | None = None  # of the classes, by id
    channels = 3
    array: np.ndarray | None = None  # (N, H, W, C) uint8, where the images are stored as one block
    beton: Path | None = None  # the file, if FFCV can read the samples under the same indices
    encoded = False  # whether `read` gives image files
    repeatable = True  # whether reading a sample twice is sure to give the same pixels

    def __init__(self, name: str) -> None:
        self.name = name
        self.given: Any = None  # the Dataset that this stands for, if any

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.pixels(index), int(self.labels_of(np.array(index)))

    @abstractmethod
    def read(self, index: int) -> bytes | np.ndarray:
        """A sample as stored: an image file's bytes, or (H, W, C) uint8 pixels that may be read-only."""

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        """The samples' bytes by way of `read_spans`, for a source that can do that."""
        return None

    def describe(self, index: int) -> str:
        """What an error calls this sample."""
        return f"sample {index} of {self.name}"

    def picture(self, index: int) -> Picture:
        return Picture(self.read(index), lambda: self.describe(index))

    def pixels(self, index: int) -> np.ndarray:
        """A sample as the (H, W, C) uint8 picture that a viewer shows."""
        return self.picture(index).pixels()

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        """The labels of samples that have just been read."""
        return self.labels[indices]

    @cached_property
    def classes(self) -> list[str]:
        return self.names or [str(label) for label in range(int(self.labels.max(initial=0)) + 1)]

    def use_classes(self, classes: Sequence[str], whose: str) -> None:
        """Number the labels by `classes`: by name if the source has names, else as they are."""
        if self.names is not None:
            ids = {class_name(name): label for label, name in enumerate(classes)}
            renumbered = np.array([ids.get(class_name(name), -1) for name in self.names])[self.labels]
            unknown = [self.names[label] for label in np.unique(self.labels[renumbered < 0])]
            self.labels = renumbered
        else:
            unknown = [str(label) for label in np.unique(self.labels[self.labels >= len(classes)])]
        if unknown:
            raise ValueError(f"{self.name} has classes that are not among {whose}: {few(unknown)}")
        self.names = self.classes = list(classes)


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
