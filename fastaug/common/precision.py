"""Choosing the arithmetic for the hardware."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def default_precision(device: torch.device) -> str:
    if device.type == "cuda":
        # By capability, because torch.cuda.is_bf16_supported() counts emulation.
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager:
    """Run in `precision`. "fp32" also switches off an autocast around it."""
    if device.type == "meta":
        return nullcontext()
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, PRECISIONS[precision])


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


@contextmanager
def without_tf32() -> Iterator[None]:
    """fp32 means fp32, where cuDNN would by default keep only 10 bits of each factor."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as restore:
        for library in (backends.cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv):
            restore.callback(setattr, library, "fp32_precision", library.fp32_precision)
            library.fp32_precision = "ieee"
        yield
