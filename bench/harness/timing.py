"""What a suite yields, and the benchmark rules: one process, one set of inputs, and a parity check."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from fastaug.common.ranks import resolve_device
from fastaug.profiler.rounds import synchronize
from fastaug.profiler.timing import Speed

Work = Callable[[], int]  # does a piece of work and returns how many images that was
Facts = dict[str, float | str]  # by the heading of their column, which gives the unit


@dataclass(frozen=True)
class Setting:
    device: torch.device
    data: Path  # holds cifar10-jpeg/ and photos/
    seconds: float  # of timing for each contender of a row

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", resolve_device(self.device))  # "cuda" gets its index


@dataclass(frozen=True)
class Row:
    """fastaug beside its peers. With a `cell` (table, line, column) only the ratio is shown, in a grid."""

    name: str
    ours: Speed
    peers: dict[str, Speed]
    ratio: float  # to the fastest peer
    target: float | None
    facts: Facts = field(default_factory=dict)
    cell: tuple[str, str, str] | None = None


@dataclass(frozen=True)
class Figures:
    """A line of a table that has no peer, such as counts or start-up times."""

    table: str
    name: str
    facts: Facts


def timed(work: Work, seconds: float, device: torch.device) -> tuple[int, float]:
    """The images done and the time taken, repeating `work` for at least `seconds` and at least once.

    A GPU is given work far faster than it does it. So the calls go in bursts that at most double their
    number, each sized by the time that the device has taken so far.
    """
    images, calls, burst, start = 0, 0, 1, perf_counter()
    while True:
        for _ in range(burst):
            images += work()
        synchronize(device)
        calls, elapsed = calls + burst, perf_counter() - start
        if elapsed >= seconds:
            return images, elapsed
        burst = min(calls, math.ceil(calls * (seconds - elapsed) / elapsed))


def speeds(
    works: Sequence[Work], seconds: float, device: torch.device, *, warm_up: int = 1, rounds: int = 5
) -> list[Speed]:
    """Each gets `seconds` of timing, in alternating rounds so that a drifting machine treats them alike.

    Its first call, which may compile, and `warm_up` more do not count. With no seconds there is one round.
    """
    first_calls = [timed(work, 0, device)[1] for work in works]
    for work in [*works] * warm_up:
        timed(work, 0, device)
    rates: list[list[float]] = [[] for _ in works]
    for _ in range(rounds if seconds else 1):
        for work, measured in zip(works, rates, strict=True):
            images, elapsed = timed(work, seconds / rounds, device)
            measured.append(images / elapsed)
    return list(map(Speed.of, rates, first_calls))


def speeds_apart(
    builders: Sequence[Callable[[], Work]], seconds: float, device: torch.device, **options: int
) -> list[Speed]:
    """As `speeds`, for works that may not fit in a GPU together. There each is built, timed and freed."""
    if device.type != "cuda":
        return speeds([build() for build in builders], seconds, device, **options)
    measured = []
    for build in builders:
        measured += speeds([build()], seconds, device, **options)
        gc.collect()
        torch.cuda.empty_cache()
    return measured


def percent(share: float, *, least: float | None = None, most: float | None = None) -> str:
    """With the target, if there is one."""
    text = f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
    if least is not None:
        return f"{text} (target {least:.0%}{', missed' * (share < least)})"
    return text if most is None else f"{text} (target under {most:.0%}{', missed' * (share >= most)})"


def compared(name: str, ours: Speed, peers: Mapping[str, Speed], target: float | None = None) -> Row:
    fastest = max(speed.images_per_s for speed in peers.values())
    return Row(name, ours, dict(peers), ours.images_per_s / fastest, target)


def race(
    name: str,
    ours: Work,
    peers: Mapping[str, Work],
    setting: Setting,
    *,
    check: Callable[[], None],
    target: float | None = None,
    warm_up: int = 1,
    rounds: int = 5,
) -> Row:
    """Time `ours` beside `peers`. `check` raises if our result is wrong; `target` is the ratio aimed at."""
    works = [ours, *peers.values()]
    mine, *theirs = speeds(works, setting.seconds, setting.device, warm_up=warm_up, rounds=rounds)
    check()
    return compared(name, mine, dict(zip(peers, theirs, strict=True)), target)


def race_apart(
    name: str,
    ours: Callable[[], Work],
    peers: Mapping[str, Callable[[], Work]],
    setting: Setting,
    *,
    check: Callable[[], None],
    target: float | None = None,
    **options: Any,
) -> Row:
    """As `race`, but given what builds each work: see `speeds_apart`."""
    mine, *theirs = speeds_apart([ours, *peers.values()], setting.seconds, setting.device, **options)
    check()
    return compared(name, mine, dict(zip(peers, theirs, strict=True)), target)


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
