"""Convolutions and BN layers whose weights are constant, and whose input alone gets a gradient."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastaug.common.precision import widened
from fastaug.kernels.rectifier import is_fused, rectified
from fastaug.models import onednn


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """For each channel: all that a BN does in eval mode."""
    scale = norm.weight.detach() * (widened(norm.running_var) + norm.eps).rsqrt()
    return scale, norm.bias.detach() - norm.running_mean * scale


def _autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return x.to(torch.get_autocast_dtype(kind)) if casts and x.dtype != torch.float64 else x


def _joined(y: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
    y = y if addend is None else y.add_(addend)
    return y.relu_() if relu else y


class Convolution:
    """A convolution with the BN after it folded in. The first call does that, when it knows the dtype.

    An `addend` joins the result before the ReLU.
    """

    def __init__(self, layer: Any, norm: Any = None, *, relu: bool = False) -> None:
        self._layer, self._norm, self.relu = layer, norm, relu
        self._ready: dict[tuple[torch.dtype, bool, bool], Callable[[Tensor, Tensor | None], Tensor]] = {}

    def __call__(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        x = _autocast(x)
        if (
            key := (x.dtype, is_fused(x) if x.is_cuda else onednn.serves(x), addend is None)
        ) not in self._ready:
            self._ready[key] = self._fold(*key)
        return self._ready[key](x, addend)

    def _weight_and_bias(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = self._layer.weight.detach(), self._layer.bias
        if self._norm is None:
            return weight, None if bias is None else bias.detach()
        scale, shift = _scale_and_shift(self._norm)
        return weight * scale[:, None, None, None], shift if bias is None else shift + bias.detach() * scale

    def _fold(
        self, dtype: torch.dtype, served: bool, alone: bool
    ) -> Callable[[Tensor, Tensor | None], Tensor]:
        layer, relu, (weight, shift) = self._layer, self.relu, self._weight_and_bias()
        geometry = layer.stride, layer.padding, layer.dilation, layer.groups
        if served and weight.is_cuda:
            weight = weight.to(dtype, memory_format=torch.channels_last)  # or cuDNN would, at every pass
            if shift is not None:
                return lambda x, addend: _Finished.apply(
                    F.conv2d(x, weight, None, *geometry), addend, shift, relu
                )
        weight, bias = weight.to(dtype), None if shift is None else shift.to(dtype)
        if served and weight.is_cpu:
            packed = onednn.PackedConvolution(layer, weight, bias, relu and alone)
            return lambda x, addend: _joined(packed(x), addend, relu and not alone)
        return lambda x, addend: _joined(F.conv2d(x, weight, bias, *geometry), addend, relu)


class _Finished(torch.autograd.Function):
    """A convolution's bias, addend and ReLU, for which torch would pass over the result three times."""

    @staticmethod
    def forward(context: Any, y: Tensor, addend: Tensor | None, shift: Tensor, relu: bool) -> Tensor:
        context.mark_dirty(rectified(y, shift=shift, addend=addend, relu=relu))
        context.save_for_backward(y if relu else None)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (y,) = context.saved_tensors
        gradient = gradient if y is None else torch.ops.aten.threshold_backward(gradient, y, 0)
        return gradient, gradient if context.needs_input_grad[1] else None, None, None


class Activation:
    """A BN that follows no convolution, and its ReLU. Only convolutions may read the result.

    It also gives what a shortcut starts from: its input, or with a `stride` every so many pixels of its
    result. The shortcut's gradient then needs no pass of its own over the whole batch.
    """

    def __init__(self, norm: Any, stride: tuple[int, int] | None) -> None:
        self.norm = norm
        self.pixels: Any = None if stride is None else (..., *(slice(None, None, step) for step in stride))

    @cached_property
    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        return _scale_and_shift(self.norm)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return _Activated.apply(x, self)


class _Activated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Activation) -> tuple[Tensor, Tensor]:
        scale, shift = layer.scale_and_shift
        if is_fused(x):
            y = rectified(x, scale=scale, shift=shift, relu=True, in_place=False)
        else:
            y, scale = layer.norm(x).relu_(), scale.to(x.dtype)
        context.save_for_backward(y, scale)
        context.pixels = layer.pixels
        return y, x if layer.pixels is None else y[layer.pixels].clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor, of_shortcut: Tensor) -> tuple[Tensor, None]:
        """It may overwrite `gradient`, which a convolution has just made."""
        y, scale = context.saved_tensors
        if context.pixels is None:
            return rectified(gradient, gate=y, scale=scale, addend=of_shortcut), None
        gradient[context.pixels].add_(of_shortcut)
        return rectified(gradient, gate=y, scale=scale), None
