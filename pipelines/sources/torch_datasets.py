"""Someone else's map-style Dataset. Its labels are always those of its items.

A source here is `as_given` if it stands in a DataLoader's place. Its targets then stay what that would make
of them, where otherwise whole numbers of any type are class ids.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError
from torch import Tensor
from torch.utils.data import Subset, default_collate

from fastaug.augment.convert.foreign import borrowed_generators
from fastaug.common.progress import tracked
from fastaug.pipelines.decode.picture import Stored, Unreadable, decoding_error
from fastaug.pipelines.decode.user_images import as_array, as_stored, channels_of
from fastaug.pipelines.sources import huggingface, known_datasets
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.labels import class_ids, renumbered

_PILLOW_DAMAGE = ("image file is truncated", "broken data stream", "Truncated File Read")


def _is_class(label: Any, as_given: bool) -> bool:
    if as_given:
        is_array = isinstance(label, Tensor | np.ndarray) and not label.ndim
        return (
            as_array(label).dtype.kind in "iu"
            if is_array
            else isinstance(label, Integral) and type(label) is not bool
        )
    try:
        values = as_array(label)
    except (TypeError, ValueError):  # such as boxes, which differ in number
        return False
    return values.size == 1 and not (values.dtype.kind == "f" and (values % 1 > 0).all())


class _FromDataset(Source):
    """A source that keeps no list of labels for its batches, since the Dataset's own may change."""

    as_given = False
    _numbering: tuple[list[str] | None, str] | None = None  # its own names, and whose classes replace them

    @abstractmethod
    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        """The labels of samples as the Dataset numbers them."""

    def _every_label(self) -> np.ndarray:
        return self._item_labels(np.arange(len(self)))

    def _stacked(self, labels: Any) -> np.ndarray:
        """Some items' labels as one array."""
        if self.label_kind == "none":
            return np.empty((len(labels), 0), np.int64)
        if self.label_kind == "classes":
            ids = np.asarray(labels)
            return (
                ids.astype(np.int64)
                if self.as_given and ids.dtype.kind in "iu"
                else class_ids(ids, self.name)[0]
            )
        stacked = labels if isinstance(labels, np.ndarray) else default_collate(labels)
        if not isinstance(stacked, Tensor | np.ndarray):
            raise TypeError(f"each target of {self.name} must be a number or an array, not {labels[0]!r:.60}")
        return as_array(stacked)

    def _name_classes(self) -> None:
        """Labels past the last name show that they were edited and the classes were not."""
        names = known_datasets.class_names(self.given)
        if (
            names
            and self.label_kind == "classes"
            and self._has_lookup()
            and self.labels.max(initial=0) >= len(names)
        ):
            names = None
        self.names = names

    def _has_lookup(self) -> bool:
        return True

    def numbered(self, labels: np.ndarray) -> np.ndarray:
        if self._numbering is None:
            return labels
        names, whose = self._numbering
        if names is not None and labels.max(initial=0) >= len(names):
            raise ValueError(f"{self.name} gives the label {labels.max()}, but names {len(names)} classes")
        return renumbered(labels, names, self.classes, self.name, whose)

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        """For counting and balancing the classes. No batch takes its labels from here."""
        return self.numbered(self._every_label())

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        labels = self.numbered(self._item_labels(np.ravel(indices)))
        return labels.reshape(*np.shape(indices), *labels.shape[1:])

    def use_classes(self, classes: Sequence[str], whose: str) -> None:
        if self.label_kind != "classes":
            return super().use_classes(classes, whose)
        self._numbering = (self._numbering[0] if self._numbering else self.names), whose
        self.names = self.classes = list(classes)
        vars(self).pop("labels", None)
        if self.repeatable:  # an unknown class shows now; otherwise it shows with its item
            self.labels = self.numbered(self._every_label())


