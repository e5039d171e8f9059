"""Checks on what users pass in, each with a short error that names the cause."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from fastaug.kernels.plan import Color, Size

IMAGE_DTYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64)
MAX_PIXELS = 1 << 27  # per image; the kernels index an image with 32 bits
_RANGE_SLACK = 1e-5  # rounding error in the user's own arithmetic


def integer(name: str, value: Any, low: float = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number(name, value, low, high)
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= float(value) <= high:
        bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return float(value)


def pixel_distance(name: str, value: Any) -> float:
    return number(f"{name}, in units of pixels in [0, 1],", value, 0, 1)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    value = getattr(value, "value", value)  # torchvision's InterpolationMode
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(options)}")
    return value


def repeated(name: str, value: Any, count: int) -> list[Any]:
    """`count` values, from that many or from one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(values) not in (1, count):
        raise ValueError(f"{name} takes 1 or {count} values, not {len(values)}")
    return values * (count // len(values))


def interval(name: str, value: Any, low: float = 0, high: float = math.inf) -> tuple[float, float]:
    """Its lower and upper end, from both or from one number."""
    first, second = repeated(name, value, 2)
    return number(name, first, low, high), number(f"the upper end of {name}", second, first, high)


def size(name: str, value: Any) -> Size:
    height, width = (integer(name, side) for side in repeated(name, value, 2))
    return height, width


def fill(value: Any) -> Color:
    """A fill colour in whole levels, 0-255, whatever the dtype of the images."""
    levels = [number("fill", level, 0, 255) for level in repeated("fill", 0 if value is None else value, 3)]
    if not all(level.is_integer() for level in levels):
        raise ValueError(f"fill is in whole levels from 0 to 255, also for float images, not {value}")
    return levels[0], levels[1], levels[2]


@lru_cache(maxsize=256)
def _dimensions(shape: torch.Size, dtype: torch.dtype) -> tuple[int, int, Size]:
    if len(shape) not in (3, 4) or shape[-3] not in (1, 3):
        last = len(shape) in (3, 4) and shape[-1] in (1, 3)
        hint = "; the channels seem to come last, so use images.movedim(-1, -3)" if last else ""
        raise ValueError(
            f"images must have shape (N, C, H, W) or (C, H, W) with 1 or 3 channels, not {tuple(shape)}{hint}"
        )
    if not 0 < shape[-2] * shape[-1] <= MAX_PIXELS:
        raise ValueError(f"images must have between 1 and {MAX_PIXELS:,} pixels, not {shape[-2]}x{shape[-1]}")
    if dtype not in IMAGE_DTYPES:
        raise TypeError(f"images must have dtype uint8, or be float in [0, 1], not {dtype}")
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
