"""Finding the torchvision and timm transforms that a Dataset's own code calls, and catching those calls."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from inspect import isclass, isroutine
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from fastaug.augment.convert import Conversion, from_pil_on, known, split
from fastaug.augment.convert.foreign import Chain, borrowed_generators
from fastaug.augment.framing import split_framing
from fastaug.common import trees
from fastaug.common.randomness import generator_states
from fastaug.kernels.device_tables import CPU
from fastaug.kernels.draws import derive_seed
from fastaug.kernels.plan import Size
from fastaug.pipelines.sources import known_datasets
from fastaug.pipelines.sources.torch_datasets import DatasetSource
from fastaug.pipelines.swap.fused import FusedSteps
from fastaug.pipelines.swap.snapshots import Watch

# It gets the call that it has caught, ready to be made, and that call's image.
Handler = Callable[[Callable[[], Any], Any], Any]
_PROBES, _DEEPEST = 4, 3
_handlers: ContextVar[Mapping[int, Handler] | None] = ContextVar("handlers", default=None)


def _may_wrap(value: Any) -> bool:
    return isinstance(value, Dataset) or (callable(value) and not isclass(value) and not isroutine(value))


def _held_by(holder: Any, depth: int) -> Iterator[Any]:
    for value in getattr(holder, "__dict__", {}).values():
        if known.library_of(value) and callable(value):
            yield value
        elif depth and _may_wrap(value):
            for leaf in known_datasets.leaves(value):
                yield from _held_by(leaf, depth - 1)


def held_transforms(dataset: Any) -> list[Any]:
    """Its attributes that are such transforms, and those of the Datasets and callables that it wraps."""
    found = (each for leaf in known_datasets.leaves(dataset) for each in _held_by(leaf, _DEEPEST))
    return list({id(each): each for each in found}.values())


@contextmanager
def _handled_by(handlers: Mapping[int, Handler] | None) -> Iterator[None]:
    token = _handlers.set(handlers)
    try:
        yield
    finally:
        _handlers.reset(token)


@cache
def _catching(kind: Any) -> type:
    def call(transform: Any, *arguments: Any, **named: Any) -> Any:
        original = partial(kind.__call__, transform, *arguments, **named)
        handler = (_handlers.get() or {}).get(id(transform))
        if handler is None or named or len(arguments) != 1:
            return original()
        with _handled_by(None):
            return handler(original, arguments[0])

    return type(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})


@contextmanager
def catching(transforms: Sequence[Any], handlers: Sequence[Handler]) -> Iterator[None]:
    """Meanwhile, this thread's calls of each transform on one image go to its handler.

    Only the transform's class is exchanged, so the code that holds it finds all else as it was.
    """
    kinds = list(map(type, transforms))
    try:
        for transform, kind in zip(transforms, kinds, strict=True):
            transform.__class__ = _catching(kind)
        with _handled_by(dict(zip(map(id, transforms), handlers, strict=True))):
            yield
    finally:
        for transform, kind in zip(transforms, kinds, strict=True):
            transform.__class__ = kind


@dataclass(frozen=True)
class Tap:
    """A transform with its conversion, which serves PIL images of one `mode`."""

    transform: Any
    to_pil: Chain  # its first step if that makes the PIL image, and otherwise nothing
    mode: str
    conversion: Conversion
    fused: FusedSteps
    watch: Watch

    def serves(self, image: Any) -> bool:
        return isinstance(image, Image.Image) and image.mode == self.mode and not self.watch.sees_change()


class _Call(NamedTuple):
    mode: str  # of its image, or empty if the call cannot wait
    size: Size
    result: Any


def _calls_for(source: DatasetSource, index: int, transforms: Sequence[Any]) -> list[list[_Call]] | None:
    """Each transform's calls for one item. A call can wait only if the item holds its very result.

    None if other code uses the global generators, as it must to give an image and its mask the same draws.
    """
    calls: list[list[_Call]] = [[] for _ in transforms]

    def spy(at: int, original: Callable[[], Any], image: Any) -> Any:
        states.append(generator_states(CPU))
        result = original()
        states.append(generator_states(CPU))
        image = from_pil_on(transforms[at])[0](image)
        seen = (image.mode, image.size[::-1]) if isinstance(image, Image.Image) else ("", (0, 0))
        calls[at].append(_Call(*seen, result))
        return result

    with borrowed_generators() as seed, catching(transforms, [partial(spy, at) for at in range(len(calls))]):
        seed(derive_seed("probe", index))
        states = [generator_states(CPU)]
        held = set(map(id, trees.leaves(source.item(index))))
        states.append(generator_states(CPU))
    if states[::2] != states[1::2]:
        return None
    return [[call if id(call.result) in held else call._replace(mode="") for call in own] for own in calls]


def _tap(transform: Any, calls: Sequence[_Call], watch: Watch) -> Tap | None:
    modes, sizes = [call.mode for call in calls], {call.size for call in calls}
    mode = statistics.mode(modes) if modes and all(modes) else ""
    if mode not in ("L", "RGB") or watch.sees_change():
        return None
    to_pil, rest = from_pil_on(transform)
    converted = partial(split, rest, size=calls[0].size, channels=len(mode))
    conversion = converted(same_size=len(sizes) == 1)
    if conversion.foreign_steps:  # one of them may read what a file says about itself
        conversion = converted()
    # A step of the user's cannot wait, since it may depend on what the Dataset has just done.
    if conversion.is_opaque or conversion.dtype is None or conversion.has_foreign_in_batch:
        return None
    fused = FusedSteps(conversion.before, *split_framing(conversion.fused), conversion.dtype)
    return Tap(transform, to_pil, mode, conversion, fused, watch)


def find_taps(source: DatasetSource) -> list[Tap]:
    """The transforms that can be fused, as a few of the Dataset's items show."""
    transforms = held_transforms(source.given)
    if not transforms or any(hasattr(leaf, "__getitems__") for leaf in known_datasets.leaves(source.given)):
        return []
    watches, seen = list(map(Watch, transforms)), []
    for index in np.linspace(0, len(source) - 1, min(len(source), _PROBES)).astype(int).tolist():
        with suppress(Exception):  # the batch that holds the item will report it
            seen.append(_calls_for(source, index, transforms))
    if None in seen:
        return []
    taps = (
        _tap(transform, [call for calls in seen if calls for call in calls[at]], watches[at])
        for at, transform in enumerate(transforms)
    )
    return [tap for tap in taps if tap]