class DatasetSource(_FromDataset):
    """Calls the Dataset. Labels come with the images, so that the first batch does not wait for them all."""

    repeatable = False

    def __init__(self, dataset: Any, as_given: bool = False) -> None:
        super().__init__(f"the {type(dataset).__name__}")
        self.given, self.as_given, self._count = dataset, as_given, len(dataset)
        self._seen: dict[int, Any] = {}
        self._chosen_keys: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        if (item := self.first_item()) is not None:
            with suppress(ValueError):  # a batch reports it, unless the items need not be images
                image, *rest = self.parts(item)
                self.label_kind = (
                    "none" if not rest else "classes" if _is_class(rest[0], as_given) else "targets"
                )
                self.channels = channels_of(as_stored(image, str))
        self._name_classes()

    def __len__(self) -> int:
        return self._count

    def _has_lookup(self) -> bool:
        return all(map(known_datasets.label_lookup, known_datasets.leaves(self.given)))

    def item(self, index: int) -> Any:
        try:
            return self.given[index]
        except Exception as error:
            if isinstance(error, UnidentifiedImageError) or str(error).startswith(_PILLOW_DAMAGE):
                raise decoding_error(error, self.describe(index)) from error
            error.add_note(f"while reading {self.describe(index)}")
            raise

    def items(self, indices: list[int]) -> Iterable[Any]:
        """Together, if the Dataset can do that."""
        dataset = known_datasets.innermost(self.given)
        if hasattr(dataset, "__getitems__") and not isinstance(dataset, Subset):
            with suppress(Exception):  # it is met again below, where its sample is known
                return self.given.__getitems__(indices)
        return (self.item(index) for index in indices)

    def first_item(self) -> Any:
        for index in range(len(self)):
            with suppress(Unreadable), borrowed_generators():  # the loader reports damage, or skips it
                return self.item(index)
        return None

    def parts(self, item: Any) -> Sequence[Any]:
        """An item's image, and then its target and whatever else it has."""
        if not isinstance(item, Mapping):
            return item if isinstance(item, list | tuple) else (item,)
        keys = tuple(item)
        if keys not in self._chosen_keys:
            self._chosen_keys[keys] = huggingface.item_keys(
                item, known_datasets.innermost(self.given), self.name
            )
        image, label = (item[key] for key in self._chosen_keys[keys])
        if label is None or (self.label_kind == "classes" and as_array(label).tolist() == -1):
            raise huggingface.hidden(f"a sample of {self.name}")
        return image, label

    def checked_label(self, index: int, parts: Sequence[Any]) -> Any:
        if self.label_kind == "none":
            return None
        if len(parts) < 2:
            raise TypeError(f"{self.describe(index)} must be a pair of an image and its label")
        label = parts[1]
        # An ordinary id needs no checking, which is slow.
        if self.label_kind == "targets" or (type(label) is int and 0 <= label < 1 << 16):
            return label
        if self.as_given and _is_class(label, as_given=True):
            return int(label)  # it may be a loss's ignore_index
        if label is None or as_array(label).tolist() == -1:
            raise huggingface.hidden(self.describe(index))
        ids, names = class_ids(as_array(label)[None], self.describe(index))
        if names:
            raise TypeError(f"the label of {self.describe(index)} must be an integer, not {label!r}")
        return int(ids[0])

    def _pair(self, index: int) -> tuple[Any, Any]:
        if len(parts := self.parts(self.item(index))) > 2 and not self.as_given:
            raise TypeError(f"{self.describe(index)} must be a pair of an image and its label")
        return parts[0], self.checked_label(index, parts)

    def read(self, index: int) -> Stored:
        image, self._seen[int(index)] = self._pair(int(index))
        return as_stored(image, lambda: self.describe(index), self.channels)

    def peek(self, index: int) -> Stored:
        return as_stored(self._pair(index)[0], lambda: self.describe(index))

    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        seen = self._seen
        return self._stacked([seen[at] if at in seen else self._pair(at)[1] for at in indices.tolist()])

    def _every_label(self) -> np.ndarray:
        if self._has_lookup():
            lookups = list(map(known_datasets.label_lookup, known_datasets.leaves(self.given)))
            return self._stacked(looked_up(lookups, known_datasets.places(self.given)))
        labels = {}
        for index in tracked(range(len(self)), "Reading labels"):
            with suppress(Unreadable):
                labels[index] = self._pair(index)[1]
        # A damaged item never reaches a batch, so it may be counted with any class.
        other = next(reversed(labels.values()), 0)
        return self._stacked([labels.get(index, other) for index in range(len(self))])


