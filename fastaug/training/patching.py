"""Giving some of a model's modules a faster method for a while."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from fastaug.training.losses import widened

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_plain(layer: Any, kind: type) -> bool:
    """Whether `layer` does just what its weights and `kind` usually say, so that other code may stand in."""
    replaced = type(layer) is not kind or "forward" in vars(layer)
    if replaced or any(getattr(layer, name) for name in _HOOKS):
        return False
    if kind is nn.Conv2d:
        return layer.bias is None and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    if kind is nn.BatchNorm2d:
        return all(part is not None for part in (layer.weight, layer.bias, layer.running_var))
    return True


def scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """For each channel: all that a plain BN does in eval mode."""
    scale = norm.weight.detach() * (widened(norm.running_var) + norm.eps).rsqrt()
    return scale, norm.bias.detach() - norm.running_mean * scale


@contextmanager
def patched(name: str, methods: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """None of the modules may have its own attribute of that name."""
    try:
        for module, method in methods.items():
            vars(module)[name] = method
        yield
    finally:
        for module in methods:
            vars(module).pop(name, None)
