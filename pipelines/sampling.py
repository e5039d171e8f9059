"""A user's sampler or batch sampler, as an order for each epoch that can be drawn again."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils import data

from fastaug.augment.convert.foreign import borrowed_generators
from fastaug.kernels.draws import derive_seed
from fastaug.pipelines.order import Sharding, Share

_LISTS = (list, tuple, range, np.ndarray, torch.Tensor, data.SequentialSampler)
_OF_THE_WHOLE = (data.RandomSampler, data.WeightedRandomSampler, data.SequentialSampler, data.BatchSampler)
_WITHOUT_MEMORY = (*_LISTS, *_OF_THE_WHOLE, data.SubsetRandomSampler)
# What the samplers of torch and timm, MMEngine, Detectron2 and Accelerate call their rank and their ranks.
_SHARD_NAMES = (
    ("rank", "num_replicas"),
    ("rank", "world_size"),
    ("_rank", "_world_size"),
    ("process_index", "num_processes"),
)
_MOST_PASSES, _MOST_INDICES = 16, 1 << 22  # a sampler that goes past both is taken to be endless


class _Told(int):
    """An epoch that the loader has given to the sampler. Any other was given by the user."""


def _layers(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps."""
    inner = getattr(sampler, "sampler", getattr(sampler, "batch_sampler", None))
    return [sampler] if inner is None or inner is sampler else [sampler, *_layers(inner)]


def _own_shard(layers: list[Any]) -> tuple[int, int] | None:
    for layer in layers:
        for names in _SHARD_NAMES:
            rank, count = (getattr(layer, name, None) for name in names)
            if isinstance(rank, int) and isinstance(count, int):
                return rank, count
    return None


def _earlier_occurrences(indices: np.ndarray) -> np.ndarray:
    by_index = indices.argsort(kind="stable")
    grouped, counts = indices[by_index], np.empty_like(indices)
    counts[by_index] = np.arange(len(indices)) - grouped.searchsorted(grouped)
    return counts


@dataclass(frozen=True)
class _Order:
    epoch: int
    indices: np.ndarray
    sizes: np.ndarray | None  # of the batches of a batch sampler

    def __len__(self) -> int:
        return len(self.indices if self.sizes is None else self.sizes)


