"""Someone else's map-style Dataset of (image, label) pairs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from fastaug.common.progress import tracked
from fastaug.pipelines.decode.picture import as_viewed, check_size, naming
from fastaug.pipelines.sources.arrays import ArraySource, as_array, channels_last, levels
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import FileSource
from fastaug.pipelines.sources.labels import class_ids

_IMAGE_KEYS, _LABEL_KEYS = ("image", "img"), ("label", "fine_label")  # as in Hugging Face's data sets
_SPOT_CHECKS = 8


def _attribute(dataset: Any, name: str) -> Any:
    """`classes` or `targets`, also from inside a Subset."""
    if not isinstance(dataset, Subset):
        return getattr(dataset, name, None) if getattr(dataset, "target_transform", None) is None else None
    value = _attribute(dataset.dataset, name)
    return as_array(value)[as_array(dataset.indices)] if name == "targets" and value is not None else value


def _class_names(dataset: Any) -> list[str] | None:
    classes = _attribute(dataset, "classes")
    return [str(name) for name in classes] if isinstance(classes, list | tuple) else None


class DatasetSource(Source):
    """Labels come with the images, so that the first batch does not wait for a pass over all of them."""

    repeatable = False

    def __init__(self, dataset: Any) -> None:
        super().__init__(f"the {type(dataset).__name__}")
        self._dataset, self.names = dataset, _class_names(dataset)
        self._seen = np.full(len(dataset), -1, np.int64)
        if len(dataset):
            self.channels = self._pixels(self._item(0)[0], 0).shape[2]

    def __len__(self) -> int:
        return len(self._seen)

    def _item(self, index: int) -> tuple[Any, int]:
        try:
            item = self._dataset[index]
        except Exception as error:
            error.add_note(f"while reading {self.describe(index)}")
            raise
        if isinstance(item, Mapping):
            item = [item[key] for key in (*_IMAGE_KEYS, *_LABEL_KEYS) if key in item]
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise TypeError(f"{self.describe(index)} must be a pair of an image and its label")
        label = item[1]
        if type(label) is not int or not 0 <= label < 1 << 16:  # else it needs no checking, which is slow
            ids, names = class_ids(as_array(label)[None], self.describe(index))
            if names:
                raise TypeError(f"the label of {self.describe(index)} must be an integer, not {label!r}")
            label = int(ids[0])
        return item[0], label

    def _pixels(self, image: Any, index: int) -> np.ndarray:
        with naming(self.describe(index)):
            if isinstance(image, Image.Image):
                check_size(image.height, image.width)
                return as_viewed(image)
            if not isinstance(image, np.ndarray | Tensor):
                raise TypeError(
                    f"its image is a {type(image).__name__}, not a PIL image, an array or a tensor"
                )
            pixels = channels_last(as_array(image)[None], prefer_first=isinstance(image, Tensor))[0]
            check_size(*pixels.shape[:2])
            return levels(pixels)

    def read(self, index: int) -> np.ndarray:
        image, self._seen[index] = self._item(index)
        pixels = self._pixels(image, index)
        if pixels.shape[2] > self.channels:
            raise ValueError(
                f"{self.describe(index)} is in colour, but the first is grey; convert all to RGB"
            )
        return pixels if pixels.shape[2] == self.channels else pixels.repeat(3, axis=2)

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        """From the Dataset's `targets` if they agree with its items, else by reading every item."""
        targets, count = _attribute(self._dataset, "targets"), len(self)
        if (
            targets is not None
            and (targets := as_array(targets)).shape == (count,)
            and targets.dtype.kind in "iu"
        ):
            spots = np.linspace(0, count - 1, _SPOT_CHECKS).astype(np.int64).tolist()
            if all(self._item(index)[1] == targets[index] for index in spots):
                return class_ids(targets, self.name)[0]
        return np.array([self._item(index)[1] for index in tracked(range(count), "Reading labels")], np.int64)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        if "labels" in vars(self) or (self._seen[indices] < 0).any():
            return self.labels[indices]
        return self._seen[indices]


class _Selection(Source):
    """Some samples of another source."""

    def __init__(self, whole: Source, indices: np.ndarray) -> None:
        super().__init__(f"a Subset of {whole.name}")
        self._whole, self._indices = whole, indices
        self.labels, self.names = whole.labels[indices], whole.names
        self.channels, self.encoded, self.classes = whole.channels, whole.encoded, whole.classes

    def read(self, index: int) -> bytes | np.ndarray:
        return self._whole.read(self._indices[index])

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        return self._whole.read_together(self._indices[indices], out)

    def describe(self, index: int) -> str:
        return self._whole.describe(self._indices[index])


def _keeps_pixels(transform: Any) -> bool:
    from torchvision import transforms

    if type(transform) is transforms.Compose:
        return all(map(_keeps_pixels, transform.transforms))
    return transform is None or type(transform) in (transforms.ToTensor, transforms.PILToTensor)


def _unwrapped(dataset: Any) -> Source | None:
    """The files or arrays inside a well-known Dataset that does nothing to them."""
    kind = type(dataset)
    if kind is Subset:
        whole = _unwrapped(dataset.dataset)
        return None if whole is None else _Selection(whole, as_array(dataset.indices).astype(np.int64))
    if kind is TensorDataset and len(dataset.tensors) == 2:
        return ArraySource(dataset.tensors[0], dataset.tensors[1], "the TensorDataset")
    if not kind.__module__.startswith("torchvision.datasets."):
        return None
    from torchvision import datasets

    known = kind in (datasets.ImageFolder, datasets.CIFAR10, datasets.CIFAR100)
    if known and _keeps_pixels(dataset.transform) and dataset.target_transform is None:
        if kind is datasets.ImageFolder and dataset.loader is datasets.folder.default_loader:
            paths, labels = ([sample[part] for sample in dataset.samples] for part in (0, 1))
            return FileSource(Path(dataset.root), paths, labels, list(dataset.classes))
        if kind in (datasets.CIFAR10, datasets.CIFAR100):
            source = ArraySource(dataset.data, dataset.targets, f"the {kind.__name__}")
            source.names = list(dataset.classes)
            return source
    return None


def open_dataset(dataset: Sequence[Any]) -> Source:
    source = _unwrapped(dataset)
    if source is None:
        source = DatasetSource(dataset)
    source.given = dataset
    return source
