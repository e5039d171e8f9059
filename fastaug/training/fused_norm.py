"""BN and ReLU in one for training on a CPU, where torch's take a third of a small model's update."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fastaug.kernels.threads import split
from fastaug.training import norm_kernels as kernels
from fastaug.training.models import Classifier, PreActBlock
from fastaug.training.patching import is_plain, patched

_LEAST_LINE = 512  # values; enough for the vector loop to pay


def _flat(x: Tensor) -> np.ndarray:
    values = x.detach().permute(0, 2, 3, 1).reshape(-1)
    return (values.view(torch.uint16) if x.dtype == torch.bfloat16 else values).numpy()


class _Passes:
    """Runs the kernels over tensors of one shape."""

    def __init__(self, x: Tensor) -> None:
        self.pixels, self._channels = x.numel() // x.shape[1], x.shape[1]
        self._repeats = -(-_LEAST_LINE // self._channels)
        self._parts = -(-self.pixels // (self._repeats * kernels.LINES_PER_PART))

    def lanes(self, *per_channel: np.ndarray) -> np.ndarray:
        return np.tile(np.array(per_channel, np.float32), self._repeats)

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        split(partial(kernel, *arguments), self._parts, kernels.LINES_PER_PART * _LEAST_LINE)

    def means(self, kernel: Callable[..., None], *arguments: Any) -> np.ndarray:
        """Of the kernel's two sums, for each channel."""
        sums = np.zeros((self._parts, 2, self._repeats * self._channels), np.float32)
        self.run(kernel, *arguments, sums)
        return sums.sum(0, np.float64).reshape(2, self._repeats, -1).sum(1) / self.pixels


class _Normalised(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # the trainer itself reports a loss that is not finite
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, relu: bool) -> Tensor:
        passes, values, y = _Passes(x), _flat(x), torch.empty_like(x)
        pivot = x.detach()[0, :, 0, 0].float().numpy()  # near the mean, so that the variance keeps its digits
        offset, square = passes.means(kernels.moments, values, passes.lanes(pivot))
        mean, variance = pivot + offset, np.maximum(square - offset**2, 0)
        unbiased = variance * passes.pixels / (passes.pixels - 1)
        for running, batch in ((norm.running_mean, mean), (norm.running_var, unbiased)):
            running.lerp_(torch.from_numpy(batch).float(), norm.momentum)
        norm.num_batches_tracked += 1

        inverse = (variance + norm.eps) ** -0.5
        affine = mean, weight.detach().numpy() * inverse, bias.detach().numpy().copy()
        floor = np.float32(0 if relu else -np.inf)
        passes.run(kernels.normalise, values, passes.lanes(*affine), floor, _flat(y))
        context.save_for_backward(x)
        context.kept = passes, affine, inverse, floor
        return y

    @staticmethod
    @np.errstate(all="ignore")
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (passes, affine, inverse, floor) = context.saved_tensors, context.kept
        inputs = _flat(x), _flat(gradient.contiguous(memory_format=torch.channels_last))
        offset, product = passes.means(kernels.gradient_moments, *inputs, passes.lanes(*affine), floor)
        lanes, result = passes.lanes(*affine, offset, product * inverse**2), torch.empty_like(x)
        passes.run(kernels.input_gradient, *inputs, lanes, floor, _flat(result))
        of_weight, of_bias = torch.from_numpy(np.array([product * inverse, offset]) * passes.pixels).float()
        return result, of_weight, of_bias, None, None


def _normalised(norm: Any, x: Tensor, *, relu: bool) -> Tensor:
    if (
        norm.training
        and x.dtype in (torch.float32, torch.bfloat16)
        and x.is_contiguous(memory_format=torch.channels_last)
        and x.numel() > x.shape[1]
    ):
        return _Normalised.apply(x, norm.weight, norm.bias, norm, relu)
    y = nn.BatchNorm2d.forward(norm, x)
    return y.relu_() if relu else y


def _fuses(norm: Any) -> bool:
    usual = is_plain(norm, nn.BatchNorm2d) and norm.track_running_stats and norm.momentum is not None
    return usual and norm.weight.dtype == torch.float32


@contextmanager
def fused_norms(model: nn.Module) -> Iterator[None]:
    """Only within built-in models, because another might differentiate twice."""
    modules = [each for root in model.modules() if isinstance(root, Classifier) for each in root.modules()]
    norms = {norm: partial(_normalised, norm, relu=False) for norm in modules if _fuses(norm)}
    blocks = [
        each for each in modules if type(each) is PreActBlock and {each.norm1, each.norm2} <= norms.keys()
    ]
    with (
        patched("forward", norms),
        patched("activate", dict.fromkeys(blocks, partial(_normalised, relu=True))),
    ):
        yield
