"""All that lies between two convolutions of a frozen network, forward or backward, in one pass on a GPU."""

import torch
from torch import Tensor

from fastaug.kernels.dispatch import default_backend


def _fits(batch: Tensor) -> bool:
    return batch.dtype != torch.float64 and batch.is_contiguous(memory_format=torch.channels_last)


def is_fused(values: Tensor) -> bool:
    return (
        values.is_cuda and values.ndim == 4 and _fits(values) and default_backend(values.device) == "triton"
    )


def in_torch(out: Tensor, values: Tensor, *parts: Tensor | None, relu: bool) -> None:
    gate, scale, shift, addend = parts
    if gate is not None:
        values = torch.ops.aten.threshold_backward.grad_input(values, gate, 0, grad_input=out)
    if scale is not None:
        values = torch.mul(values, scale[:, None, None], out=out)
    if shift is not None:
        values = torch.add(values, shift[:, None, None], out=out)
    if addend is not None:
        values = torch.add(values, addend, out=out)
    if relu:
        torch.clamp_min(values, 0, out=out)


def rectified(
    values: Tensor,
    *,
    gate: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    addend: Tensor | None = None,
    relu: bool = False,
    in_place: bool = True,
) -> Tensor:
    """`values` where `gate` is positive, times `scale`, plus `shift` and `addend`, and then through a ReLU.

    `scale` and `shift` have a number for each channel. At least one part must be given. Autograd sees none.
    """
    out, run = values if in_place else torch.empty_like(values), in_torch
    others = [each for each in (gate, addend) if each is not None]
    if (
        values.numel()
        and is_fused(values)
        and all(_fits(each) and each.shape == out.shape for each in others)
    ):
        from fastaug.kernels.triton import rectifier

        run = rectifier.rectify
    run(out, values, gate, scale, shift, addend, relu=relu)
    return out
