"""Running the known parts of a model channels-last, while the rest of it sees the layout that it expects."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastaug.common.precision import convolves_in_tf32


class _Relaid(torch.autograd.Function):
    """The gradient goes back in the layout that the values came in, since a caller may use .view on it."""

    @staticmethod
    def forward(context: Any, x: Tensor, to: torch.memory_format, back: torch.memory_format) -> Tensor:
        context.back = back
        return x.clone(memory_format=to)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.clone(memory_format=context.back), None, None


def _gains(x: Any) -> bool:
    """A GPU gains only on tensor cores. With one channel both layouts fit, and the strides say which."""
    return (
        isinstance(x, Tensor)
        and x.ndim == 4
        and x.is_contiguous()
        and x.stride(1) > 1
        and (x.is_cpu or (x.is_cuda and (torch.is_autocast_enabled("cuda") or convolves_in_tf32(x.device))))
    )


def in_channels_last(forward: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    def run(x: Tensor) -> Any:
        if not _gains(x):
            return forward(x)
        y = forward(_Relaid.apply(x, torch.channels_last, torch.contiguous_format))
        if not isinstance(y, Tensor) or y.is_contiguous():
            return y
        return (
            _Relaid.apply(y, torch.contiguous_format, torch.channels_last) if y.ndim == 4 else y.contiguous()
        )

    return run
