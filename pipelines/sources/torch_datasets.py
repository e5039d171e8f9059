"""Someone else's map-style Dataset of (image, label) pairs. Its labels are always those of its items."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from fastaug.common.progress import tracked
from fastaug.pipelines.decode.picture import Stored, Unreadable, decoding_error
from fastaug.pipelines.decode.user_images import as_array, as_stored, channels_of
from fastaug.pipelines.sources import huggingface
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import FileSource
from fastaug.pipelines.sources.labels import class_ids, renumbered

_Lookup = Callable[[list[int]], Any]  # the labels that these items would have now
_PILLOW_DAMAGE = ("image file is truncated", "broken data stream", "Truncated File Read")


def _is_subset(dataset: Any) -> bool:
    return type(dataset).__getitem__ is Subset.__getitem__


def _class_names(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Subset) and not hasattr(dataset, "classes"):
        return _class_names(dataset.dataset) if _is_subset(dataset) else None
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "classes"):
        first, *rest = map(_class_names, dataset.datasets)
        return first if all(names == first for names in rest) else None
    if huggingface.is_dataset(dataset):
        return huggingface.class_names(dataset)
    classes = getattr(dataset, "classes", None)
    is_named = isinstance(classes, list | tuple) and getattr(dataset, "target_transform", None) is None
    return [str(name) for name in classes or ()] if is_named else None


def _if_enough(names: list[str] | None, labels: np.ndarray) -> list[str] | None:
    """Labels past the last name show that they were edited and the classes were not."""
    return names if names is not None and labels.max(initial=0) < len(names) else None


def _lookup(dataset: Any) -> _Lookup | None:
    """A way to the labels that opens no image, where the Dataset's `__getitem__` is one that we know."""
    getter = type(dataset).__getitem__
    if _is_subset(dataset):
        whole = _lookup(dataset.dataset)
        return whole and (lambda indices: whole([int(dataset.indices[index]) for index in indices]))
    if getter is TensorDataset.__getitem__ and len(dataset.tensors) == 2:
        return lambda indices: as_array(dataset.tensors[1])[indices]
    if not getattr(getter, "__module__", "").startswith("torchvision.datasets."):
        return None
    from torchvision import datasets

    def labels(indices: list[int]) -> Any:
        if getter is datasets.DatasetFolder.__getitem__:
            stored = [dataset.samples[index][1] for index in indices]
        elif isinstance(targets := dataset.targets, list):
            stored = [targets[index] for index in indices]
        else:
            stored = as_array(targets)[indices].tolist()
        return stored if dataset.target_transform is None else list(map(dataset.target_transform, stored))

    known = (datasets.DatasetFolder, datasets.CIFAR10, datasets.MNIST)
    return labels if any(getter is kind.__getitem__ for kind in known) else None


class _FromDataset(Source):
    """A source that keeps no list of labels for its batches, since the Dataset's own may change."""

    _numbering: tuple[list[str] | None, str] | None = None  # its own names, and whose classes replace them

    @abstractmethod
    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        """The labels of samples as the Dataset numbers them."""

    def _every_label(self) -> np.ndarray:
        return self._item_labels(np.arange(len(self)))

    def _numbered(self, labels: np.ndarray) -> np.ndarray:
        if self._numbering is None:
            return labels
        names, whose = self._numbering
        if names is not None and labels.max(initial=0) >= len(names):
            raise ValueError(f"{self.name} gives the label {labels.max()}, but names {len(names)} classes")
        return renumbered(labels, names, self.classes, self.name, whose)

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        """For counting and balancing the classes. No batch takes its labels from here."""
        return self._numbered(self._every_label())

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._numbered(self._item_labels(np.ravel(indices))).reshape(np.shape(indices))

    def use_classes(self, classes: Sequence[str], whose: str) -> None:
        self._numbering = (self._numbering[0] if self._numbering else self.names), whose
        self.names = self.classes = list(classes)
        vars(self).pop("labels", None)
        if self.repeatable:  # an unknown class shows now; otherwise it shows with its item
            self.labels = self._numbered(self._every_label())


