"""Attributes that are checked at every assignment, so that a later change means what the argument means."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any

from torch import nn

from fastaug.augment import image_checks
from fastaug.augment.ops import INTERPOLATIONS
from fastaug.common import checks
from fastaug.kernels.dispatch import check_backend

Interpolation = str | int | Enum
_ALIASES = {0: "nearest", 2: "bilinear", 3: "bicubic", "nearest-exact": "nearest"}


class Setting[Value]:
    """In the body of a `Configurable`: the attribute holds `check(its name, what was assigned, *limits)`."""

    def __init__(self, check: Callable[..., Value], *limits: Any) -> None:
        self.check, self.limits = check, limits

    if TYPE_CHECKING:  # at run time it is a plain attribute, which is quicker to read

        def __get__(self, instance: Any, owner: Any = None) -> Value: ...

        def __set__(self, instance: Any, value: Any) -> None: ...


class Configurable(nn.Module):
    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(setting := getattr(type(self), name, None), Setting):
            value = setting.check(name, value, *setting.limits)
        super().__setattr__(name, value)


def optional[Value](check: Callable[..., Value]) -> Callable[..., Value | None]:
    return lambda name, value, *limits: None if value is None else check(name, value, *limits)


def interpolation_name(value: Any) -> Any:
    """Our name for an `InterpolationMode`, for one of Pillow's numbers, or for timm's pair of them."""
    if isinstance(value, list | tuple):
        return "random" if list(map(interpolation_name, value)) == ["bilinear", "bicubic"] else value
    value = getattr(value, "value", value)
    return _ALIASES.get(value, value) if type(value) in (int, str) else value


def interpolation(name: str, value: Any, options: tuple[str, ...] = INTERPOLATIONS) -> str:
    return checks.choice(name, interpolation_name(value), options)


def counts(name: str, value: Any, low: int, high: int) -> tuple[int, int]:
    fewest, most = checks.repeated(name, value, 2)
    fewest = checks.integer(name, fewest, low, high)
    return fewest, checks.integer(f"the upper end of {name}", most, fewest, high)


def _ratio(name: str, value: Any) -> tuple[float, float]:
    lowest, highest = checks.interval(name, value)
    return checks.positive(name, lowest), highest


# Those that several classes have.
SIZE = Setting(image_checks.size)
PROBABILITY = Setting(checks.number, 0, 1)
FILL = Setting(lambda name, value: image_checks.fill(value))
RATIO = Setting(_ratio)
INTERPOLATION = Setting(interpolation, (*INTERPOLATIONS, "random"))
BACKEND = Setting(lambda name, value: check_backend(value))
