"""A speed that was measured in several rounds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Speed:
    images_per_s: float  # over the rounds; `of` takes their median
    slowest: float
    fastest: float
    first_call_s: float

    @classmethod
    def of(cls, rates: Sequence[float], first_call_s: float) -> "Speed":
        return cls(statistics.median(rates), min(rates), max(rates), first_call_s)
