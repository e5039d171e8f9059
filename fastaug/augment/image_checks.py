"""Checks on images, labels, sizes and colours, each with a short error that names the cause."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from fastaug.common.checks import integer, number, repeated
from fastaug.kernels.plan import Color, Size

IMAGE_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64)
MAX_PIXELS = 1 << 27  # per image; the kernels index an image with 32 bits
_RANGE_SLACK = 1e-5  # rounding error in the user's own arithmetic


def size(name: str, value: Any) -> Size:
    height, width = (integer(name, side) for side in repeated(name, value, 2))
    return height, width


def fill(value: Any) -> Color:
    """A fill colour in whole levels, 0-255, whatever the dtype of the images."""
    levels = [number("fill", level, 0, 255) for level in repeated("fill", 0 if value is None else value, 3)]
    if not all(level.is_integer() for level in levels):
        raise ValueError(f"fill is in whole levels from 0 to 255, also for float images, not {value}")
    return levels[0], levels[1], levels[2]


def form(shape: torch.Size, dtype: torch.dtype) -> None:
    """The checks that leave the count and the size of the images open."""
    if len(shape) not in (3, 4) or shape[-3] not in (1, 3):
        last = len(shape) in (3, 4) and shape[-1] in (1, 3)
        hint = "; the channels seem to come last, so use images.movedim(-1, -3)" if last else ""
        raise ValueError(
            f"images must have shape (N, C, H, W) or (C, H, W) with 1 or 3 channels, not {tuple(shape)}{hint}"
        )
    if dtype not in IMAGE_DTYPES:
        raise TypeError(f"images must have dtype uint8, or be float in [0, 1], not {dtype}")


@lru_cache(maxsize=256)
def _dimensions(shape: torch.Size, dtype: torch.dtype) -> tuple[int, int, Size]:
    form(shape, dtype)
    if not 0 < shape[-2] * shape[-1] <= MAX_PIXELS:
        raise ValueError(f"images must have between 1 and {MAX_PIXELS:,} pixels, not {shape[-2]}x{shape[-1]}")
    return shape[0] if len(shape) == 4 else 1, shape[-3], (shape[-2], shape[-1])


def dimensions(images: Any) -> tuple[int, int, Size]:
    """The count, channels and size of a batch or of one image, once its type, shape and dtype are right."""
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a torch.Tensor, not {type(images).__name__}")
    return _dimensions(images.shape, images.dtype)


def batch(images: Any) -> Tensor:
    """Checked `images` as (N, C, H, W)."""
    dimensions(images)
    return images if images.ndim == 4 else images[None]


def whole_batch(images: Any) -> Tensor:
    """As `batch`, but a single (C, H, W) image is refused."""
    if batch(images) is not images:
        raise ValueError(f"images must be a batch of shape (N, C, H, W), not {tuple(images.shape)}")
    return images


def _extremes(values: Tensor) -> tuple[float, float]:
    in_memory_order = values.detach().permute(sorted(range(values.ndim), key=values.stride, reverse=True))
    low, high = in_memory_order.aminmax()  # which would copy a channels-last tensor
    return low.item(), high.item()


def unit_range(images: Tensor) -> None:
    if images.is_floating_point() and images.numel():
        low, high = _extremes(images)
        if math.isnan(low):
            raise ValueError("images contain NaN; float pixels must be in the range [0, 1]")
        if low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
            advice = (
                "divide by 255" if low >= 0 and high > 16 else "normalise afterwards, or inside the model"
            )
            raise ValueError(
                f"float images must be in the range [0, 1], but span [{low:.4g}, {high:.4g}]; {advice}"
            )


def class_ids(labels: Any, count: int) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError(f"labels must be a torch.Tensor, not {type(labels).__name__}")
    if labels.is_floating_point() or labels.dtype == torch.bool:
        raise TypeError(f"labels must be integer class ids, not dtype {labels.dtype}")
    if labels.shape != (count,):
        raise ValueError(f"labels must have shape ({count},) to match the images, not {tuple(labels.shape)}")
    return labels.long()


def class_range(labels: Tensor, num_classes: int) -> None:
    if labels.numel():
        low, high = _extremes(labels)
        if low < 0 or high >= num_classes:
            raise ValueError(
                f"labels must be in the range 0 to {num_classes - 1} for num_classes={num_classes}, "
                f"but span {low} to {high}"
            )


def unit_floats(images: Tensor) -> Tensor:
    """A checked batch as floats in [0, 1], cut off from autograd."""
    whole_batch(images)
    return images / 255 if images.dtype == torch.uint8 else images.detach()
