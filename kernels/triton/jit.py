"""How the GPU kernels are compiled and launched."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import triton
import triton.language as tl


def entry(function: Callable[..., None]) -> Any:
    """A kernel that Python launches. No new size, stride or address makes it compile again."""
    parameters = inspect.signature(function).parameters.values()
    return triton.jit(
        function, do_not_specialize=[each.name for each in parameters if each.annotation is not tl.constexpr]
    )


def launch(kernel: Any, programs: int, out: Tensor, *arguments: Any, **options: Any) -> None:
    """Run `kernel(out, *arguments)` on the current stream of the card that holds `out`."""
    with torch.cuda.device_of(out):
        # Pillow rounds after every product, so a fused multiply-add would move pixels.
        kernel[(programs,)](out, *arguments, **options, num_warps=8, num_stages=1, enable_fp_fusion=False)
