"""Real images for the suites."""

from pathlib import Path

import torch
from torch import Tensor

import fastaug as fa

CLASSES = 10


def real_batch(folder: Path, side: int, count: int, device: torch.device) -> Tensor:
    """uint8 and channels-last. A folder with too few images is repeated."""
    loader = fa.Loader(folder, count, size=side, limit=count, dtype=torch.uint8, device=device)
    images, _ = next(iter(loader))
    return images[torch.arange(count) % len(images)].contiguous(memory_format=torch.channels_last)
