"""All that lies between two convolutions of a frozen network, forward or backward, in one pass on a GPU."""

import logging
from functools import cache

import torch
from torch import Tensor

from fastaug.kernels.dispatch import default_backend

logger = logging.getLogger("fastaug")


def trial(device: torch.device) -> tuple[Tensor, Tensor]:
    """What Triton gives on `device` and torch on the CPU, for whole numbers with which fp16 is exact."""
    from fastaug.kernels.triton.rectifier import rectify

    numbers = (torch.arange(3 * 13 * 11 * 48, device="cpu") ** 2 % 101 % 7 - 3).half()
    values, gate, addend = numbers.view(3, 1, 13, 11, 48).permute(0, 1, 4, 2, 3)
    parts = values, gate, numbers[:48], numbers[48:96], addend
    rectify(found := torch.empty_like(values, device=device), *(each.to(device) for each in parts), relu=True)
    in_torch(expected := torch.empty_like(values), *parts, relu=True)
    return found.cpu(), expected


@cache
def _is_proven(device: torch.device) -> bool:
    try:
        if not torch.equal(*trial(device)):
            raise ArithmeticError("its results are wrong")
    except Exception as error:  # a compiler or a driver may raise anything
        logger.warning("Attacks run a little slower, because their Triton kernel cannot be used: %s", error)
        return False
    return True


def _fits(batch: Tensor) -> bool:
    return batch.dtype != torch.float64 and batch.is_contiguous(memory_format=torch.channels_last)


def is_fused(values: Tensor) -> bool:
    device = values.device
    return values.is_cuda and _fits(values) and default_backend(device) == "triton" and _is_proven(device)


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
