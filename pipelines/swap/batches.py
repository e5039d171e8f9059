"""Making a whole batch of a user's Dataset on the CPU, as one of DataLoader's workers would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset, default_collate

from fastaug.augment.base import Transform
from fastaug.augment.framing import Framing
from fastaug.kernels import dispatch
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.decode.user_images import as_stored, channels_last
from fastaug.pipelines.engines.workers import fill
from fastaug.pipelines.job import Job
from fastaug.pipelines.order import Request
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.torch_datasets import DatasetSource
from fastaug.pipelines.swap.pillow_files import TransformedSource

Collate = Callable[[list[Any]], Any]


class AtHand(Source):
    """The pictures of one batch, by their places in it."""

    def __init__(self, pictures: Sequence[Picture], channels: int, describe: Callable[[int], str]) -> None:
        self._pictures, self.channels, self._describe = pictures, channels, describe

    def picture(self, index: int) -> Picture:
        return self._pictures[index]

    def read(self, index: int) -> np.ndarray:
        return self.pixels(index)

    def describe(self, index: int) -> str:
        return self._describe(index)


def _framed(
    pictures: Sequence[Picture], channels: int, source: Source, framing: Framing | None, request: Request,
    size: tuple[int, int] | None = None,
) -> Tensor:  # fmt: skip
    """uint8 (N, C, H, W). Without a `size`, the first picture decides it."""
    first = pictures[0].size
    size = size or (
        framing.plan(torch.tensor([first]), request.part(slice(1)).host_draws).size if framing else first
    )
    at_hand = AtHand(pictures, channels, lambda place: source.describe(request.indices[place]))
    places, out = np.arange(len(pictures)), np.empty((len(pictures), *size, channels), np.uint8)
    job = Job(
        at_hand,
        places,
        framing,
        size,
        first[0] * first[1],
        None,
        None,
        torch.device("cpu"),
        torch.uint8,
        1,
        0,
    )
    fill(job, _ByPlace(places, request.draws, request.epoch), slice(None), out)
    return torch.from_numpy(out).permute(0, 3, 1, 2)


class _ByPlace(Request):
    """Its indices are places in the batch, and its draws still those of the samples."""

    def part(self, part: slice) -> Request:
        return self

    @property
    def host_draws(self) -> Any:
        return self.draws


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

    def __call__(self, request: Request) -> Any:
        source, indices = self.source, request.indices.tolist()
        if self.collate is not None:
            return self.collate(source.items(indices))
        if type(source.given) is TensorDataset:
            batch = list(source.given[torch.from_numpy(request.indices)])
            image = batch[0]
        else:
            items = source.items(indices)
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
        items = list(map(source.parts, source.items(indices)))
        pictures = []
        for index, parts in zip(indices, items, strict=True):
            name = partial(source.describe, index)
            pictures.append(Picture(as_stored(parts[0], name, source.channels), name, source))
        images = _framed(pictures, source.channels, source, self.framing, request, self.size)
        return _with_targets(source, images, items, indices)


@dataclass(frozen=True)
class Converted:
    """The Dataset's files or arrays, through `before` one by one, and then through the fused steps."""

    source: TransformedSource
    before: Callable[[Any], Any] | None
    framing: Framing | None
    rest: Transform | None
    dtype: torch.dtype
    collate: Collate | None

    def _picture(self, index: int) -> Picture:
        if self.before is None:
            return self.source.picture(index)
        image = self.before(self.source.image(index))
        pixels = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
        return Picture(pixels.reshape(*pixels.shape[:2], -1), partial(self.source.describe, index))

    def __call__(self, request: Request) -> Any:
        source, rest = self.source, self.rest
        pictures = list(map(self._picture, request.indices.tolist()))
        channels = source.channels if self.before is None else pictures[0].pixels().shape[2]
        images = _framed(pictures, channels, source, self.framing, request)
        plans, backend = (rest.plans(images, request.draws), rest.backend) if rest else ([], None)
        images = dispatch.execute(plans, images, dtype=self.dtype, channels_last=False, backend=backend)
        if self.collate is not None:
            return self.collate(list(zip(images, source.item_targets(request.indices), strict=True)))
        return [images, torch.from_numpy(source.labels_of(request.indices))]
