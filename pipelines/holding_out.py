"""Keeping some of a source's samples from training, and knowing the same data again."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastaug.kernels.draws import derive_seed
from fastaug.pipelines.decode.picture import Unreadable
from fastaug.pipelines.order import balanced_subset, permutation
from fastaug.pipelines.sources.base import Source

_USUAL_SHARE, _USUAL_MOST = 0.1, 10_000
_DIGESTED_FILES, _DIGESTED_ROWS, _DIGESTED_BYTES = 1 << 13, 1 << 17, 1 << 28


class Pool(NamedTuple):
    """The samples of a source that may be used: those at `indices`, or all."""

    source: Source
    indices: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.source if self.indices is None else self.indices)

    @property
    def labels(self) -> np.ndarray:
        return self.source.labels if self.indices is None else self.source.labels[self.indices]

    def subset(self, most: int | None) -> "Pool":
        """At most this many, balanced by class, as `Loader`'s `limit` takes them."""
        if most is None or most >= self.size:
            return self
        places = balanced_subset(self.labels, most)
        return Pool(self.source, places if self.indices is None else self.indices[places])


def usual_share(source: Source) -> float:
    return min(_USUAL_SHARE, _USUAL_MOST / len(source))


def _split(pool: Pool, share: float, purpose: str) -> tuple[Pool, Pool]:
    """All but this share of each class, and that share. A class of two or more is in both.

    The choice depends on no run's seed, so that all runs on the same data are measured on the same images.
    """
    order = permutation(derive_seed(purpose), pool.size)
    order = order[pool.labels[order].argsort(kind="stable")]
    labels, order = pool.labels[order], order if pool.indices is None else pool.indices[order]
    sizes, place = np.bincount(labels)[labels], np.arange(len(order)) - labels.searchsorted(labels)
    held = place < np.minimum(np.maximum((share * sizes).round(), 1), sizes - 1)
    if not held.any():
        raise ValueError(
            f"{pool.source.name} has one image in each class, so none can be held out; "
            "--hold-out 0 trains without"
        )
    return Pool(pool.source, np.sort(order[~held])), Pool(pool.source, np.sort(order[held]))


def held_out(source: Source, share: float) -> tuple[Pool, Pool]:
    """The training samples, and those that measure the trained model."""
    return _split(Pool(source), share, "held out")


def set_aside(training: Pool, count: int) -> tuple[Pool, Pool]:
    """The samples that are left to train on, and about `count` on which to choose among the epochs."""
    return _split(training, min(count / training.size, _USUAL_SHARE), "set aside")


def digest(pools: Iterable[Pool]) -> str:
    """Of every label, and of every image of a small set or an even spread of a large one. Runs store it."""
    total = hashlib.blake2b(digest_size=16)
    for source, indices in pools:
        samples = np.arange(len(source)) if indices is None else indices
        total.update(source.labels[samples].astype("<i8").data)
        if not source.repeatable:
            continue  # its pixels may be new at every read
        room, most = _DIGESTED_BYTES, _DIGESTED_FILES if source.encoded else _DIGESTED_ROWS
        for index in samples[permutation(0, len(samples))[:most]].tolist():
            with suppress(Unreadable):  # which the loader names, or skips
                stored = source.read(index)
                content = stored if isinstance(stored, bytes) else np.ascontiguousarray(stored).tobytes()
                total.update(content)
                if (room := room - len(content)) < 0:
                    break
    return total.hexdigest()
