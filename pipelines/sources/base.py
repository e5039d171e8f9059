"""What every kind of data set provides to the pipelines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastaug.pipelines.decode import levels
from fastaug.pipelines.decode.picture import Picture, Stored, deep_values
from fastaug.pipelines.decode.user_images import as_array, as_stored
from fastaug.pipelines.sources.labels import class_ids, renumbered

_PROBES = 32  # images that speak for the depth of a data set


class Source(ABC):
    """One split of a data set. To read a format of your own, set `labels` and write `read`.

    `labels` holds a class id or a class name for each sample, and `classes` may name the ids. Set
    `channels = 1` for grey arrays, and `repeatable = False` if `read` is random or not safe on threads.

    In place of setting `labels`, call `set_targets` for soft, multi-label or regression targets, or
    `set_unlabelled` for images without any. A Loader then yields those targets, or the images alone.
    """

    labels: np.ndarray  # (N,) int64 class ids; (N, ...) targets; or (N, 0), where there are neither
    channels = 3
    repeatable = True  # whether reading a sample twice is sure to give the same pixels
    pixel_range: levels.Range | None = None

    # The rest is for the built-in sources. `_OwnSource` keeps a user's attributes from being taken for these.
    label_kind: Literal["classes", "targets", "none"] = "classes"
    names: list[str] | None = None  # of the classes, by id
    array: np.ndarray | None = None  # (N, H, W, C) uint8, where the images are stored as one block
    beton: Path | None = None  # the file, if FFCV can read the samples under the same indices
    encoded = False  # whether `read` gives image files, which any decoder may be given
    given: Any = None  # the Dataset that this stands for, if any
    _fills_16_bits: bool | None = None

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @cached_property
    def name(self) -> str:
        return f"the {type(self).__name__}"

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        pixels, (label,) = self.pixels(index), self.labels_of(np.array([index]))
        if self.label_kind == "none":
            return pixels
        return pixels, int(label) if self.label_kind == "classes" else label

    def set_targets(self, targets: Any) -> None:
        """Give each sample a number or an array of numbers. Batches keep their shape and dtype."""
        values = as_array(targets)
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise TypeError(f"the targets of {self.name} must be numbers, in one shape for every sample")
        self.labels, self.label_kind = values, "targets"

    def set_unlabelled(self, count: int) -> None:
        """Say that there are `count` images, and no labels."""
        self.labels, self.label_kind = np.empty((count, 0), np.int64), "none"

    def set_labels(self, labels: Any) -> None:
        """Take class ids or names as such, and fractions or several numbers for each sample as targets."""
        values = as_array(labels)
        has_fractions = values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1).any()
        if has_fractions or (values.dtype.kind in "biuf" and math.prod(values.shape[1:]) > 1):
            self.set_targets(values)
        else:
            (self.labels, self.names), self.label_kind = class_ids(values, self.name), "classes"

    def require_classes(self, purpose: str) -> None:
        """Raise an error unless each sample has one class, which `purpose`, such as "training", needs."""
        if self.label_kind != "classes":
            found = "no labels" if self.label_kind == "none" else "soft, multi-label or regression targets"
            raise ValueError(f"{purpose} needs one class for each image, but {self.name} has {found}")

    @abstractmethod
    def read(self, index: int) -> Stored:
        """A sample as stored: an image file's bytes, a PIL image or an (H, W, C) array."""

    def peek(self, index: int) -> Stored:
        """`read`, for a look at a sample that is not going into a batch."""
        return self.read(index)

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        """The samples' bytes by way of `read_spans`, for a source that can do that."""
        return None

    def describe(self, index: int) -> str:
        """What an error calls this sample."""
        return f"sample {index} of {self.name}"

    def _deep_probes(self) -> Iterator[levels.Values]:
        """Of some samples from all over the source, those that have more than 8 bits."""
        for index in np.linspace(0, len(self) - 1, min(len(self), _PROBES)).astype(int).tolist():
            values = None
            with suppress(Exception):  # the batch that holds it will report it
                values = deep_values(self.peek(index))
            if values is not None:
                yield values

    def fills_16_bits(self) -> bool:
        """Whether the 16-bit images use their whole range, so that a dark one is just dark."""
        if self._fills_16_bits is None:
            votes = [levels.shows_16_bits(each.colors) for each in self._deep_probes() if each.in_words]
            self._fills_16_bits = votes.count(True) >= max(votes.count(False), 1)
        return self._fills_16_bits

    def set_pixel_range(self, pixel_range: tuple[float, float] | None) -> None:
        """Say which stored values mean black and white. None changes nothing."""
        if pixel_range is None or (span := levels.checked_range(pixel_range)) == self.pixel_range:
            return
        said = f"pixel_range=({span[0]:g}, {span[1]:g})"
        if self.pixel_range is not None:
            raise ValueError(f"{said} is given for {self.name}, which already has {self.pixel_range}")
        if self.beton is not None and span != levels.BYTE:
            raise ValueError(
                f"{said} cannot apply to {self.name}, whose pixels were scaled when it was packed"
            )
        # A few 16-bit files may hide among many others, and their full range means what 8 bits mean.
        may_hide = span == levels.WORD and self.encoded and len(self) > _PROBES
        if not (levels.fits_bytes(span) or may_hide or next(self._deep_probes(), None)):
            raise ValueError(f"{said} is out of the reach of the images of {self.name}, which have 8 bits")
        self.pixel_range = span
        if levels.changes_bytes(self):  # the short cuts take stored bytes for levels
            self.array, self.encoded = None, False

    def picture(self, index: int) -> Picture:
        return Picture(self.read(index), lambda: self.describe(index), self)

    def pixels(self, index: int) -> np.ndarray:
        """A sample as the (H, W, C) uint8 picture that a viewer shows."""
        return self.picture(index).pixels()

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        """The labels of samples that have just been read."""
        return self.labels[indices]

    @cached_property
    def classes(self) -> list[str]:
        if not self.names:
            self.require_classes("a list of classes")
        return self.names or [str(label) for label in range(int(self.labels.max(initial=0)) + 1)]

    def use_classes(self, classes: Sequence[str], whose: str) -> None:
        if self.label_kind == "classes":
            self.labels = renumbered(self.labels, self.names, classes, self.name, whose)
        elif self.label_kind == "targets" and self.names not in (None, list(classes)):
            raise ValueError(f"the targets of {self.name} are for other classes than {whose}")
        self.names = self.classes = list(classes)


