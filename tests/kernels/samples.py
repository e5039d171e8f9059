"""Images for the tests, as (N, C, H, W) uint8, and the bounds that results are held to."""

import numpy as np
import torch
from PIL import Image

from tests.kernels.reference import levels

FLOAT_DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
ROUNDING = 1e-3  # of float32 arithmetic, in levels


def noise(count, channels, height, width, seed=0):
    """Every image and channel has its own range and a skewed histogram, so no op leaves it alone."""
    generator = torch.Generator().manual_seed(seed)
    low, span = torch.rand(2, count, channels, 1, 1, generator=generator)
    values = torch.rand(count, channels, height, width, generator=generator).square()
    return (60 * low + (100 + 95 * span) * values).to(torch.uint8)


def awkward():
    flat = torch.tensor([[0, 0, 0], [255, 255, 255], [7, 128, 250]], dtype=torch.uint8)
    every_level = torch.randperm(3 * 256, generator=torch.Generator().manual_seed(0)).to(torch.uint8)
    return {
        "33x47": noise(1, 3, 33, 47).contiguous(memory_format=torch.channels_last),
        "grey": noise(1, 1, 28, 28),
        "constant": flat[:, :, None, None].repeat(1, 1, 18, 17),
        "every level": every_level.view(1, 3, 16, 16),
        "1x1": noise(1, 3, 1, 1),
        "row": noise(1, 3, 1, 9),
        "column": noise(1, 1, 9, 1),
    }


def layouts(images):
    """The same batch in every way that it may lie in memory."""
    return {
        "planar": images.contiguous(),
        "channels last": images.contiguous(memory_format=torch.channels_last),
        "with gaps": images.repeat_interleave(2, 3).repeat_interleave(2, 0)[1::2, :, :, 1::2],
        "transposed": images.permute(3, 2, 0, 1).contiguous().permute(2, 3, 1, 0),
        "cut from RGBA": torch.cat([images, images[:, :1]], 1).contiguous(memory_format=torch.channels_last)[
            :, :-1
        ],
    }


def in_dtype(images, dtype):
    return images if dtype == torch.uint8 else (images / 255).to(dtype)


def pictures(folder, count, size=None):
    """`count` of the files below `folder`, evenly spread; resized to (height, width) if that is given."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    opened = [Image.open(path).convert("RGB") for path in paths[:: len(paths) // count][:count]]
    arrays = [np.array(picture.resize(size[::-1]) if size else picture) for picture in opened]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)


def assert_close(result, expected, bound=0.0, note=""):
    """`result` is within `bound` levels of `expected`, apart from what its dtype rounds away."""
    assert result.shape == expected.shape, note
    if result.dtype == torch.uint8:
        slack = 0.5 + ROUNDING if (expected != expected.round()).any() else 0
    else:
        slack = ROUNDING + expected.abs() * torch.finfo(result.dtype).eps
    error = (levels(result) - expected).abs()
    assert (error <= bound + slack).all(), f"{note}: {error.max():.4g} levels off"
