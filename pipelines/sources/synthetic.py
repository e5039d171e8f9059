"""A small generated data set, so that training can be tried with no download."""

import math

import torch
from torch import Tensor

_PATTERNS = ("bars", "columns", "checks", "disc", "cross")
_TONES = {"warm": (0.85, 0.45, 0.2), "cool": (0.2, 0.5, 0.85)}
CLASSES = [f"{tone} {pattern}" for tone in _TONES for pattern in _PATTERNS]
SIDE = 16
_COUNTS = {"train": 4000, "test": 500}


def synthetic(split: str) -> tuple[Tensor, Tensor]:
    """(N, 3, SIDE, SIDE) uint8 images and their labels: a pattern in a tone, on noisy grey."""
    count = _COUNTS[split]
    generator = torch.Generator().manual_seed(list(_COUNTS).index(split))

    def uniform(low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(count, channels, 1, 1, generator=generator)

    labels = torch.arange(count) % len(CLASSES)
    axis = torch.linspace(-1, 1, SIDE)
    y, x = axis[:, None] - uniform(-0.3, 0.3), axis - uniform(-0.3, 0.3)
    frequency = uniform(2, 3.5) * math.pi
    bars, columns = (y * frequency).sin(), (x * frequency).sin()
    fields = [bars, columns, bars * columns, uniform(0.4, 0.7) - x.hypot(y), 0.2 - x.abs().minimum(y.abs())]
    inside = torch.stack(torch.broadcast_tensors(*fields))[labels % len(_PATTERNS), torch.arange(count)] > 0
    tones = torch.tensor(list(_TONES.values()))[labels // len(_PATTERNS), :, None, None]
    ground = uniform(0.2, 0.5)
    strength = uniform(0.1, 1)  # the faintest patterns are within an attack's reach
    pixels = ground + inside * strength * (tones + uniform(-0.15, 0.15, 3) - ground)
    pixels += 0.05 * torch.randn(pixels.shape, generator=generator)
    return (pixels.clamp(0, 1) * 255).round().to(torch.uint8), labels
