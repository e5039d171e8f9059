"""What the hardware can do at best, measured with as many threads as are set now."""

from functools import cache

import torch
import torch.nn.functional as F

from bench.harness.timing import Work, speeds
from fastaug.evaluation.network import true_fp32

_COPIED_BYTES = 2**28  # far more than any cache holds
_SECONDS = 0.25
_MATRIX_SIDES = {"cpu": (1024, 2048), "cuda": (4096, 8192)}


def _best(works: list[Work], device: torch.device) -> float:
    return max(speed.fastest for speed in speeds(works, _SECONDS, device))


def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written in a second, between two buffers that already exist."""
    return _copy_bandwidth(device, torch.get_num_threads())


@cache
def _copy_bandwidth(device: torch.device, threads: int) -> float:
    source, target = torch.ones(2, _COPIED_BYTES // 4, device=device)
    return _best([lambda: 2 * target.copy_(source).nbytes], device)


def matrix_products(device: torch.device, dtype: torch.dtype) -> float:
    """Floating-point operations in a second, on large matrices.

    A convolution of side 1 is a matrix product too, and on some CPUs its library is twice as fast as `mm`'s.
    """

    def product(side: int) -> Work:
        left, right, result = torch.randn(3, side, side, device=device).to(dtype)
        return lambda: 2 * side * torch.mm(left, right, out=result).numel()

    def convolution(side: int) -> Work:
        rows = torch.randn(side // 8, side // 4, 8, 8).to(device, dtype, memory_format=torch.channels_last)
        weight = torch.randn(side // 4, side // 4, 1, 1).to(device, dtype)
        return lambda: side // 2 * F.conv2d(rows, weight).numel()

    works = [make(side) for side in _MATRIX_SIDES[device.type] for make in (product, convolution)]
    with true_fp32(device):
        return _best(works, device)
