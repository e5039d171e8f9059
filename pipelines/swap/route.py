"""Choosing how to read a Dataset that was made for DataLoader.

The fastest way reads its files or arrays and runs its transform as fused plans, in any pipeline. Steps that
have to see single images move that work into worker processes. Any other Dataset is called there,
and the transforms that its own code calls are still fused where that is safe.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from fastaug.augment.base import Compose, Transform
from fastaug.augment.crops import CenterCrop, Resize
from fastaug.augment.framing import split_framing
from fastaug.pipelines.job import BatchTransform, Wishes
from fastaug.pipelines.order import Request
from fastaug.pipelines.skipping import is_damage
from fastaug.pipelines.sources import known_datasets
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.torch_datasets import DatasetSource, StoredSource, own_transforms, stores_of
from fastaug.pipelines.swap import batches
from fastaug.pipelines.swap.fused import FusedSteps
from fastaug.pipelines.swap.pillow_files import TransformedSource
from fastaug.pipelines.swap.snapshots import Same, settings_of
from fastaug.pipelines.swap.taps import find_taps, held_transforms

if TYPE_CHECKING:
    from fastaug.augment.convert import Conversion

_PROBES = 16
logger = logging.getLogger("fastaug")


@dataclass(frozen=True)
class Route:
    """What takes the place of a loader's own source and wishes."""

    source: Source
    wishes: Wishes
    in_workers: bool = False
    make_batch: Callable[[Request], Any] | None = None  # in workers; without it, the items are pictures
    is_a_guess: bool = False  # that all images have one size


def _sized(wishes: Wishes) -> list[Transform]:
    return [] if wishes.size is None else [Resize(wishes.size), CenterCrop(wishes.size)]


def _chained(
    first: list[Transform], then: BatchTransform | None
) -> tuple[Transform | None, BatchTransform | None]:
    """As much as possible in one transform of ours, and the callable that is left."""
    steps, rest = ([*first, then], None) if isinstance(then, Transform) else (first, then)
    return (Compose(steps) if len(steps) > 1 else next(iter(steps), None)), rest