def looked_up(lookups: Sequence[Any], places: np.ndarray) -> Any:
    """The labels at these (N, 2) places, each from the lookup of its Dataset."""
    if len(lookups) == 1:
        return lookups[0](places[:, 1].tolist())
    labels = [None] * len(places)
    for leaf in np.unique(places[:, 0]).tolist():
        spots = np.flatnonzero(places[:, 0] == leaf)
        for spot, label in zip(spots.tolist(), lookups[leaf](places[spots, 1].tolist()), strict=True):
            labels[spot] = label
    return labels


class StoredSource(_FromDataset):
    """The files or arrays inside a Dataset, which is not called. Its transform is left to the caller."""

    def __init__(self, dataset: Any, stores: Sequence[known_datasets.Store], as_given: bool = False) -> None:
        first, is_whole = stores[0].images, dataset is stores[0].dataset
        super().__init__(first.name if is_whole else f"a {type(dataset).__name__} of {first.name}")
        self.given, self.as_given, self.stores = dataset, as_given, stores
        self._places = known_datasets.places(dataset)
        self.array = first.array if is_whole else None
        self.channels, self.encoded = first.channels, all(store.images.encoded for store in stores)
        if isinstance(first, huggingface.HuggingFaceSource):
            self.label_kind, self.names = first.label_kind, first.names
            return
        if not as_given:
            self._read_kind()
        elif len(self) and not _is_class(self.item_targets(np.arange(1))[0], as_given):
            self.label_kind = "targets"
        self._name_classes()

    def _read_kind(self) -> None:
        self.set_labels(np.asarray(self.item_targets(np.arange(len(self)))))
        del self.labels

    def __len__(self) -> int:
        return len(self._places)

    def _at(self, index: int) -> tuple[Source, int]:
        leaf, row = self._places[index].tolist()
        return self.stores[leaf].images, row

    def read(self, index: int) -> Stored:
        images, row = self._at(index)
        return images.read(row)

    def read_together(self, indices: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        leaves, rows = self._places[indices].T
        return None if np.ptp(leaves) else self.stores[leaves[0]].images.read_together(rows, out)

    def describe(self, index: int) -> str:
        images, row = self._at(index)
        return images.describe(row)

    def item_targets(self, indices: np.ndarray) -> Any:
        """As the Dataset's items have them."""
        return looked_up([store.labels for store in self.stores], self._places[indices])

    def _item_labels(self, indices: np.ndarray) -> np.ndarray:
        return self._stacked(self.item_targets(indices))

    @cached_property
    def classes(self) -> list[str]:
        """A selection has the classes of the whole, even those that it holds no sample of."""
        if self.names or self.label_kind != "classes":
            return super().classes
        whole = (self._stacked(store.labels(list(range(len(store.images))))) for store in self.stores)
        return [str(label) for label in range(max(int(labels.max(initial=0)) for labels in whole) + 1)]


def stores_of(dataset: Any) -> list[known_datasets.Store] | None:
    """None unless all that it selects from can be read as one source, without being called."""
    stores = [store for leaf in known_datasets.leaves(dataset) if (store := known_datasets.store_of(leaf))]
    if (
        len(stores) < len(known_datasets.leaves(dataset))
        or len({store.images.channels for store in stores}) > 1
    ):
        return None
    numbers_itself = any(isinstance(store.images, huggingface.HuggingFaceSource) for store in stores)
    return None if numbers_itself and len(stores) > 1 else stores


def _keeps_pixels(transform: Any) -> bool:
    if transform is None or not type(transform).__module__.startswith("torchvision."):
        return transform is None
    from torchvision import transforms

    if type(transform) is transforms.Compose:
        return all(map(_keeps_pixels, transform.transforms))
    return type(transform) in (transforms.ToTensor, transforms.PILToTensor)


def own_transforms(dataset: Any, name: str = "transform") -> list[Any]:
    return [getattr(leaf, name, None) for leaf in known_datasets.leaves(dataset)]


def open_dataset(dataset: Any, as_given: bool = False) -> Source:
    """The Dataset's items as they come out of it. Its files or arrays, if it does nothing to those."""
    keeps_labels = not any(own_transforms(dataset, "target_transform"))
    if keeps_labels and all(map(_keeps_pixels, own_transforms(dataset))) and (stores := stores_of(dataset)):
        return StoredSource(dataset, stores, as_given)
    return DatasetSource(dataset, as_given)
