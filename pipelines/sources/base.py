"""What every kind of data set provides to the pipelines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fastaug.pipelines.decode.levels import checked_range
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.sources.labels import renumbered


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

    def set_pixel_range(self, pixel_range: tuple[float, float] | None) -> None:
        """Say which stored values mean black and white. None changes nothing."""
        if pixel_range is not None and checked_range(pixel_range) != (0, 255):
            raise ValueError(f"pixel_range cannot be applied to {self.name}")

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
        self.labels = renumbered(self.labels, self.names, classes, self.name, whose)
        self.names = self.classes = list(classes)
