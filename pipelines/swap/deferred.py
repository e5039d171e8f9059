"""Calling a Dataset's own code for each item, while its transforms wait and then run fused on many images."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fastaug.common import trees
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.order import Request
from fastaug.pipelines.sources.torch_datasets import DatasetSource
from fastaug.pipelines.swap.fused import HELD_PIXELS
from fastaug.pipelines.swap.taps import Tap, catching

# No arithmetic takes this dtype, so code that reads a promise past `__torch_function__` fails.
_NO_PIXELS = torch.empty((), dtype=torch.bits8, device="cpu")


class _Promise(Tensor):
    """Turns into a transform's result when its queue runs. Any use of it runs the queue first."""

    queue: "_Queue"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for each in trees.leaves((args, kwargs)):
            if isinstance(each, _Promise):
                each.queue.run()
        return function(*args, **(kwargs or {}))

    def keep(self, image: Tensor) -> None:
        del self.queue
        self.__class__ = Tensor  # type: ignore[assignment]
        self.data = image


class _Queue:
    """The images that wait for one transform, in groups that can share a batch."""

    def __init__(self, tap: Tap, seed: int) -> None:
        self.tap, self._seed, self.pixels = tap, seed, 0
        self._groups: defaultdict[Hashable, list[tuple[Picture, int, _Promise]]] = defaultdict(list)

    def add(self, image: Image.Image, name: Callable[[], str], draw_id: int) -> _Promise:
        picture, framing = self.tap.fused.picture(image, name), self.tap.fused.framing
        height, width, channels = picture.pixels().shape
        promise = _NO_PIXELS.as_subclass(_Promise)
        promise.queue, size = self, framing.size if framing else None
        self._groups[channels, size or (height, width)].append((picture, draw_id, promise))
        self.pixels += height * width
        return promise

    def run(self) -> None:
        for key, group in list(self._groups.items()):
            pictures, ids, promises = zip(*group, strict=True)
            images = self.tap.fused(pictures, None, Draws(self._seed, torch.tensor(ids, device="cpu")))
            for promise, image in zip(promises, images.unbind(), strict=True):
                promise.keep(image)
            del self._groups[key]
        self.pixels = 0


def _deferred(source: DatasetSource, taps: Sequence[Tap], request: Request) -> list[Any] | None:
    queues = [_Queue(tap, request.draws.seed) for tap in taps]
    indices, ids = request.indices.tolist(), request.draws.ids.tolist()
    batch_seed = torch.initial_seed()
    items: list[Any] = []
    promised: list[Tensor] = []  # for the item that is being made

    def defer(queue: _Queue, original: Callable[[], Any], image: Any) -> Any:
        image, at = queue.tap.to_pil(image), len(items)
        # Code that has seeded torch counts on the transform drawing from that seed.
        if not queue.tap.serves(image) or torch.initial_seed() != batch_seed:
            return original()
        draw_id = derive_seed(ids[at], len(promised)) if promised else ids[at]  # each view has its own draws
        promised.append(queue.add(image, partial(source.describe, indices[at]), draw_id))
        return promised[-1]

    try:
        with catching([tap.transform for tap in taps], [partial(defer, queue) for queue in queues]):
            for index in indices:
                promised.clear()
                items.append(source.item(index))
                if not set(map(id, promised)) <= set(map(id, trees.leaves(items[-1]))):
                    return None
                for queue in queues:
                    if queue.pixels >= HELD_PIXELS:
                        queue.run()
    finally:
        for queue in queues:  # even after a failure, since the Dataset may have kept a promise
            queue.run()
    return items


def items_of(source: DatasetSource, taps: Sequence[Tap], request: Request) -> list[Any]:
    """If anything fails, or an item lacks a result that was promised, the batch is made again as it is."""
    try:
        items = _deferred(source, taps, request) if taps else None
    except Exception:
        items = None
    return items or list(source.items(request.indices.tolist()))
