"""Where the Datasets of torch, torchvision and timm keep their files, arrays and labels.

A Dataset counts as one of those if its `__getitem__` is theirs, so a subclass with its own does not.
"""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from fastaug.pipelines.decode.user_images import as_array
from fastaug.pipelines.sources import huggingface
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import FileSource

# The attributes of torchvision's Datasets of files: one list of (path, label), or a list of each.
_FILE_LISTS = {
    "DatasetFolder": ("samples",),
    **dict.fromkeys(("GTSRB", "Imagenette", "RenderedSST2", "StanfordCars"), ("_samples",)),
    **dict.fromkeys(("DTD", "FGVCAircraft", "Flowers102", "Food101", "SUN397"), ("_image_files", "_labels")),
}
_ARRAY_LABELS = {"CIFAR10": "targets", "MNIST": "targets", "SVHN": "labels", "STL10": "labels"}
_KINDS = {
    "torchvision.datasets": (*_FILE_LISTS, *_ARRAY_LABELS),
    "timm.data.dataset": ("ImageDataset",),
    "torch.utils.data": ("TensorDataset",),
}


def _is(dataset: Any, kind: Any) -> bool:
    own = type(dataset)
    methods = ("__getitem__", "__getitems__", "__len__")
    return kind is not None and all(getattr(own, name, None) is getattr(kind, name, None) for name in methods)


def _kind(dataset: Any) -> str | None:
    """Whoever has such a Dataset has imported its library."""
    for module, names in _KINDS.items():
        for name in names:
            if _is(dataset, getattr(sys.modules.get(module), name, None)):
                return name
    return None


def innermost(dataset: Any) -> Any:
    return innermost(dataset.dataset) if _is(dataset, Subset) else dataset


def leaves(dataset: Any) -> list[Any]:
    """The Datasets that Subsets and ConcatDatasets select from."""
    dataset = innermost(dataset)
    return (
        [leaf for part in dataset.datasets for leaf in leaves(part)]
        if _is(dataset, ConcatDataset)
        else [dataset]
    )


def places(dataset: Any) -> np.ndarray:
    """(N, 2): for each item, which of the `leaves` holds it, and at which index."""
    if _is(dataset, Subset):
        return places(dataset.dataset)[as_array(dataset.indices).astype(np.int64)]
    if not _is(dataset, ConcatDataset):
        return np.stack([np.zeros(len(dataset), np.int64), np.arange(len(dataset))], axis=1)
    firsts = np.cumsum([0, *(len(leaves(part)) for part in dataset.datasets)])
    return np.concatenate(
        [np.add(places(part), (first, 0)) for part, first in zip(dataset.datasets, firsts, strict=False)]
    )


def contents(dataset: Any) -> object:
    """Compares equal to a later one unless the length, a Subset's indices or an array has been replaced."""
    if _is(dataset, Subset):
        return as_array(dataset.indices).tobytes(), contents(dataset.dataset)
    if _is(dataset, ConcatDataset):
        return list(map(contents, dataset.datasets))
    if _kind(dataset) is None:
        return len(dataset)
    held = (*_file_lists(dataset), *(getattr(dataset, name, None) for name in ("data", "tensors")))
    return len(dataset), list(map(id, held))


def class_names(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Subset) and not hasattr(dataset, "classes"):
        return class_names(dataset.dataset) if _is(dataset, Subset) else None
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "classes"):
        first, *rest = map(class_names, dataset.datasets)
        return first if all(names == first for names in rest) else None
    if huggingface.is_dataset(dataset):
        return huggingface.class_names(dataset)
    if getattr(dataset, "target_transform", None) is not None:
        return None
    if _kind(dataset) == "ImageDataset":
        ids = getattr(dataset.reader, "class_to_idx", None) or {}
        return (
            sorted(ids, key=ids.__getitem__) if sorted(ids.values()) == list(range(len(ids) or 1)) else None
        )
    classes = getattr(dataset, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, list | tuple) else None


def _file_lists(leaf: Any) -> list[Any]:
    """As in `_FILE_LISTS`, or empty. Most are private, so another release may lack them."""
    if (kind := _kind(leaf)) in _FILE_LISTS:
        names = _FILE_LISTS[kind]
        return [getattr(leaf, name) for name in names] if all(hasattr(leaf, name) for name in names) else []
    if kind != "ImageDataset" or leaf.additional_features is not None:
        return []
    reader = getattr(sys.modules.get("timm.data.readers.reader_image_folder"), "ReaderImageFolder", None)
    return [leaf.reader.samples] if _is(leaf.reader, reader) else []


