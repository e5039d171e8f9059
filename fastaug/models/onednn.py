"""Convolutions on an x86 CPU whose constant weights are laid out for oneDNN once, and not at every pass."""

import logging
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_OPS = torch.ops.mkldnn
# oneDNN fills its registers along a row. Rows this short leave them idle, so the batch serves as the row.
_SHORT_ROW = 4
logger = logging.getLogger("fastaug")


def serves(x: Tensor) -> bool:
    """The result is channels-last, so the input must be."""
    return bool(
        x.is_cpu
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.numel() > 0
        and torch.backends.mkldnn.enabled
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and x.dtype in _proven_dtypes()
    )


def _try_out(dtype: torch.dtype) -> None:
    """Both directions in both layouts, on small whole numbers, with which every dtype is exact."""

    def pattern(*shape: int) -> Tensor:
        return (torch.arange(torch.Size(shape).numel(), device="cpu") % 7 % 3 - 1).view(shape).to(dtype)

    layer = SimpleNamespace(kernel_size=(3, 3), padding=(1, 1), stride=(2, 2), dilation=(1, 1), groups=1)
    weight, bias = pattern(3, 2, 3, 3), pattern(3)
    convolution = PackedConvolution(layer, weight, bias, relu=True)
    for count in (1, 2 * _SHORT_ROW + 1):
        x = pattern(count, 4, 4, 2).permute(0, 3, 1, 2)
        y = convolution.convolve(x, x.shape, backward=False)
        back = convolution.convolve(y, x.shape, backward=True)
        right = F.conv2d(x.double(), weight.double(), bias.double(), 2, 1).relu()
        right_back = F.conv_transpose2d(right, weight.double(), None, 2, 1, 1)
        if not (torch.equal(y.double(), right) and torch.equal(back.double(), right_back)):
            raise ArithmeticError("their results are wrong")


@cache
def _proven_dtypes() -> tuple[torch.dtype, ...]:
    """The operators are private to torch, so any release may change them."""
    if not torch.backends.mkldnn.is_available():
        return ()
    try:
        dtypes = (torch.float32, torch.bfloat16) if _OPS._is_mkldnn_bf16_supported() else (torch.float32,)
        with torch.autocast("cpu", enabled=False):
            for dtype in dtypes:
                _try_out(dtype)
    except Exception as error:
        logger.warning(
            "This torch's oneDNN operators cannot be used, so attacks run a little slower: %s", error
        )
        return ()
    return dtypes


class PackedConvolution:
    """`layer` with this weight and bias, and perhaps a ReLU. Only its input gets a gradient."""

    def __init__(self, layer: Any, weight: Tensor, bias: Tensor | None, relu: bool) -> None:
        self._layer, self._weight, self._bias, self.relu = layer, weight, bias, relu
        self._packed: dict[tuple[bool, bool], Tensor] = {}
        self._in_phases = _in_phases(layer, weight)

    def __call__(self, x: Tensor) -> Tensor:
        return _Differentiable.apply(x, self)

    def pull_back(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        """The gradient of an input of this `shape`."""
        if (phases := self._in_phases) is None:
            return self.convolve(gradient, shape, backward=True)
        (top, left), stride = self._layer.padding, self._layer.stride[0]
        sides = (
            side + reach - 1 for side, reach in zip(gradient.shape[2:], phases._weight.shape[2:], strict=True)
        )
        padded = phases.convolve(
            gradient, torch.Size((shape[0], shape[1] * stride**2, *sides)), backward=True
        )
        padded = F.pixel_shuffle(padded, stride)
        return F.pad(
            padded, (-left, shape[3] + left - padded.shape[3], -top, shape[2] + top - padded.shape[2])
        )

    def convolve(self, x: Tensor, shape: torch.Size, *, backward: bool) -> Tensor:
        """Of an input of this `shape`, or backward, of the gradient of its result."""
        layer = self._layer
        weight, padding, stride, dilation = self._weight, layer.padding, layer.stride, layer.dilation
        across = shape[3] <= _SHORT_ROW * stride[1] and shape[0] > 2 * _SHORT_ROW
        if across:  # one volume, whose third side is the batch
            x, weight = x.permute(1, 2, 3, 0)[None], weight[..., None]
            x = x.contiguous(memory_format=torch.channels_last_3d)
            padding, stride, dilation = (*padding, 0), (*stride, 1), (*dilation, 1)
        if backward:
            spans = [dilation[i] * (layer.kernel_size[i] - 1) + 1 for i in range(2)]
            unread = [(shape[2 + i] + 2 * padding[i] - spans[i]) % stride[i] for i in range(2)] + [0] * across
            geometry: tuple[Any, ...] = padding, unread, stride, dilation, layer.groups
            pack, run = _OPS._reorder_convolution_transpose_weight, _OPS._convolution_transpose_pointwise
            bias, then = None, "none"
        else:
            geometry = padding, stride, dilation, layer.groups
            pack, run = _OPS._reorder_convolution_weight, _OPS._convolution_pointwise
            bias, then = self._bias, "relu" if self.relu else "none"
        if (backward, across) not in self._packed:
            self._packed[backward, across] = pack(weight, *geometry, x.shape)
        y = run(x, self._packed[backward, across], bias, *geometry, then, [], "")
        # A copy even where the layout fits: autograd forbids changing a view that a Function returns.
        return y[0].permute(3, 0, 1, 2).clone(memory_format=torch.channels_last) if across else y


def _in_phases(layer: Any, weight: Tensor) -> PackedConvolution | None:
    """For a stem, the same convolution of an image whose blocks of pixels have become channels.

    Backward, oneDNN fills its registers with the input's channels, and an image has too few.
    """
    (height, width), stride = layer.kernel_size, layer.stride[0]
    is_stem = weight.shape[1] <= 4 and layer.groups == 1 and min(height, width) > 3
    if not (is_stem and stride > 1 and layer.stride[1] == stride and tuple(layer.dilation) == (1, 1)):
        return None
    weight = F.pixel_unshuffle(F.pad(weight, (0, -width % stride, 0, -height % stride)), stride)
    plain = SimpleNamespace(
        kernel_size=weight.shape[2:], padding=(0, 0), stride=(1, 1), dilation=(1, 1), groups=1
    )
    return PackedConvolution(plain, weight, None, relu=False)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, convolution: PackedConvolution) -> Tensor:
        y = convolution.convolve(x, x.shape, backward=False)
        context.convolution, context.shape = convolution, x.shape
        context.save_for_backward(y if convolution.relu else None)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (y,) = context.saved_tensors
        gradient = gradient if y is None else torch.ops.aten.threshold_backward(gradient, y, 0)
        return context.convolution.pull_back(gradient, context.shape), None