class Router:
    """Finds the route for a Dataset as it stands now. `prepare` gives a source its classes and range."""

    def __init__(
        self, opened: Source, prepare: Callable[[Source], Source], pipeline: str, options: Mapping[str, Any]
    ) -> None:
        self._dataset, self._prepare, self._pipeline = opened.given, prepare, pipeline
        self._has_range = opened.pixel_range is not None
        self._keeps_dicts = options.get("collate_fn") is default_collate
        self._collate = None if self._keeps_dicts else options.get("collate_fn")
        in_workers = bool(self._collate or options.keys() & {"worker_init_fn", "timeout"})
        if in_workers and pipeline not in ("auto", "workers"):
            raise ValueError(
                f"the {pipeline} pipeline cannot honour collate_fn=, worker_init_fn= or timeout="
            )
        self._needs_workers = in_workers or pipeline == "workers"
        self._may_use_workers = pipeline in ("auto", "workers")
        self._sources: dict[type, Source] = (
            {type(opened): opened} if getattr(opened, "as_given", False) else {}
        )
        self._made_for = self._samples()
        if isinstance(opened, StoredSource):
            self._stores = opened.stores
        self._said: str | None = None
        self.sizes_differ = False

    def _samples(self) -> object:
        targets = settings_of(own_transforms(self._dataset, "target_transform"))
        return targets, known_datasets.contents(self._dataset)

    def settings(self) -> object:
        held = held_transforms(self._dataset)
        transforms = {id(each): each for each in (*own_transforms(self._dataset), *held)}
        return settings_of(list(transforms.values())), list(map(Same, held)), self._samples()

    def _source(self, kind: type) -> Any:
        """Kept while the samples stay as they are, since a pipeline may hold their pixels."""
        if kind not in self._sources:
            stores = () if kind is DatasetSource else (self._stores,)
            self._sources[kind] = self._prepare(kind(self._dataset, *stores, as_given=True))
        return self._sources[kind]

    @cached_property
    def _stores(self) -> Sequence[known_datasets.Store] | None:
        return stores_of(self._dataset)

    def _say(self, text: str) -> None:
        if text != self._said:
            logger.info("%s", text)
        self._said = text

    def route(self, wishes: Wishes) -> Route:
        if (made_for := self._samples()) != self._made_for:
            self._sources, self._made_for = {}, made_for
            vars(self).pop("_stores", None)
        first, *others = transforms = own_transforms(self._dataset)
        if all(each is None for each in transforms):
            return self._untransformed(wishes) or self._called(wishes)
        if any(settings_of(other) != settings_of(first) for other in others):
            return self._called(wishes, "its parts have different transforms")
        if self._has_range or self._stores is None or not self._has_arrays_of_targets(TransformedSource):
            return self._called(wishes, "its images or targets come from code of its own")
        return self._converted(first, wishes) or self._called(wishes, "its transform cannot be fused here")

    def _has_arrays_of_targets(self, kind: type) -> bool:
        try:
            self._source(kind).labels_of(np.zeros(1, np.int64))
        except TypeError:
            return False
        return True

    def _untransformed(self, wishes: Wishes) -> Route | None:
        if self._needs_workers or self._stores is None or not self._has_arrays_of_targets(StoredSource):
            return None
        source = self._source(StoredSource)
        is_float = (
            isinstance(first := source.encoded or source.read(0), np.ndarray) and first.dtype.kind == "f"
        )
        if is_float and self._keeps_floats(wishes):
            return None
        return Route(source, wishes)

    def _keeps_floats(self, wishes: Wishes) -> bool:
        frames = wishes.size or (
            isinstance(wishes.transform, Transform) and split_framing(wishes.transform)[0]
        )
        return self._may_use_workers and not (frames or self._has_range or wishes.dtype == torch.uint8)

    def _stays_as_it_is(self, image: Any, wishes: Wishes) -> bool:
        """Whether items with such an image are only collated, and not taken for pictures."""
        if not isinstance(image, Tensor | np.ndarray):
            is_picture = isinstance(image, Image.Image | bytes | bytearray | memoryview | str | None)
            return self._keeps_floats(wishes) and not is_picture
        if image.is_floating_point() if isinstance(image, Tensor) else image.dtype.kind == "f":
            return self._keeps_floats(wishes)
        is_chosen = image.dtype == torch.uint8 and any(own_transforms(self._dataset))
        return is_chosen and wishes.are_plain and self._keeps_floats(wishes)

    def _called(self, wishes: Wishes, reason: str | None = None) -> Route:
        source = self._source(DatasetSource)
        item = source.first_item()
        collate = default_collate if self._keeps_dicts and isinstance(item, Mapping) else self._collate
        if collate and (wishes.size or self._has_range or wishes.dtype == torch.uint8):
            raise ValueError(
                "size=, pixel_range= and dtype=torch.uint8 cannot apply to what collate_fn= makes"
            )
        collates = collate or (item is not None and self._stays_as_it_is(source.parts(item)[0], wishes))
        if taps := find_taps(source) if collates else []:
            said = " ".join(tap.conversion.describe() for tap in taps)
            self._say(f"Calling {source.name}, and converted the transform that it calls. {said}")
        elif reason:
            self._say(f"Calling {source.name} as it is, because {reason}.")
        if collates:
            return Route(source, wishes, True, batches.Items(source, collate, taps))
        return Route(source, wishes, self._may_use_workers)

    def _probed_sizes(self, source: Source) -> list[tuple[int, int]]:
        sizes = []
        for index in np.linspace(0, len(source) - 1, min(len(source), _PROBES)).astype(int).tolist():
            try:
                sizes.append(source.picture(index).size)
            except Exception as error:
                if not is_damage(error):  # which the batch that holds it will report
                    raise
        return sizes

    def _split(self, transform: Any, source: Source) -> tuple["Conversion", bool] | None:
        """The conversion, and whether it counts on images of one size."""
        from fastaug.augment.convert import split

        if not (sizes := self._probed_sizes(source)):
            return None
        options: dict[str, Any] = {"size": sizes[0], "channels": source.channels}
        if len(set(sizes)) == 1 and not self.sizes_differ:
            # Someone else's step may read what a file says about itself, so it has to come first.
            conversion = split(transform, same_size=True, **options)
            if not (conversion.foreign_steps and source.encoded):
                return conversion, True
        return split(transform, **options), False

    def _converted(self, transform: Any, wishes: Wishes) -> Route | None:
        source = self._source(TransformedSource)
        if (found := self._split(transform, source)) is None:
            return None
        conversion, same_size = found
        if conversion.is_opaque or (self._collate and (conversion.dtype is None or not wishes.are_plain)):
            return None
        fused, dtype = conversion.fused, conversion.dtype or torch.float32
        dtype = wishes.dtype or (dtype if dtype.is_floating_point or wishes.are_plain else torch.float32)
        if self._collate:
            steps, rest, dtype = fused, wishes.transform, conversion.dtype or dtype
        elif fused is None and conversion.before is None and not self._needs_workers and wishes.size:
            return Route(source, replace(wishes, dtype=dtype))
        else:
            steps, rest = _chained([*filter(None, [fused]), *_sized(wishes)], wishes.transform)
        framing, after = split_framing(steps)
        has_one_size = same_size or (framing is not None and framing.size is not None)
        is_direct = has_one_size and not (conversion.foreign_steps or self._needs_workers or (steps and rest))
        if not (is_direct or self._may_use_workers):
            return None
        self._say(f"Converted the transform of {source.name}. {conversion.describe()}")
        if is_direct:
            wishes = replace(wishes, transform=steps or rest, size=None, dtype=dtype)
            return Route(source, wishes, is_a_guess=same_size)
        make = batches.Converted(source, FusedSteps(conversion.before, framing, after, dtype), self._collate)
        return Route(source, replace(wishes, transform=rest, size=None), True, make, is_a_guess=same_size)