def _column(leaf: Any, column: int, rows: Iterable[int]) -> list[Any]:
    """The paths (0) or the labels (1) of a Dataset of files."""
    lists = _file_lists(leaf)
    return (
        [lists[0][row][column] for row in rows] if len(lists) == 1 else [lists[column][row] for row in rows]
    )


def _paths(leaf: Any, rows: Iterable[int]) -> list[str]:
    return list(map(os.fspath, _column(leaf, 0, rows)))


def label_lookup(leaf: Any) -> Callable[[list[int]], Any] | None:
    """A way to the labels that these items would have now, which opens no image."""
    kind = _kind(leaf)
    if kind == "TensorDataset":
        return (lambda rows: as_array(leaf.tensors[1])[rows]) if len(leaf.tensors) == 2 else None
    attribute, has_files = _ARRAY_LABELS.get(kind or "", ""), bool(_file_lists(leaf))
    if not has_files and getattr(leaf, attribute, None) is None:
        return None

    def labels(rows: list[int]) -> Any:
        stored: Any
        if has_files:
            stored = _column(leaf, 1, rows)
        elif isinstance(targets := getattr(leaf, attribute), list):
            stored = [targets[row] for row in rows]
        else:
            stored = as_array(targets)[rows]
            stored = list(stored) if kind == "CIFAR10" else stored.astype(np.int64).tolist()
        return stored if leaf.target_transform is None else list(map(leaf.target_transform, stored))

    return labels


def _opens_as_rgb(leaf: Any) -> bool:
    if _kind(leaf) == "ImageDataset":
        return not leaf.load_bytes and leaf.input_img_mode == "RGB"
    import torchvision

    folder = torchvision.datasets.folder
    loader = folder.pil_loader if _kind(leaf) == "GTSRB" else getattr(leaf, "loader", None)
    return loader in (folder.default_loader, folder.pil_loader) and torchvision.get_image_backend() == "PIL"


@dataclass(frozen=True)
class Store:
    """The images of a Dataset before its transform. The labels of `images` mean nothing."""

    dataset: Any
    images: Source

    def labels(self, rows: list[int]) -> Any:
        if isinstance(self.images, huggingface.HuggingFaceSource):  # it cannot be edited
            return self.images.labels[rows]
        lookup = label_lookup(self.dataset)
        is_same = len(self.dataset) == len(self.images)
        if is_same and isinstance(self.images, FileSource):
            is_same = _paths(self.dataset, rows) == [self.images.paths[row] for row in rows]
        if lookup is None or not is_same:
            name = self.images.name
            raise ValueError(f"the Dataset of {name} has changed since its loader was made; make a new one")
        return lookup(rows)


def store_of(leaf: Any) -> Store | None:
    """None unless the images can be read without calling the Dataset."""
    if huggingface.is_dataset(leaf):
        is_plain = type(leaf).__module__.startswith("datasets.") and leaf.format["type"] is None
        return Store(leaf, huggingface.HuggingFaceSource(leaf)) if is_plain else None
    if label_lookup(leaf) is None:
        return None
    kind, name, zeros = _kind(leaf), f"the {type(leaf).__name__}", np.zeros(len(leaf), np.int64)
    if _file_lists(leaf):
        root, paths = Path(getattr(leaf, "reader", leaf).root), _paths(leaf, range(len(leaf)))
        return Store(leaf, FileSource(root, paths, zeros, [])) if _opens_as_rgb(leaf) else None
    if kind == "TensorDataset":
        shape = leaf.tensors[0].shape
        holds_images = len(shape) == 3 or (len(shape) == 4 and {shape[1], shape[3]} & {1, 3, 4})
        return Store(leaf, ArraySource(leaf.tensors[0], zeros, name)) if holds_images else None
    pixels = as_array(leaf.data)
    pixels = pixels.transpose(0, 2, 3, 1) if kind in ("SVHN", "STL10") else pixels
    is_grey = pixels.ndim == 3 and leaf.transform is not None  # a PIL image that comes out is read as RGB
    is_picture = pixels.dtype == np.uint8 and (is_grey or pixels.shape[3:] == (3,))
    return Store(leaf, ArraySource(pixels, zeros, name)) if is_picture else None
