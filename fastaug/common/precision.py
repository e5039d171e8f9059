"""Choosing the arithmetic for the hardware."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, cast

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
    if device.type == "meta" or (precision == "fp32" and torch.compiler.is_exporting()):
        return nullcontext()
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, PRECISIONS[precision])


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _old_flag(read: Callable[[], Any]) -> Any:
    """None once the newer settings contradict it, since torch then refuses to tell."""
    try:
        return read()
    except RuntimeError:
        return None


def _set_tf32(restore: ExitStack, allowed: bool) -> None:
    """Through torch's old flags and its newer settings alike, since code may read either."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    matmul, convolution = _old_flag(torch.get_float32_matmul_precision), _old_flag(lambda: cudnn.allow_tf32)
    # A setting that is "none" reads as the one above it, so each is read once those above it are cleared.
    settings = (
        backends,
        cudnn,
        backends.cuda.matmul,
        cudnn.conv,
        cudnn.rnn,
        mkldnn.matmul,
        mkldnn.conv,
        mkldnn.rnn,
    )
    for setting in settings:
        restore.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
        setting.fp32_precision = "none"
    if matmul is not None:
        restore.callback(torch.set_float32_matmul_precision, matmul)
        torch.set_float32_matmul_precision("high" if allowed else "highest")
    if convolution is not None:
        restore.callback(setattr, cudnn, "allow_tf32", convolution)
        cudnn.allow_tf32 = allowed
    for setting in settings[2:]:
        setting.fp32_precision = "tf32" if allowed else "ieee"


@contextmanager
def without_tf32() -> Iterator[None]:
    """fp32 means fp32, where cuDNN would by default keep only 10 bits of each factor."""
    with ExitStack() as restore:
        _set_tf32(restore, allowed=False)
        yield


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def convolves_in_tf32(device: torch.device) -> bool:
    return cast(Any, torch.backends.cudnn).conv.fp32_precision == "tf32" and has_tf32(device)


@contextmanager
def in_tf32(device: torch.device) -> Iterator[None]:
    """Convolutions and matrix products of fp32 tensors run on the tensor cores, if the device can do that."""
    with ExitStack() as restore:
        if has_tf32(device):
            _set_tf32(restore, allowed=True)
        yield
