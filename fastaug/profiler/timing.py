"""Timing pieces of work in alternating rounds, so that a drifting machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

Work = Callable[[], int]  # does a piece of work and returns how many images that was


@dataclass(frozen=True)
class Speed:
    images_per_s: float  # over the rounds; `of` takes their median
    slowest: float
    fastest: float
    first_call_s: float

    @classmethod
    def of(cls, rates: Sequence[float], first_call_s: float) -> "Speed":
        return cls(statistics.median(rates), min(rates), max(rates), first_call_s)


def timed(work: Work, seconds: float, device: torch.device) -> tuple[int, float]:
    """The images done and the time taken, repeating `work` for at least `seconds` and at least once."""
    images, start = 0, time.perf_counter()
    while not images or time.perf_counter() - start < seconds:
        images += work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return images, time.perf_counter() - start


def speeds(
    works: Sequence[Work], seconds: float, device: torch.device, *, warm_up: int = 1, rounds: int = 5
) -> list[Speed]:
    """Each gets `seconds` of timing. Its first call, which may compile, and `warm_up` more do not count."""
    first_calls = [timed(work, 0, device)[1] for work in works]
    for work in [*works] * warm_up:
        timed(work, 0, device)
    rates: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, measured in zip(works, rates, strict=True):
            images, elapsed = timed(work, seconds / rounds, device)
            measured.append(images / elapsed)
    return list(map(Speed.of, rates, first_calls))
