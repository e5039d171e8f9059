"""Timing a stream of batches at the rate that it would keep up for many epochs, on all ranks at once."""

import math
import statistics
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter, sleep

import torch

from fastaug.common.progress import progress
from fastaug.common.ranks import barrier, summed, world_size
from fastaug.methods.base import Batch
from fastaug.profiler.timing import Speed

ROUNDS = 5
_FEWEST_ROUNDS = 3  # for work so slow that these take twice its time
_LEAD_IN = 0.15  # of a round's time
_REAL_WAIT = 0.1  # of the longest; a batch that comes sooner was ready
_PREFETCHED_BURSTS, _LONGEST_PAUSE = 3, 2.0


@dataclass(frozen=True)
class Route:
    """Where batches come from, and what is done with each."""

    epoch: Callable[[], Generator[Batch]]  # starts a new one
    length: int | None = None  # of an epoch, in batches
    consume: Callable[[Batch], object] | None = None
    lockstep: bool = False  # whether `consume` waits for the other ranks
    lingers: bool = False  # whether workers may go on prefetching once an epoch is dropped


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def endless(route: Route) -> Generator[tuple[Batch, bool]]:
    """Each batch, and whether it begins an epoch. Only an empty epoch ends it."""
    count = 1
    while count:
        count = 0
        with closing(route.epoch()) as batches:
            for count, batch in enumerate(batches, 1):
                yield batch, count == 1


def _agreed(route: Route, *flags: bool) -> list[bool]:
    """In lockstep, each holds if it does on any rank."""
    if route.lockstep and world_size() > 1:
        return summed(torch.tensor(flags, dtype=torch.int64)).bool().tolist()
    return list(flags)


def _round(route: Route, seconds: float, device: torch.device) -> float:
    """This rank's images a second, or NaN if the batches ran out.

    A lead-in empties any queue of prefetched batches. Workers deliver in bursts, so the window then ends
    on a batch that had to be waited for, or else once the longest wait has had time to come again.
    """
    with closing(endless(route)) as stream:
        waits: list[float] = []
        begun = asked = perf_counter()
        while not waits or asked - begun < seconds * _LEAD_IN:
            batch, _ = next(stream, (None, False))
            waits.append(perf_counter() - asked)
            asked += waits[-1]
        synchronize(device)
        (ran_out,) = _agreed(route, batch is None)
        images = batches = restarts = 0
        longest, goes_on, start = max(waits), True, perf_counter()
        while batch is not None and goes_on and not ran_out:
            if route.consume:
                route.consume(batch)
            images, batches = images + len(batch.draws.ids), batches + 1
            asked = perf_counter()
            batch, restarted = next(stream, (None, False))
            window = seconds if perf_counter() - asked > _REAL_WAIT * longest else seconds + longest
            restarts += restarted
            if batches.bit_count() == 1:  # or the host could queue minutes of work within the window
                synchronize(device)
            ran_out, goes_on = _agreed(route, batch is None, perf_counter() - start < window)
        synchronize(device)
        elapsed = perf_counter() - start
    if route.lingers:  # and would slow the next turn
        sleep(min(_PREFETCHED_BURSTS * longest, _LONGEST_PAUSE))
    if ran_out:
        return math.nan
    # A window shorter than an epoch still owes its share of the wait at the start of one.
    owed = max(batches / route.length - restarts, 0) if route.length else 0
    return images / (elapsed + owed * waits[0])


def rates(
    title: str, routes: Sequence[Route], seconds: float, device: torch.device, rounds: int = ROUNDS
) -> list[list[float]]:
    """For each route, its images a second in each round, summed over the ranks. The routes take turns."""
    found: list[list[float]] = [[] for _ in routes]
    spent = [0.0] * len(routes)
    with progress(title, rounds * len(routes)) as show:
        for number in range(rounds):
            for at, route in enumerate(routes):
                if number < _FEWEST_ROUNDS or spent[at] < 2 * seconds:
                    barrier()
                    start = perf_counter()
                    own = _round(route, seconds / ROUNDS, device), (perf_counter() - start) / world_size()
                    rate, taken = summed(torch.tensor(own, dtype=torch.float64)).tolist()
                    found[at].append(rate)
                    spent[at] += taken
                show(number * len(routes) + at + 1, f"round {number + 1} of {rounds}")
    return found


def sustained(found: Sequence[float], start_up: float) -> Speed:
    """By the harmonic mean, since a median would hide the rounds in which a loader stalled."""
    return Speed(statistics.harmonic_mean(found), min(found), max(found), start_up)
