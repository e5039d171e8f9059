"""How the GPU kernels are compiled and launched."""

import inspect
import os
import tempfile
from collections.abc import Callable
from functools import cache
from json import JSONDecodeError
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


@cache
def _spare_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fastaug-triton-", ignore_cleanup_errors=True)


def launch(kernel: Any, programs: int, out: Tensor, *arguments: Any, **options: Any) -> None:
    """Run `kernel(out, *arguments)` on the current stream of the card that holds `out`."""
    # Pillow rounds after every product, so a fused multiply-add would move pixels.
    options.update(num_warps=8, num_stages=1, enable_fp_fusion=False)
    with torch.cuda.device_of(out):
        try:
            kernel[(programs,)](out, *arguments, **options)
        except (OSError, JSONDecodeError, UnicodeDecodeError, ImportError):
            # So fails a cache that is read-only, full or damaged, and Triton cannot compile without one.
            os.environ["TRITON_CACHE_DIR"] = _spare_cache().name
            kernel[(programs,)](out, *arguments, **options)
