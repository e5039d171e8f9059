"""Resizing as two matrix products, with Pillow's filters."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.plan import Filter, FramePlan, Size, goes_down_first


def resample(images: Tensor, window: Tensor, box: Tensor, size: Size) -> Tensor:
    """In the box's float64, which neither autocast nor TF32 touches, and in which white stays white."""
    down, across = (
        _weights(_triangle, images.shape[2 + axis], window[:, axis::2], box[:, axis::2], size[axis])
        for axis in (0, 1)
    )
    return (down @ images.to(box.dtype) @ across.mT).float()


def resample_each(images: Tensor, plan: FramePlan, filters: Tensor) -> Tensor:
    """Each image with its own filter, in both orders of the axes, of which it keeps one."""
    pixels, is_cubic, matrices = images.to(plan.box.dtype), filters == Filter.BICUBIC, []
    for axis in (0, 1):
        side = images.shape[2 + axis], plan.window[:, axis::2], plan.box[:, axis::2], plan.size[axis]
        weights = torch.where(is_cubic, _weights(_cubic, *side), _weights(_triangle, *side))
        matrices.append(torch.where(filters == Filter.NEAREST, _nearest_weights(*side), weights))

    def settled(values: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            return torch.where(is_cubic, (values + 0.5).floor().clamp(0, 255), values)
        return torch.where(is_cubic, values.clamp(0, 1), values) if plan.clip else values

    down, across = matrices[0], matrices[1].mT
    down_first = goes_down_first(plan.box[:, 2] - plan.size[0], plan.box[:, 3] - plan.size[1]).view_as(
        filters
    )
    both = settled(down @ pixels) @ across, down @ settled(pixels @ across)
    return settled(torch.where(down_first, *both)).float()


def _triangle(distance: Tensor, width: Tensor) -> Tensor:
    return (width - distance).clamp_min(0)


def _cubic(distance: Tensor, width: Tensor) -> Tensor:
    x = (distance / width).clamp_max(2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2).square())


def _nearest_weights(length: int, window: Tensor, box: Tensor, count: int) -> Tensor:
    """Pillow adds up its steps one by one, and their rounding decides the ties."""
    (first, readable), (start, extent) = window.T, box.T
    scale = extent / constant(box.device, torch.tensor, count)
    centres = torch.cat([((start - first) + scale / 2)[None], scale.expand(count - 1, -1)]).cumsum(0)
    chosen = first + centres.long().minimum(readable - 1)
    return (chosen.T[:, None, :, None] == torch.arange(length, device=box.device)).to(box.dtype)


def _weights(
    curve: Callable[[Tensor, Tensor], Tensor], length: int, window: Tensor, box: Tensor, count: int
) -> Tensor:
    """(N, 1, count, length) weights along one axis, where a window and a box are a start and an extent."""
    (first, readable), (start, extent) = window.T[:, :, None, None, None], box.T[:, :, None, None, None]
    at, scale = torch.arange(length, device=box.device) - first, extent / count
    centres = (start - first) + (torch.arange(count, device=box.device)[:, None] + 0.5) * scale - 0.5
    weights = curve((at - centres).abs(), scale.clamp_min(1)) * ((at >= 0) & (at < readable))
    return weights / weights.sum(3, keepdim=True).clamp_min(1e-6)
