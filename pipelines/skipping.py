"""Going on past damaged files, which are found only when a batch fails on one.

What a batch holds depends on which files are damaged, and never on when that came to light. So ranks have
nothing to tell each other, and a resumed loader has nothing to remember.
"""

import errno
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
from torch import Tensor

from fastaug.kernels.draws import derive_seed
from fastaug.kernels.plan import Size
from fastaug.pipelines.decode.picture import Unreadable
from fastaug.pipelines.engines.workers import even_parts, run_ahead
from fastaug.pipelines.job import Batches
from fastaug.pipelines.order import Epoch, Request, Sharding
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.verify import problem

_UNKNOWN, _READABLE, _DAMAGED = range(3)
# Pillow's own errors have no number. Those not listed, such as too many open files, are not a file's fault.
_FAULTS_OF_A_FILE = (None, errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP, errno.EIO)
_ADVICE = "to leave such files out, pass skip_unreadable=True (--skip-unreadable on the command line)"
_PER_TASK = 64
_SEARCHED_BATCHES = 3  # after a failure; where damage is frequent, this saves failing on each of them
logger = logging.getLogger("fastaug")


def is_damage(error: Exception) -> bool:
    return isinstance(error, Unreadable) or (isinstance(error, OSError) and error.errno in _FAULTS_OF_A_FILE)


@contextmanager
def advising() -> Iterator[None]:
    """Make the error for a damaged file name the option that skips it."""
    try:
        yield
    except Unreadable as error:
        raise Unreadable(f"{error}; {_ADVICE}") from error.__cause__
    except OSError as error:
        if is_damage(error):
            error.add_note(_ADVICE)
        raise


class Skipper:
    """Knows which of `samples` have turned out to be damaged, and makes epochs without them."""

    def __init__(self, source: Source, samples: np.ndarray, threads: int) -> None:
        """With no `threads`, it reads on the calling one."""
        self._source, self._samples, self._threads = source, samples, threads
        self._states = np.zeros(len(source), np.uint8)
        self.skipped: dict[int, str] = {}

    def _record(self, index: int, error: Exception) -> None:
        if index not in self.skipped:
            self._states[index], self.skipped[index] = _DAMAGED, problem(self._source, index, error)
            logger.warning("Skipping a sample (%d so far): %s", len(self.skipped), self.skipped[index])
        if len(self.skipped) == len(self._samples):
            raise ValueError(f"no image of {self._source.name} can be read; the last: {self.skipped[index]}")

    def _damage_among(self, indices: np.ndarray) -> list[tuple[int, Exception]]:
        found = []
        for index in indices.tolist():
            try:
                self._source.pixels(index)
            except Exception as error:  # any other fault is raised by the batch that holds the sample
                if is_damage(error):
                    found.append((index, error.with_traceback(None)))
        return found

    def _examine(self, indices: np.ndarray) -> bool:
        """Decode these samples, and say whether any is damaged."""
        if not len(indices):
            return False
        threads = max(self._threads, 1)
        parts = even_parts(len(indices), threads, _PER_TASK)
        tasks = ((part, [partial(self._damage_among, indices[part])]) for part in parts)
        with closing(run_ahead(tasks, threads, 2 * self._threads)) as results:
            for part, (found,) in results:
                for index, error in found:
                    self._record(index, error)
                self._states[indices[part]] = self._states[indices[part]].clip(min=_READABLE)
        return bool((self._states[indices] == _DAMAGED).any())

    def size_near(self, index: int) -> tuple[int, Size]:
        """This sample or the next whose header can be read, and its size."""
        for place in count(int(self._samples.searchsorted(index))):
            if (index := int(self._samples[place % len(self._samples)])) not in self.skipped:
                try:
                    return index, self._source.picture(index).size
                except Exception as error:
                    if not is_damage(error):
                        raise
                    self._record(index, error)
        raise AssertionError("unreachable")

    def readable(self) -> np.ndarray:
        """The samples that can be read. The first call decodes them all."""
        self._examine(self._samples[self._states[self._samples] == _UNKNOWN])
        return self._samples[self._states[self._samples] == _READABLE]

    def batches_left(self, epoch: Epoch) -> list[int]:
        """The numbers of the batches that hold anything readable. As a rule it decodes one sample of each."""
        places = epoch.bounds[:-1, None] + np.arange(epoch.batch_size)
        rows = epoch.indices[np.minimum(places, epoch.bounds[1:, None] - 1)]
        while True:
            states = self._states[rows]
            left, unknown = (states == _READABLE).any(1), states == _UNKNOWN
            if not (undecided := ~left & unknown.any(1)).any():
                return np.flatnonzero(left).tolist()
            self._examine(rows[undecided, unknown[undecided].argmax(1)])

    def _stand_in(self, index: int, epoch: Epoch) -> int:
        places = (derive_seed(epoch.seed, "stand-in", epoch.number, index, turn) for turn in count())
        pool = self._samples if epoch.pool is None else epoch.pool
        if epoch.pool is not None and (self._states[pool] == _DAMAGED).all():
            raise ValueError(
                f"no image that the sampler gave can be read; one of them: {self.skipped[index]}"
            )
        candidates = (int(pool[place % len(pool)]) for place in places)
        return next(candidate for candidate in candidates if candidate not in self.skipped)

    def _amended(self, epoch: Epoch, sharding: Sharding) -> tuple[Epoch, Sequence[int]]:
        """`epoch` without the damage known so far, and the number that each of its batches had before."""
        damaged = self._states[epoch.indices] == _DAMAGED
        if not damaged.any():
            return epoch, range(len(epoch))
        starts, replaced = epoch.bounds[:-1], np.zeros_like(damaged)
        if sharding.shuffle and (sharding.drop_last or sharding.world_size > 1):  # batch sizes are promised
            replaced = damaged
        elif sharding.shuffle:  # only the number of steps is
            replaced[starts[np.logical_and.reduceat(damaged, starts)]] = True
        indices, stays = epoch.indices.copy(), replaced | ~damaged
        indices[replaced] = [self._stand_in(index, epoch) for index in indices[replaced].tolist()]
        sizes = np.add.reduceat(stays, starts, dtype=np.int64)
        numbers = np.flatnonzero(sizes)
        return replace(epoch, indices=indices).keeping(stays, sizes[numbers].cumsum()), numbers.tolist()

    def _finds_damage(self, rest: Epoch) -> bool:
        """A pipeline may read ahead, so the file that it failed on need not be in the next batch."""
        return any(self._examine(request.indices) for request in rest.merged(_SEARCHED_BATCHES))

    def steps(
        self, make: Callable[[Epoch], Batches], epoch: Epoch, sharding: Sharding
    ) -> Generator[tuple[int, Request, tuple[Tensor, Tensor]], None, None]:
        """Each batch, after how many of those in `epoch` it settles and its request."""
        done = 0
        while done < len(epoch):
            rest, numbers = self._amended(epoch.after(done), sharding)
            if not numbers:
                return
            before, made = done, 0
            try:
                with closing(make(rest)) as batches:
                    for number, request, batch in zip(numbers, rest, batches, strict=True):
                        made += 1
                        done = len(epoch) if made == len(rest) else before + number + 1
                        yield done, request, batch
            except Exception as error:
                if not (is_damage(error) and self._finds_damage(rest.after(made))):
                    raise
