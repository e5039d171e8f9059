"""The share of the first learning rate that is left, by the share of the training that is done."""

import math
from collections.abc import Callable


def _drops(done: float, *milestones: float) -> float:
    return 0.1 ** sum(done >= milestone for milestone in milestones)


SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "fixmatch": lambda done: math.cos(7 * math.pi * done / 16),
    # Of 270 epochs, 5 rise from an eighth, and the drops come at 90, 180 and 240.
    "imagenet": lambda done: min((1 + 7 * done * 270 / 5) / 8, 1) * _drops(done, 1 / 3, 2 / 3, 8 / 9),
    "probe": lambda done: _drops(done, 0.6, 0.8),
}
