"""Which samples a rank sees, in which order, and with which draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels.draws import Draws, derive_seed, sample_ids

_REPEATS_PER_EPOCH = 1_000_003


def permutation(seed: int, count: int) -> np.ndarray:
    """From our own hash, so that a stored position means the same under any torch or NumPy."""
    return Draws(seed, torch.from_numpy(np.arange(count))).permutation().numpy()


def index_of(ids: Tensor) -> Tensor:
    """The samples' indices in their source."""
    return ids & 0xFFFF_FFFF


def balanced_subset(labels: np.ndarray, limit: int) -> np.ndarray:
    """`limit` sorted indices, taken from each class in turn. A larger limit only adds to them."""
    shuffled = permutation(derive_seed("limit"), len(labels))
    by_class = labels[shuffled].argsort(kind="stable")
    grouped = labels[shuffled[by_class]]
    turn = np.empty_like(by_class)
    turn[by_class] = np.arange(len(labels)) - grouped.searchsorted(grouped)
    return np.sort(shuffled[turn.argsort(kind="stable")[:limit]])


@dataclass(frozen=True)
class Sharding:
    batch_size: int
    shuffle: bool
    drop_last: bool
    rank: int
    world_size: int

    def places(self, count: int, start: int = 0) -> range:
        """This rank's places in an order of `count` samples. Those past the end wrap round."""
        if self.drop_last:
            stop = count - (count - start) % (self.batch_size * self.world_size)
        elif self.shuffle:
            stop = count + (start - count) % self.world_size  # a rank with fewer steps would hang the rest
        else:
            stop = count
        return range(start + self.rank, stop, self.world_size)

    def indices(self, samples: np.ndarray, seed: int | None, epoch: int, start: int) -> np.ndarray:
        """Without a `seed` the samples stay in their order, but are shared out as if shuffled."""
        if self.shuffle and seed is not None:
            samples = samples[permutation(derive_seed(seed, "order", epoch), len(samples))]
        places = self.places(len(samples), start)
        return samples.take(np.arange(places.start, places.stop, places.step), mode="wrap")


class Share(NamedTuple):
    """A rank's samples for an epoch. The last three are those of `Epoch`, and come from a sampler."""

    indices: np.ndarray
    repeats: np.ndarray | None = None
    ends: np.ndarray | None = None
    pool: np.ndarray | None = None


def host_ids(indices: np.ndarray, epoch: int | np.ndarray) -> Tensor:
    """In NumPy: after a long tensor operation, torch's threads spin and keep the decoders from a core."""
    return torch.from_numpy(sample_ids(indices, epoch))  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Request:
    """One batch that a pipeline is to make."""

    indices: np.ndarray  # (N,) int64, into the source
    draws: Draws  # on the loader's device
    epoch: int | np.ndarray  # the upper half of the ids: one for all, or one for each

    def part(self, part: slice) -> "Request":
        """Some of the samples, for a thread. Of their draws it may use only `host_draws`."""
        epoch = self.epoch[part] if isinstance(self.epoch, np.ndarray) else self.epoch
        return Request(self.indices[part], self.draws, epoch)

    @property
    def host_draws(self) -> Draws:
        """The same draws on the CPU, which any thread may use."""
        return Draws(self.draws.seed, host_ids(self.indices, self.epoch))


@dataclass(frozen=True)
class Epoch:
    """One rank's batches for an epoch, or for what is left of it. It may be iterated more than once."""

    indices: np.ndarray  # (N,) int64, into the source, in order; never empty
    batch_size: int  # the last batch may be smaller, and with `ends` any
    seed: int
    number: int
    device: torch.device
    ends: np.ndarray | None = None  # where in `indices` each batch ends, if they differ in size
    repeats: np.ndarray | None = None  # for each of `indices`: 0, or which repeat of its sample it is
    pool: np.ndarray | None = None  # the samples that may stand in for a damaged one, if not all may

    @cached_property
    def _upper_halves(self) -> int | np.ndarray:
        """Of the ids. No epoch is negative, so those numbers are free to give repeats their own draws."""
        if self.repeats is None or not self.repeats.any():
            return self.number
        spare = ~((self.number * _REPEATS_PER_EPOCH + self.repeats) % (1 << 31))
        return np.where(self.repeats > 0, spare, self.number)

    @cached_property
    def _ids(self) -> Tensor:
        return host_ids(self.indices, self._upper_halves).to(self.device)

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each batch starts, and then where the last one ends."""
        if self.ends is not None:
            return np.append(0, self.ends)
        return np.append(np.arange(0, len(self.indices), self.batch_size), len(self.indices))

    @property
    def sizes(self) -> list[int]:
        return np.diff(self.bounds).tolist()

    def __len__(self) -> int:
        return -(-len(self.indices) // self.batch_size) if self.ends is None else len(self.ends)

    def after(self, batches: int) -> "Epoch":
        start = self.bounds[batches]
        ends = None if self.ends is None else self.ends[batches:] - start
        return self.keeping(slice(start, None), ends)

    def keeping(self, places: slice | np.ndarray, ends: np.ndarray | None) -> "Epoch":
        repeats = None if self.repeats is None else self.repeats[places]
        return replace(self, indices=self.indices[places], ends=ends, repeats=repeats)

    def merged(self, count: int) -> "Epoch":
        """The same samples, with every `count` batches joined into one."""
        ends = None if self.ends is None else np.append(self.ends[count - 1 : -1 : count], self.ends[-1:])
        return replace(self, batch_size=count * self.batch_size, ends=ends)

    def sizes_within(self, count: int) -> Iterator[list[int]]:
        """For each batch of `merged(count)`, the sizes of those that it was joined from."""
        sizes = self.sizes
        return (sizes[start : start + count] for start in range(0, len(sizes), count))

    def __iter__(self) -> Iterator[Request]:
        upper = self._upper_halves
        for start, end in pairwise(self.bounds.tolist()):
            epoch = upper[start:end] if isinstance(upper, np.ndarray) else upper
            yield Request(self.indices[start:end], Draws(self.seed, self._ids[start:end]), epoch)