class Sampling:
    """Draws the orders of `sampler` over `count` samples. A position counts batches if it is `batched`."""

    def __init__(self, sampler: Any, batched: bool, count: int) -> None:
        self.name = "batch_sampler" if batched else "sampler"
        if not isinstance(sampler, Iterable):
            raise TypeError(f"{self.name} must be iterable, not a {type(sampler).__name__}")
        self.batched, self.count = batched, count
        self.given = (
            self._listed(sampler) if isinstance(sampler, Iterator) and not _restarts(sampler) else sampler
        )
        layers = self._layers = _layers(self.given)
        self.own_shard = _own_shard(layers)
        self._is_known = all(type(each) in _WITHOUT_MEMORY for each in layers)
        self.is_fixed = self._is_known and type(layers[-1]) in _LISTS
        self._timed = next((each for each in layers if hasattr(each, "set_epoch")), None)
        self._seeded = [
            each for each in layers if isinstance(getattr(each, "generator", None), torch.Generator)
        ]
        self.seed: int = self._seeded[0].generator.initial_seed() if self._seeded else 0
        self._generator: torch.Generator | None = None
        self._passes = 0  # over the sampler, so far
        self._kept: _Order | None = None
        self._loaded: int | None = None  # the epoch whose order came with a state
        self._compared = not self._seeded and all(type(each) in _OF_THE_WHOLE for each in layers)

    def _shown_epoch(self) -> Any:
        return getattr(self._timed, "epoch", getattr(self._timed, "_epoch", None))

    def tell(self, epoch: int) -> None:
        if self._timed is not None:
            self._timed.set_epoch(_Told(epoch))

    def asked_epoch(self) -> int | None:
        """The epoch that the user has set on the sampler itself since the loader last told it one."""
        shown = self._shown_epoch()
        return int(shown) if isinstance(shown, int | np.integer) and type(shown) is not _Told else None

    def _listed(self, sampler: Iterable[Any]) -> list[Any]:
        most = max(_MOST_PASSES * self.count, _MOST_INDICES, _length(sampler) or 0)
        if len(items := list(islice(sampler, most + 1))) > most:
            raise ValueError(
                f"the {self.name} has given {most:,} items and not ended; a Loader needs one that ends with "
                "each epoch, and can be iterated again and again"
            )
        return items

    def _checked(self, items: list[Any], epoch: int) -> _Order:
        sizes = None
        if self.batched:
            if not all(isinstance(batch, Sized) and len(batch) for batch in items):
                raise ValueError("the batch_sampler must give lists of indices, none of them empty")
            sizes, items = np.array(list(map(len, items)), np.int64), list(chain.from_iterable(items))
        indices = np.array(items) if items else np.empty(0, np.int64)
        if indices.dtype.kind not in "iu" or indices.ndim != 1:
            raise TypeError(f"the {self.name} must give integer indices, not {items[0]!r:.60}")
        if len(outside := indices[(indices >= self.count) | (indices < -self.count)]):
            raise IndexError(
                f"the {self.name} gave the index {outside[0]}, but there are {self.count} samples"
            )
        return _Order(epoch, indices.astype(np.int64) % self.count, sizes)

    def _one_pass(self, seed: int, epoch: int) -> list[Any]:
        with ExitStack() as stack:
            reseed = stack.enter_context(borrowed_generators())
            reseed(derive_seed(seed, "sampler", epoch))
            for layer in self._seeded:  # a copy, since others may draw from the user's generator too
                stack.callback(setattr, layer, "generator", layer.generator)
                layer.generator = self._generator
            if self._shown_epoch() is not None:
                self.tell(epoch)
            self._passes = epoch + 1
            return self._listed(self.given)

    def _order(self, seed: int, epoch: int) -> _Order:
        remembers = bool(self._seeded) or not (self._is_known or self._timed is not None)
        if self._kept is not None and self._kept.epoch == epoch and (remembers or epoch == self._loaded):
            return self._kept
        if self._seeded and (self._generator is None or epoch < self._passes):
            self._generator = torch.Generator(self._seeded[0].generator.device).manual_seed(self.seed)
            self._passes = 0
        for missed in range(self._passes, epoch) if remembers else ():  # its order follows from those before
            self._one_pass(seed, missed)
        self._kept = self._checked(self._one_pass(seed, epoch), epoch)
        return self._kept

    def length(self, seed: int, epoch: int) -> int:
        """How many indices, or batches, the sampler gives."""
        length = _length(self.given)
        return len(self._order(seed, epoch)) if length is None else length

    def compare_ranks(self, seed: int, epoch: int) -> None:
        """Once, on all ranks: only one and the same order can be shared out."""
        if self._compared or self.own_shard:
            return
        seeds = [self.seed]
        dist.broadcast_object_list(seeds, src=0)
        if seeds[0] != self.seed:
            self.seed, self._generator, self._kept = seeds[0], None, None
        digests = [0] * dist.get_world_size()
        dist.all_gather_object(digests, zlib.crc32(self._order(seed, epoch).indices.data))
        if len(set(digests)) > 1:
            raise ValueError(
                f"the {self.name} gives other indices on each rank. If those are the rank's share, pass "
                "rank=0 and world_size=1; if the Loader is to share them out, seed it alike on all ranks"
            )
        self._compared = True

    def share(self, sharding: Sharding, seed: int, epoch: int, position: int) -> Share:
        """This rank's part of an epoch's order, from `position` on."""
        order, (rank, ranks) = self._order(seed, epoch), self.own_shard or (0, 1)
        places = np.array(sharding.places(len(order), position // ranks), np.int64)
        padded = np.arange(max(len(order), int(places.max(initial=-1)) + 1))  # a last place may wrap round
        if order.sizes is None:
            indices, ends = order.indices.take(padded, mode="wrap"), None
        else:
            sizes = order.sizes.take(padded, mode="wrap")
            indices, ends = np.resize(order.indices, sizes.sum()), sizes[places].cumsum()
            places = np.flatnonzero(np.isin(padded, places).repeat(sizes))
        if self._is_partition():  # only its padding repeats
            repeats = (rank + places * ranks) // self.count
        else:  # another rank may have the same sample
            repeats = _earlier_occurrences(indices)[places] * ranks + rank
        return Share(indices[places], repeats, ends, order.indices)

    def _is_partition(self) -> bool:
        *outer, inner = map(type, self._layers)
        return inner is data.DistributedSampler and all(kind is data.BatchSampler for kind in outer)

    def state(self, epoch: int, position: int) -> dict[str, Any]:
        """With the order itself, for a sampler whose source of chance may be out of our reach."""
        state: dict[str, Any] = {"sampler_seed": self.seed}
        order = self._kept
        if position and order is not None and order.epoch == epoch and not (self._is_known or self.own_shard):
            state["order"] = order.indices.tolist()
            state["batch_sizes"] = None if order.sizes is None else order.sizes.tolist()
        return state

    def load(self, state: Mapping[str, Any], seed: int, epoch: int) -> None:
        self.seed, self._generator, self._kept = state["sampler_seed"], None, None
        if "order" in state:
            self._order(seed, epoch)  # so that the sampler is ready for the epochs to come
            items = state["order"]
            if self.batched:
                items = np.split(np.array(items), np.cumsum(state["batch_sizes"])[:-1])
            self._kept, self._loaded = self._checked(items, epoch), epoch


def _length(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except TypeError:  # a BatchSampler has `__len__` even if what it wraps has not
        return None


def _restarts(iterator: Iterator[Any]) -> bool:
    """A sampler may be its own iterator, which its `__iter__` then sets back."""
    return isinstance(iterator, Sized | data.Sampler)
