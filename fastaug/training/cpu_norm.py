"""BN and ReLU in one pass on a CPU, where torch's take a third of a small model's step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastaug.kernels.threads import split
from fastaug.training import cpu_norm_kernels as kernels
from fastaug.training.patching import scale_and_shift

_LEAST_LINE = 512  # values; enough for the vector loop to pay


def serves(x: Tensor) -> bool:
    dense = x.is_contiguous(memory_format=torch.channels_last) and x.numel() > 0
    return x.is_cpu and dense and x.dtype in (torch.float32, torch.bfloat16)


def _flat(x: Tensor) -> np.ndarray:
    """Pixel by pixel: a view of a channels-last tensor, and a copy of any other."""
    values = x.detach().permute(0, 2, 3, 1).contiguous()
    return (values.view(torch.uint16) if x.dtype == torch.bfloat16 else values).numpy().ravel()


def _lanes(*per_channel: np.ndarray) -> np.ndarray:
    return np.tile(np.array(per_channel, np.float32), -(-_LEAST_LINE // len(per_channel[0])))


def _floor(relu: bool) -> np.float32:
    return np.float32(0 if relu else -np.inf)


def _parts(values: np.ndarray, lanes: np.ndarray) -> int:
    return -(-len(values) // (lanes.shape[1] * kernels.LINES_PER_PART))


def _run(kernel: Callable[..., None], *inputs: np.ndarray, lanes: np.ndarray, then: tuple) -> None:
    work = lanes.shape[1] * kernels.LINES_PER_PART
    split(partial(kernel, *inputs, lanes, *then), _parts(inputs[0], lanes), work)


def _totals(
    kernel: Callable[..., None], *inputs: np.ndarray, per_channel: tuple, then: tuple = ()
) -> np.ndarray:
    """The kernel's two sums for each channel."""
    lanes = _lanes(*per_channel)
    sums = np.zeros((_parts(inputs[0], lanes), 2, lanes.shape[1]), np.float32)
    _run(kernel, *inputs, lanes=lanes, then=(*then, sums))
    return sums.sum(0, np.float64).reshape(2, -1, len(per_channel[0])).sum(1)


class _Training(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # the trainer itself reports a loss that is not finite
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, relu: bool) -> Tensor:
        values, pixels, y = _flat(x), x.numel() // x.shape[1], torch.empty_like(x)
        pivot = x.detach()[0, :, 0, 0].float().numpy()  # near the mean, so that the variance keeps its digits
        offset, square = _totals(kernels.moments, values, per_channel=(pivot,)) / pixels
        mean, variance = pivot + offset, np.maximum(square - offset**2, 0)
        for running, batch in (
            (norm.running_mean, mean),
            (norm.running_var, variance * pixels / (pixels - 1)),
        ):
            running.lerp_(torch.from_numpy(batch).float(), norm.momentum)
        norm.num_batches_tracked.add_(1)

        inverse = (variance + norm.eps) ** -0.5
        affine = mean, weight.detach().numpy() * inverse, bias.detach().numpy().copy()
        _run(kernels.normalise, values, lanes=_lanes(*affine), then=(_floor(relu), _flat(y)))
        context.save_for_backward(x)
        context.kept = affine, inverse, pixels, _floor(relu)
        return y

    @staticmethod
    @np.errstate(all="ignore")
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (affine, inverse, pixels, floor) = context.saved_tensors, context.kept
        inputs, result = (_flat(x), _flat(gradient)), torch.empty_like(x)
        total, product = _totals(kernels.gradient_moments, *inputs, per_channel=affine, then=(floor,))
        lanes = _lanes(*affine, total / pixels, product * inverse**2 / pixels)
        _run(kernels.input_gradient, *inputs, lanes=lanes, then=(floor, _flat(result)))
        return (
            result,
            torch.from_numpy(product * inverse).float(),
            torch.from_numpy(total).float(),
            None,
            None,
        )


class Affine:
    """BN in eval mode, and perhaps a ReLU. Only the input gets a gradient."""

    def __init__(self, scale: Tensor, shift: Tensor, *, relu: bool) -> None:
        zeros = np.zeros(len(scale))
        self.lanes, self.floor = _lanes(zeros, scale.numpy(), shift.numpy(), zeros, zeros), _floor(relu)

    def __call__(self, x: Tensor) -> Tensor:
        return _Affine.apply(x, self)

    def gradient(self, x: Tensor, of_result: Tensor) -> Tensor:
        inputs, result = (_flat(x), _flat(of_result)), torch.empty_like(x)
        _run(kernels.input_gradient, *inputs, lanes=self.lanes, then=(self.floor, _flat(result)))
        return result


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, affine: Affine) -> Tensor:
        y = torch.empty_like(x)
        _run(kernels.normalise, _flat(x), lanes=affine.lanes, then=(affine.floor, _flat(y)))
        context.save_for_backward(x)
        context.affine = affine
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.affine.gradient(*context.saved_tensors, gradient), None


def normalised(norm: Any, x: Tensor, *, relu: bool) -> Tensor:
    """`norm(x)` for a plain BN in fp32, and perhaps a ReLU."""
    if serves(x) and norm.training and x.numel() > x.shape[1]:
        return _Training.apply(x, norm.weight, norm.bias, norm, relu)
    learns = torch.is_grad_enabled() and (norm.weight.requires_grad or norm.bias.requires_grad)
    if serves(x) and not norm.training and not learns:
        return Affine(*scale_and_shift(norm), relu=relu)(x)
    y = nn.BatchNorm2d.forward(norm, x)
    return y.relu_() if relu else y
