"""The benchmark rules: one process, one set of inputs, alternating rounds, and a parity check first."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

Work = Callable[[], int]  # does a piece of work and returns how many images that was


@dataclass(frozen=True)
class Setting:
    device: torch.device
    data: Path | None  # holds cifar10-jpeg/ and photos/
    seconds: float  # of timing for each contender of a row


@dataclass(frozen=True)
class Speed:
    images_per_s: float  # median over the rounds
    slowest: float
    fastest: float
    first_call_s: float


@dataclass(frozen=True)
class Row:
    name: str
    ours: Speed
    peers: dict[str, Speed]
    ratio: float  # to the fastest peer
    target: float | None


def _timed(work: Work, seconds: float, device: torch.device) -> tuple[int, float]:
    """Repeat `work` for at least `seconds`, and at least once."""
    images, start = 0, time.perf_counter()
    while not images or time.perf_counter() - start < seconds:
        images += work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return images, time.perf_counter() - start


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
    first_calls = [_timed(work, 0, setting.device)[1] for work in works]
    check()
    for work in works * warm_up:
        _timed(work, 0, setting.device)
    rates: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, measured in zip(works, rates, strict=True):
            images, elapsed = _timed(work, setting.seconds / rounds, setting.device)
            measured.append(images / elapsed)
    mine, *theirs = (
        Speed(statistics.median(measured), min(measured), max(measured), first)
        for measured, first in zip(rates, first_calls, strict=True)
    )
    ratio = mine.images_per_s / max(speed.images_per_s for speed in theirs)
    return Row(name, mine, dict(zip(peers, theirs, strict=True)), ratio, target)
