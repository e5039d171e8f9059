"""What a suite yields, and the benchmark rules: one process, one set of inputs, and a parity check."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from fastaug.profiler.timing import Speed, Work, speeds

Facts = dict[str, float | str]  # by the heading of their column, which gives the unit


@dataclass(frozen=True)
class Setting:
    device: torch.device
    data: Path  # holds cifar10-jpeg/ and photos/
    seconds: float  # of timing for each contender of a row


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


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
