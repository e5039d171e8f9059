"""Checks on what users pass in, each with a short error that names the cause."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


def integer(name: str, value: Any, low: float = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number(name, value, low, high)
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def fraction(name: str, value: Any) -> Any:
    """Text such as "8/255" as a number. Any other value stays as it is."""
    if not isinstance(value, str):
        return value
    top, slash, bottom = value.partition("/")
    try:
        return float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{name} must be a number or a fraction such as 8/255, not {value!r}") from None


def pixel_distance(name: str, value: Any) -> float:
    return number(f"{name}, in units of pixels in [0, 1],", fraction(name, value), 0, 1)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    value = getattr(value, "value", value)  # torchvision's InterpolationMode
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(options)}")
    return value


def repeated(name: str, value: Any, count: int) -> list[Any]:
    """`count` values, from that many or from one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(values) not in (1, count):
        raise ValueError(f"{name} takes 1 or {count} values, not {len(values)}")
    return values * (count // len(values))


def interval(name: str, value: Any, low: float = 0, high: float = math.inf) -> tuple[float, float]:
    """Its lower and upper end, from both or from one number."""
    first, second = repeated(name, value, 2)
    return number(name, first, low, high), number(f"the upper end of {name}", second, first, high)
