"""Making a whole batch of a user's Dataset on the CPU, as one of DataLoader's workers would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset, default_collate

from fastaug.augment.framing import Framing
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.decode.user_images import as_stored, channels_last
from fastaug.pipelines.order import Request
from fastaug.pipelines.sources.torch_datasets import DatasetSource
from fastaug.pipelines.swap.deferred import items_of
from fastaug.pipelines.swap.fused import FusedSteps, framed
from fastaug.pipelines.swap.pillow_files import TransformedSource
from fastaug.pipelines.swap.taps import Tap

Collate = Callable[[list[Any]], Any]


def _with_targets(
    source: DatasetSource, images: Tensor, items: Sequence[Sequence[Any]], indices: list[int]
) -> Any:
    if source.label_kind == "none":
        return images
    labels = [source.checked_label(index, parts) for index, parts in zip(indices, items, strict=True)]
    is_class = source.label_kind == "classes"
    targets = (
        torch.from_numpy(source.numbered(np.array(labels, np.int64))) if is_class else default_collate(labels)
    )
    return [images, targets, *(default_collate([parts[2:] for parts in items]) if len(items[0]) > 2 else ())]


@dataclass(frozen=True)
class Items:
    """The Dataset's items, collated. Floats are not rounded."""

    source: DatasetSource
    collate: Collate | None
    taps: Sequence[Tap]

    def __call__(self, request: Request) -> Any:
        source = self.source
        if self.collate is not None:
            return self.collate(items_of(source, self.taps, request))
        if type(source.given) is TensorDataset:
            batch = list(source.given[torch.from_numpy(request.indices)])
            image = batch[0]
        else:
            items = items_of(source, self.taps, request)
            items = list(map(source.parts, items)) if isinstance(items[0], Mapping) else items
            image, batch = source.parts(items[0])[0], default_collate(items)
        if isinstance(batch, Tensor):
            return _channels_first(batch, isinstance(image, Tensor))
        images, *rest = batch
        if source.label_kind == "classes" and not rest[0].is_floating_point():
            rest[0] = torch.from_numpy(source.numbered(rest[0].long().numpy(force=True)))
        return [
            _channels_first(images, isinstance(image, Tensor)) if isinstance(images, Tensor) else images,
            *rest,
        ]


def _channels_first(images: Tensor, were_tensors: bool) -> Tensor:
    """An array's (H, W, C) or (H, W) and float64 are NumPy's ways, which no model takes."""
    if not were_tensors and images.dtype == torch.float64:
        images = images.float()
    if images.ndim == 3:
        return images[:, None]
    if images.ndim == 4 and images.shape[3] in (1, 3, 4):
        shape = channels_last(np.broadcast_to(np.uint8(0), images.shape), prefer_first=were_tensors).shape
        is_last = shape == images.shape and not (were_tensors and images.shape[1] == images.shape[3])
        return images.permute(0, 3, 1, 2) if is_last else images
    return images


@dataclass(frozen=True)
class Pictures:
    """The Dataset's items, with their images decoded and framed in 8 bits."""

    source: DatasetSource
    framing: Framing | None
    size: tuple[int, int]

    def __call__(self, request: Request) -> Any:
        source, indices = self.source, request.indices.tolist()
        imageless: list[Sequence[Any]] = []

        def pictures() -> Iterator[Picture]:
            for index, item in zip(indices, source.items(indices), strict=True):
                (image, *rest), name = source.parts(item), partial(source.describe, index)
                imageless.append((None, *rest))
                yield Picture(as_stored(image, name, source.channels), name, source)

        images = framed(pictures(), source.channels, self.framing, request.draws, self.size)
        return _with_targets(source, images, imageless, indices)


@dataclass(frozen=True)
class Converted:
    """The Dataset's files or arrays, through `before` one by one, and then through the fused steps."""

    source: TransformedSource
    steps: FusedSteps
    collate: Collate | None

    def _picture(self, index: int) -> Picture:
        if self.steps.before is None:
            return self.source.picture(index)
        return self.steps.picture(self.source.image(index), partial(self.source.describe, index))

    def __call__(self, request: Request) -> Any:
        source, pictures = self.source, map(self._picture, request.indices.tolist())
        images = self.steps(pictures, None if self.steps.before else source.channels, request.draws)
        if self.collate is not None:
            return self.collate(list(zip(images, source.item_targets(request.indices), strict=True)))
        return [images, torch.from_numpy(source.labels_of(request.indices))]


def runs_kernels(make_batch: object) -> bool:
    return bool(make_batch.taps) if isinstance(make_batch, Items) else make_batch is not None
