"""Choosing a back end and running plans on it."""

import importlib
import importlib.util
import logging
import math
from collections.abc import Sequence
from functools import cache
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels.plan import FramePlan, MixPlan, Plan, Size

BACKENDS = ("triton", "numba", "kornia", "dali")
_MAPPED_ANEW = 30 << 20  # bytes from which malloc gets fresh pages from the system for every result
logger = logging.getLogger("fastaug")


class Backend(Protocol):
    """What a back end's module provides. `out` is dense, in either layout, and never empty."""

    def check_device(self, device: torch.device) -> None: ...

    def execute(self, plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None: ...

    def frame(self, plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
        """`out` is uint8 if and only if `images` is."""

    def mix(self, plan: MixPlan, images: Tensor, out: Tensor) -> None: ...


def check_backend(name: str | None) -> str | None:
    if name not in (None, "auto", *BACKENDS):
        raise ValueError(f"unknown backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    return None if name == "auto" else name


@cache
def default_backend(device: torch.device) -> str:
    if device.type == "cpu":
        return "numba"
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return "kornia"
    from fastaug.kernels import parity

    # Triton still compiles for older cards but no longer supports them, so there it has to earn its place.
    supported = torch.cuda.get_device_capability(device) >= (8, 0)
    problem = parity.triton_failure(device) if supported else parity.disagreement("triton", device)
    if problem:
        logger.warning("Using the kornia back end, because on %s %s", device, problem)
    return "kornia" if problem else "triton"


@cache
def _load(name: str, device: torch.device) -> Backend:
    backend = cast(Backend, importlib.import_module(f"fastaug.kernels.{name}_backend"))
    backend.check_device(device)
    return backend


def _needs_gradient(images: Tensor) -> bool:
    return images.requires_grad and torch.is_grad_enabled()


def _choose(name: str | None, images: Tensor) -> Backend:
    if _needs_gradient(images):
        name = "kornia"  # the only one that autograd can follow
    return _load(name or default_backend(images.device), images.device)


def is_channels_last(images: Tensor) -> bool:
    return images.stride(1) == 1 and images.shape[1] > 1


def _allocate(like: Tensor, count: int, size: Size, dtype: torch.dtype, channels_last: bool) -> Tensor:
    shape = channels, height, width = like.shape[1], *size
    inner = (1, width * channels, channels) if channels_last else (height * width, width, 1)
    strides, size_in_bytes = (math.prod(shape), *inner), count * math.prod(shape) * dtype.itemsize
    if not like.is_cpu or size_in_bytes < _MAPPED_ANEW:
        return torch.empty_strided((count, *shape), strides, dtype=dtype, device=like.device)
    # NumPy asks for huge pages and torch does not. Faulting small ones in costs more than most passes.
    memory = np.empty(size_in_bytes + 64, np.uint8)
    aligned = torch.from_numpy(memory[-memory.ctypes.data % 64 :][:size_in_bytes])
    return like.new_empty(0, dtype=dtype).set_(aligned.untyped_storage(), 0, (count, *shape), strides)


def fused(plans: Sequence[Plan | FramePlan]) -> list[Plan | FramePlan]:
    """The same work in as few passes as the plans allow."""
    joined = [plans[0]]
    for plan in plans[1:]:
        last = joined[-1]
        both = last.fuse(plan) if isinstance(last, Plan) and isinstance(plan, Plan) else None
        if both is None:
            joined.append(plan)
        else:
            joined[-1] = both
    return joined


def passes(
    plans: Sequence[Plan | FramePlan], size: Size, source: torch.dtype, dtype: torch.dtype | None
) -> list[tuple[Plan | FramePlan, torch.dtype]]:
    """The passes that take images of this size from `source` to `dtype`, and the dtype that each writes."""
    if any(isinstance(plan, Plan) and plan.mean is not None for plan in plans):
        if dtype == torch.uint8:
            raise ValueError("Normalize gives floats, so dtype cannot be uint8")
        if dtype is None and source == torch.uint8:
            dtype = torch.float32
    dtype, levels = dtype or source, source == torch.uint8
    result = []
    for plan in fused(plans or [Plan(size)]):
        levels = levels and (isinstance(plan, FramePlan) or (plan.weights is None and plan.mean is None))
        result.append((plan, torch.uint8 if levels else torch.float32))
    if isinstance(plan, FramePlan) and levels != (dtype == torch.uint8):
        return [*result, (Plan(plan.size), dtype)]  # a frame does not convert between levels and floats
    return [*result[:-1], (plan, dtype)]


def execute(
    plans: Sequence[Plan | FramePlan],
    images: Tensor,
    *,
    index: Tensor | None = None,
    dtype: torch.dtype | None = None,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """Run `plans` in order, in as few passes as they allow, on `images` or on `images[index]`.

    The result is a new tensor, by default of the input's layout and dtype (float32 for normalised uint8).
    """
    if _needs_gradient(images) and any(isinstance(plan, Plan) and plan.steps is not None for plan in plans):
        raise ValueError("these ops work on 8-bit levels and have no gradient; pass images.detach()")
    channels_last = is_channels_last(images) if channels_last is None else channels_last
    count = (images if index is None else index).shape[0]
    runner = _choose(backend, images)
    for plan, written in passes(plans, (images.shape[2], images.shape[3]), images.dtype, dtype):
        out = _allocate(images, count, plan.size, written, channels_last)
        if count and isinstance(plan, FramePlan):
            runner.frame(plan, images, index, out)
        elif count and isinstance(plan, Plan):
            runner.execute(plan, images, index, out)
        images, index = out, None
    return images


def mix(plan: MixPlan, images: Tensor, *, backend: str | None = None) -> Tensor:
    """Blend each image with its partner. The result is a new tensor of the input's dtype and layout."""
    count, _, height, width = images.shape
    out = _allocate(images, count, (height, width), images.dtype, is_channels_last(images))
    _choose(backend, images).mix(plan, images, out)
    return out
