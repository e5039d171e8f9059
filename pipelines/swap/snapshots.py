"""Noticing that someone else's transform has changed."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.pipelines.job import snapshot

_DEEPEST, _LONGEST = 32, 1024  # of what `settings_of` looks into


class Same:
    """Equal to another only for the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


def _is_a_librarys(value: Any) -> bool:
    is_theirs = str(type(value).__module__).startswith(("torchvision.", "timm.", "torch.nn."))
    return is_theirs and hasattr(value, "__dict__")


def settings_of(value: Any, depth: int = 0) -> Any:
    """Compares equal to a later one unless a transform has been replaced, or has had a setting changed."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Transform):
        return snapshot(value)
    if isinstance(value, Tensor | np.ndarray):
        return value.tolist() if np.prod(value.shape) <= _LONGEST else id(value)
    if depth >= _DEEPEST or isinstance(value, Enum):
        return Same(value)
    if isinstance(value, list | tuple | set | dict) and len(value) <= _LONGEST:
        return [
            settings_of(each, depth + 1) for each in (value.items() if isinstance(value, dict) else value)
        ]
    if type(attributes := getattr(value, "__dict__", None)) is not dict:
        return Same(value)
    if _is_a_librarys(value):
        return type(value), settings_of(attributes, depth + 1)
    return Same(value), settings_of(attributes, max(depth + 1, _DEEPEST - 3))  # it may hold anything


def _changeable_parts(value: Any) -> Iterator[Any]:
    if type(value) in (list, dict):
        yield value
        members = list(value.values()) if isinstance(value, dict) else value
    elif _is_a_librarys(value) and not isinstance(value, Enum):
        yield value
        members = [each for name, each in vars(value).items() if name == "_modules" or name[0] != "_"]
    else:
        return
    for member in members:
        yield from _changeable_parts(member)


class Watch:
    """Tells whether the library's steps in a transform are as they were, quickly enough for each image."""

    def __init__(self, transform: Any) -> None:
        parts = list(_changeable_parts(transform))
        self._steps = [part for part in parts if _is_a_librarys(part)]
        self._containers = [part for part in parts if not _is_a_librarys(part)]
        self._then = [part.copy() for part in self._now()]

    def _now(self) -> list[Any]:
        return [*map(vars, self._steps), *self._containers]

    def sees_change(self) -> bool:
        try:
            return self._now() != self._then
        except (RuntimeError, ValueError):  # an array has taken another's place
            return True
