"""Tensors nested in dicts, lists and tuples."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor


def mapped(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """The same nesting, with `function` of each tensor. Other values stay as they are."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(mapped(function, value) for value in tree)
    return tree


def leaves(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(found.append, tree)
    return found
