"""Data sets of Hugging Face's `datasets` library, which is imported only if the user has done so."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from fastaug.pipelines.decode.picture import Stored
from fastaug.pipelines.decode.user_images import as_stored, channels_of
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import joined
from fastaug.pipelines.sources.labels import class_ids, few
from fastaug.pipelines.sources.overview import passed_over
from fastaug.pipelines.sources.splits import HELD_OUT, TRAIN, WHOLE, Split, split_in_name, split_named

_IMAGE_KEYS = frozenset({"image", "images", "img", "pixel_values"})
_LABEL_KEYS = frozenset({"label", "labels", "fine_label", "coarse_label"})
_RARER_LABEL_KEYS = frozenset({"target", "class", "cls", "category"})
_NAME = "the Hugging Face data set"
_CHOOSE = "keep one with dataset.select_columns([IMAGE, LABEL])"


def is_dataset(dataset: Any) -> bool:
    return isinstance(dataset, getattr(sys.modules.get("datasets"), "Dataset", ()))


def is_dataset_dict(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("datasets"), "DatasetDict", ()))


def is_image(cell: Any) -> bool:
    """Whether a cell of a DataFrame holds an image, and not the name of one."""
    stored = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(stored, bytes | Image.Image) or (isinstance(cell, np.ndarray) and cell.ndim > 1)


def _only_key(candidates: list[Any], among: list[Any], role: str, name: str, advice: str = _CHOOSE) -> Any:
    if len(candidates) > 1:
        raise ValueError(f"any of {', '.join(map(str, candidates))} could be the {role} of {name}; {advice}")
    if not candidates:
        raise ValueError(
            f"cannot tell which of {', '.join(map(str, among))} is the {role} of {name}; name it {role!r}"
        )
    return candidates[0]


def _shown(dataset: Any) -> dict[str, Any]:
    """The features of the columns that an item is made from."""
    every = dataset.format["output_all_columns"]
    return {
        name: kind for name, kind in dataset.features.items() if every or name in dataset.format["columns"]
    }


def _label_keys(keys: list[Any], declared: list[str]) -> list[Any]:
    """Those that may hold the label, going by their names and by those that are `declared` to."""
    usual = [key for key in keys if key in declared or str(key).lower() in _LABEL_KEYS]
    return usual or [key for key in keys if str(key).lower() in _RARER_LABEL_KEYS]


def _label_columns(dataset: Any) -> list[str]:
    import datasets

    features = _shown(dataset)
    declared = [name for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)]
    return _label_keys(list(features), declared)


def _image_columns(dataset: Any) -> list[str]:
    import datasets

    features = _shown(dataset)
    declared = [name for name, kind in features.items() if isinstance(kind, datasets.Image)]
    return declared or [name for name in features if name.lower() in _IMAGE_KEYS]


def item_keys(item: Mapping[Any, Any], dataset: Any, name: str) -> tuple[Any, Any]:
    """The keys of the image and of the label in an item of any Dataset that gives dicts."""
    keys, advice = list(item), "let its items hold only one"
    images, labels = (_image_columns(dataset), _label_columns(dataset)) if is_dataset(dataset) else ([], [])
    images = [key for key in keys if key in images or str(key).lower() in _IMAGE_KEYS]
    images = images or [key for key in keys if isinstance(item[key], Image.Image)]
    return (
        _only_key(images, keys, "image", name, advice),
        _only_key(_label_keys(keys, labels), keys, "label", name, advice),
    )


def class_names(dataset: Any) -> list[str] | None:
    columns = _label_columns(dataset)
    return getattr(dataset.features[columns[0]], "names", None) if len(columns) == 1 else None


def hidden(sample: str) -> ValueError:
    return ValueError(
        f"{sample} has no label (-1 or None), as in a test split whose labels are kept secret; "
        "use a split that has labels, or leave those samples out"
    )


def _column(dataset: Any, name: str) -> Any:
    return dataset.with_format(None).select_columns([name]).with_format("arrow")[:][name]


def has_only_images(dataset: Any) -> bool:
    """Whether it is a plain Hugging Face Dataset whose one column holds images."""
    return (
        is_dataset(dataset)
        and dataset.format["type"] is None
        and list(_shown(dataset)) == _image_columns(dataset)
    )


def _hides_labels(dataset: Any) -> bool:
    if has_only_images(dataset):
        return True
    columns = _label_columns(dataset)
    return len(columns) == 1 and all(
        label in (None, -1) for label in _column(dataset, columns[0]).to_pylist()
    )


def splits_of(parts: Mapping[Any, Any], opener: Callable[[Any], Source]) -> dict[str, Split]:
    """The splits of a DatasetDict."""
    chosen = {WHOLE: next(iter(parts))} if len(parts) == 1 else {}
    for split in (TRAIN, *HELD_OUT):
        keys = [key for key in parts if (named := split_in_name(str(key))) and named.split == split]
        keys = [key for key in keys if split_named(str(key))] or keys
        if len(keys) > 1:
            raise ValueError(
                f"any of {few(keys)} could be the {split} split; pass one, as in data[{keys[0]!r}]"
            )
        if keys:
            chosen.pop(WHOLE, None)
            chosen[split] = keys[0]
    if not chosen:
        raise ValueError(f"none of {few(list(parts))} is named as a split; pass one of these data sets")

    def opened(key: Any) -> Source:
        source = opener(parts[key])
        if left := [each for each in parts if each not in chosen.values()]:
            passed_over(source).leave(f"{few(left)} of the DatasetDict (not a split in use)")
        return source

    return {
        split: Split(partial(opened, key), labelled=not _hides_labels(parts[key]))
        for split, key in chosen.items()
    }


class HuggingFaceSource(Source):
    """Image files are taken as they are stored, so that they are decoded as any others are."""

    def __init__(self, dataset: Any) -> None:
        import datasets

        super().__init__(_NAME)
        features = _shown(dataset)
        self._column = _only_key(_image_columns(dataset), list(features), "image", _NAME)
        if has_only_images(dataset):
            self.set_unlabelled(len(dataset))
        else:
            label = _only_key(_label_columns(dataset), list(features), "label", _NAME)
            self._read_labels(_column(dataset, label))
        self.names = self.names or class_names(dataset)
        self._feature = features[self._column]
        rows = dataset.select_columns([self._column])
        if not isinstance(self._feature, datasets.Image):
            # NumPy's format would otherwise widen uint16 to int64.
            is_array = isinstance(self._feature, datasets.Array2D | datasets.Array3D)
            self._rows = rows.with_format("numpy", **({"dtype": self._feature.dtype} if is_array else {}))
        elif self._feature.mode is None:
            self._rows = rows.with_format(None).cast_column(self._column, datasets.Image(decode=False))
        else:
            self._rows = rows.with_format(None)
        if isinstance(self._feature, datasets.Image) and self._feature.mode is None:
            self._find_files(dataset)
        if len(self):
            self.channels = channels_of(as_stored(self._image(0), lambda: self.describe(0)))

    def _find_files(self, dataset: Any) -> None:
        """Take the files straight from Arrow's arrays, since a Dataset makes a table for each row."""
        self._chunks = [chunk.field("bytes") for chunk in dataset.data.column(self._column).chunks]
        self.encoded = not any(chunk.null_count for chunk in self._chunks)
        starts = np.cumsum([0, *map(len, self._chunks)])
        order = dataset._indices  # left by shuffle, select and filter
        rows = np.arange(len(dataset)) if order is None else order.column(0).to_numpy().astype(np.int64)
        chunks = starts.searchsorted(rows, "right") - 1
        self._places = np.stack([chunks, rows - starts[chunks]], axis=1)

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        return joined(map(self._image, indices.tolist()), out) if self.encoded else None

    def _read_labels(self, column: Any) -> None:
        values = None if column.null_count else np.array(column.to_pylist())
        if values is None or (values.dtype.kind == "i" and (values == -1).any()):
            raise hidden(f"a sample of {_NAME}")
        self.labels, self.names = class_ids(values, _NAME)

    def read(self, index: int) -> Stored:
        return as_stored(self._image(index), lambda: self.describe(index), self.channels)

    def _image(self, index: int) -> Any:
        if self.encoded:
            chunk, row = self._places[index].tolist()
            return self._chunks[chunk][row].as_py()
        image = self._rows[int(index)][self._column]
        if image is None:
            return b""  # no image, and so unreadable
        if isinstance(image, dict):
            if image["bytes"] is not None:
                return image["bytes"]
            if os.path.isfile(image["path"]):
                with open(image["path"], "rb") as file:
                    return file.read()
            image = type(self._feature)().decode_example(image)  # in an archive, or on a server
        return image
