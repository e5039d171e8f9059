"""Erasing in plain torch, which defines it for every back end.

A normal draw is looked up among quantiles, which is quick and gives the same bits on every device.
"""

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import QUANTILE_BITS, quantile_at
from fastaug.kernels.plan import Erase, Plan


def _quantiles() -> Tensor:
    count = 1 << QUANTILE_BITS
    return torch.special.ndtri((torch.arange(count, dtype=torch.float64) + 0.5) / count).float()


def erase_values(plan: Plan, device: torch.device) -> Tensor:
    """The float32 table that a box is filled from: a value for each channel, or the quantiles of N(0, 1)."""
    if plan.erase_mode == Erase.CONSTANT:
        return constant(device, _floats, plan.erase_fill)
    return constant(device, _quantiles)


def _floats(values: tuple[float, ...]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def inside(boxes: Tensor, images: Tensor) -> Tensor:
    """(N, 1, H, W) bool from (N, 4) top, left, bottom and right."""
    top, left, bottom, right = boxes.T[:, :, None, None, None]
    y, x = (torch.arange(length, device=images.device) for length in images.shape[2:])
    return (y[:, None] >= top) & (y[:, None] < bottom) & (x >= left) & (x < right)


def erased(plan: Plan, images: Tensor) -> Tensor:
    """A draw's slot counts through (boxes, C) for a colour, and through (C, H, W) for noise."""
    assert plan.erase is not None
    (_, channels, height, width), values = images.shape, erase_values(plan, images.device)
    if plan.erase_mode == Erase.CONSTANT:
        fills = values[:channels].view(1, 1, -1, 1, 1)
    else:
        assert plan.erase_keys is not None
        noisy = plan.erase_mode == Erase.NOISE
        shape = (1, channels, height, width) if noisy else (plan.erase.shape[1], channels, 1, 1)
        slots = torch.arange(torch.Size(shape).numel(), device=images.device).view(shape)
        fills = values[quantile_at(plan.erase_keys.view(-1, 1, 1, 1, 1), slots)]
    for at, boxes in enumerate(plan.erase.unbind(1)):
        images = torch.where(inside(boxes, images), fills[:, at % fills.shape[1]], images)
    return images
