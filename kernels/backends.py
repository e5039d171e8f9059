"""Choosing a back end and running plans on it."""

import importlib
import importlib.util
import logging
from collections.abc import Sequence
from functools import cache
from typing import Protocol, cast

import torch
from torch import Tensor

from fastaug.kernels.plan import FramePlan, MixPlan, Plan, Size

BACKENDS = ("triton", "numba", "kornia", "dali")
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
    if torch.cuda.get_device_capability(device) >= (8, 0):
        return "triton"
    # Triton still compiles for older cards but no longer supports them, so it has to earn its place.
    from fastaug.kernels.parity import disagreement

    problem = disagreement("triton", device)
    if problem:
        logger.warning("Using the kornia back end, because on this card %s", problem)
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
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty((count, like.shape[1], *size), dtype=dtype, device=like.device, memory_format=layout)


def fused(plans: Sequence[Plan | FramePlan]) -> list[Plan | FramePlan]:
    """The same work in as few passes as the plans allow."""
    passes = [plans[0]]
    for plan in plans[1:]:
        last = passes[-1]
        joined = last.fuse(plan) if isinstance(last, Plan) and isinstance(plan, Plan) else None
        if joined is None:
            passes.append(plan)
        else:
            passes[-1] = joined
    return passes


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
    stages = [plan for plan in plans if isinstance(plan, Plan)]
    if any(plan.mean is not None for plan in stages):
        if dtype == torch.uint8:
            raise ValueError("Normalize gives floats, so dtype cannot be uint8")
        if dtype is None and images.dtype == torch.uint8:
            dtype = torch.float32
    if _needs_gradient(images) and any(plan.steps is not None for plan in stages):
        raise ValueError("these ops work on 8-bit levels and have no gradient; pass images.detach()")
    dtype = dtype or images.dtype
    channels_last = is_channels_last(images) if channels_last is None else channels_last
    count = (images if index is None else index).shape[0]
    runner = _choose(backend, images)
    passes = fused(plans or [Plan((images.shape[2], images.shape[3]))])
    while passes:
        plan = passes.pop(0)
        keeps_levels = isinstance(plan, FramePlan) or (plan.weights is None and plan.mean is None)
        between = torch.uint8 if keeps_levels and images.dtype == torch.uint8 else torch.float32
        if isinstance(plan, FramePlan) and not passes and (dtype == torch.uint8) != (between == torch.uint8):
            passes.append(Plan(plan.size))  # a frame does not convert between levels and floats
        out = _allocate(images, count, plan.size, between if passes else dtype, channels_last)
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