class _OwnSource(Source):
    """A user's subclass, behind checks of all that it gives. It is left as it is, for other loaders."""

    def __init__(self, given: Source) -> None:
        kind = type(given).__name__
        super().__init__(str(given.name))
        self._own, self.channels, self.repeatable = given, given.channels, given.repeatable
        if not hasattr(type(given), "labels") and "labels" not in vars(given):
            raise TypeError(f"{kind} must set self.labels to a class id or a class name for each sample")
        if given.label_kind == "classes":
            self.set_labels(given.labels)
        else:
            self.labels, self.label_kind = given.labels, given.label_kind
        if type(given).__len__ is not Source.__len__ and len(given) != len(self):
            raise ValueError(f"{self.name} has a length of {len(given)} but {len(self)} labels")
        if self.channels not in (1, 3):
            raise ValueError(f"the channels of {self.name} must be 1 or 3, not {self.channels!r}")
        if "classes" in vars(given) or type(given).classes is not Source.classes:
            if isinstance(given.classes, str) or not hasattr(given.classes, "__len__"):
                raise TypeError(f"the classes of {self.name} must be a list of names, not {given.classes!r}")
            self._name_classes([str(name) for name in given.classes])
        self.set_pixel_range(given.pixel_range)

    def _name_classes(self, classes: list[str]) -> None:
        """Its own classes name its ids by position, even if those names are numbers."""
        if self.label_kind == "classes" and self.names is None and self.labels.max(initial=0) < len(classes):
            self.names = self.classes = classes
        else:
            self.use_classes(classes, "its classes")

    def __getattr__(self, name: str) -> Any:
        """So that `loader.source` has the user's own attributes too."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)

    def read(self, index: int) -> Stored:
        try:
            image = self._own.read(int(index))
        except Exception as error:
            error.add_note(f"while reading {self.describe(index)}")
            raise
        return as_stored(image, lambda: self.describe(index), self.channels)

    def describe(self, index: int) -> str:
        is_own = type(self._own).describe is not Source.describe
        return self._own.describe(int(index)) if is_own else super().describe(index)


def checked(source: Source) -> Source:
    """What to use in place of a source that was passed in."""
    return source if type(source).__module__.startswith("fastaug.") else _OwnSource(source)
