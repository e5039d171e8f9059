"""From stored values of any depth to 8-bit levels."""

import math
from numbers import Real
from typing import Any

Range = tuple[float, float]  # the stored values that mean black and white


def checked_range(given: Any) -> Range:
    pair = tuple(given) if hasattr(given, "__len__") else ()
    if len(pair) != 2 or not all(isinstance(value, Real) for value in pair):
        raise TypeError(f"pixel_range must be two numbers, such as (0, 4095), not {given!r}")
    low, high = map(float, pair)
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"pixel_range must be finite and go from low to high, not {given!r}")
    return low, high