class DatasetSource(_FromDataset):
    """Labels come with the images, so that the first batch does not wait for a pass over all of them."""

    repeatable = False

    def __init__(self, dataset: Any) -> None:
        super().__init__(f"the {type(dataset).__name__}")
        self.given, self.names = dataset, _class_names(dataset)
        self._seen = np.full(len(dataset), -1, np.int64)
        self._chosen_keys: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        for index in range(len(dataset)):
            with suppress(Unreadable):  # the loader reports it, or skips it
                self.channels = channels_of(self.peek(index))
                break
        if self.names is not None and _lookup(dataset):
            self.names = _if_enough(self.names, self.labels)

    def __len__(self) -> int:
        return len(self._seen)

    def _pair(self, item: Mapping[Any, Any]) -> list[Any]:
        keys = tuple(item)
        if keys not in self._chosen_keys:
            self._chosen_keys[keys] = huggingface.item_keys(item, _innermost(self.given), self.name)
        return [item[key] for key in self._chosen_keys[keys]]

    def _item(self, index: int) -> tuple[Any, int]:
        try:
            item = self.given[index]
        except Exception as error:
            if isinstance(error, UnidentifiedImageError) or str(error).startswith(_PILLOW_DAMAGE):
                raise decoding_error(error, self.describe(index)) from error
            error.add_note(f"while reading {self.describe(index)}")
            raise
        if isinstance(item, Mapping):
            item = self._pair(item)
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise TypeError(f"{self.describe(index)} must be a pair of an image and its label")
        label = item[1]
        if type(label) is not int or not 0 <= label < 1 << 16:  # else it needs no checking, which is slow
            if label is None or as_array(label).tolist() == -1:
                raise huggingface.hidden(self.describe(index))
            ids, names = class_ids(as_array(label)[None], self.describe(index))
            if names:
                raise TypeError(f"the label of {self.describe(index)} must be an integer, not {label!r}")
            label = int(ids[0])
        return item[0], label

    def read(self, index: int) -> Stored:
        image, self._seen[index] = self._item(int(index))
        return as_stored(image, lambda: self.describe(index), self.channels)

    def peek(self, index: int) -> Stored:
        return as_stored(self._item(index)[0], lambda: self.describe(index))

    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        labels = self._seen[indices]
        for place in np.flatnonzero(labels < 0):
            labels[place] = self._item(int(indices[place]))[1]
        return labels

    def _every_label(self) -> np.ndarray:
        indices = list(range(len(self)))
        if lookup := _lookup(self.given):
            return class_ids(lookup(indices), self.name)[0]
        labels = np.full(len(self), -1, np.int64)
        for index in tracked(indices, "Reading labels"):
            with suppress(Unreadable):
                labels[index] = self._item(index)[1]
        # A damaged item never reaches a batch, so it may be counted with any class.
        return np.where(labels < 0, labels.max(initial=0), labels)


class _Direct(_FromDataset):
    """A Dataset that does nothing to the files or arrays of `whole`, of which it may be a selection."""

    def __init__(self, dataset: Any, whole: Source, indices: np.ndarray | None) -> None:
        super().__init__(whole.name if indices is None else f"a Subset of {whole.name}")
        self.given, self._whole = dataset, whole
        self._indices = np.arange(len(whole)) if indices is None else indices
        self.array = whole.array if indices is None else None
        self.channels, self.encoded = whole.channels, whole.encoded
        self.names = whole.names = _if_enough(whole.names, whole.labels)
        self.classes = whole.classes
        self._inner = _innermost(dataset)

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, index: int) -> Stored:
        return self._whole.read(self._indices[index])

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        return self._whole.read_together(self._indices[indices], out)

    def describe(self, index: int) -> str:
        return self._whole.describe(self._indices[index])

    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        whole, rows = self._whole, self._indices[indices]
        if isinstance(whole, huggingface.HuggingFaceSource):  # it cannot be edited
            return whole.labels[rows]
        lookup, places = _lookup(self._inner), rows.tolist()
        is_same = lookup is not None and len(self._inner) == len(whole)
        if is_same and isinstance(whole, FileSource):
            samples, paths = self._inner.samples, whole.paths
            is_same = [samples[row][0] for row in places] == [paths[row] for row in places]
        if lookup is None or not is_same:
            raise ValueError(
                f"the Dataset of {self.name} has changed since its loader was made; make a new one"
            )
        return class_ids(lookup(places), self.name)[0]


def _innermost(dataset: Any) -> Any:
    return _innermost(dataset.dataset) if _is_subset(dataset) else dataset


def _selected(dataset: Any) -> np.ndarray | None:
    """Which samples of its innermost Dataset a Subset holds."""
    if not _is_subset(dataset):
        return None
    inner = _selected(dataset.dataset)
    return (np.arange(len(dataset.dataset)) if inner is None else inner)[
        as_array(dataset.indices).astype(np.int64)
    ]


def _keeps_pixels(transform: Any) -> bool:
    from torchvision import transforms

    if type(transform) is transforms.Compose:
        return all(map(_keeps_pixels, transform.transforms))
    return transform is None or type(transform) in (transforms.ToTensor, transforms.PILToTensor)


def _unwrapped(dataset: Any) -> Source | None:
    """The files or arrays inside a well-known Dataset that does nothing to them."""
    kind = type(dataset)
    if kind is TensorDataset and len(dataset.tensors) == 2:
        return ArraySource(dataset.tensors[0], dataset.tensors[1], "the TensorDataset")
    if huggingface.is_dataset(dataset):
        is_plain = kind.__module__.startswith("datasets.") and dataset.format["type"] is None
        return huggingface.HuggingFaceSource(dataset) if is_plain else None
    if not kind.__module__.startswith("torchvision.datasets."):
        return None
    from torchvision import datasets

    known = kind in (datasets.ImageFolder, datasets.CIFAR10, datasets.CIFAR100)
    if known and _keeps_pixels(dataset.transform) and dataset.target_transform is None:
        if kind is datasets.ImageFolder and dataset.loader is datasets.folder.default_loader:
            paths, labels = ([sample[part] for sample in dataset.samples] for part in (0, 1))
            ids = class_ids(labels, str(dataset.root))[0].tolist()
            return FileSource(Path(dataset.root), paths, ids, list(dataset.classes))
        if kind in (datasets.CIFAR10, datasets.CIFAR100):
            source = ArraySource(dataset.data, dataset.targets, f"the {kind.__name__}")
            source.names = list(dataset.classes)
            return source
    return None


def open_dataset(dataset: Sequence[Any]) -> Source:
    whole = _unwrapped(_innermost(dataset))
    return DatasetSource(dataset) if whole is None else _Direct(dataset, whole, _selected(dataset))
