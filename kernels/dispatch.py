"""Choosing a back end and running plans on it."""

import importlib
import importlib.util
import logging
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Protocol, cast

import torch
from torch import Tensor

from fastaug.common import extras
from fastaug.kernels.plan import FramePlan, MixPlan, Plan, Size

BACKENDS = ("triton", "numba", "kornia", "dali")
logger = logging.getLogger("fastaug")
_distrusted: set[torch.device] = set()


class Backend(Protocol):
    """What each back end's module provides, but `numba`'s.

    `out` is dense, in either layout, and never empty.
    """

    def check_device(self, device: torch.device) -> None: ...

    def execute(self, plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None: ...

    def frame(self, plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
        """`out` is uint8 if and only if `images` is."""

    def mix(self, plan: MixPlan, images: Tensor, out: Tensor) -> None: ...


def check_backend(name: str | None) -> str | None:
    if name not in (None, "auto", *BACKENDS):
        raise ValueError(f"unknown backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    return None if name == "auto" else name


def _card(device: torch.device) -> torch.device:
    """A plain "cuda" stands for the current card."""
    unnamed = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if unnamed else device


def distrust_triton(device: torch.device) -> None:
    """Make `kornia` this card's default from now on, also for draws and masks, which stay the same."""
    _distrusted.add(_card(device))
    default_backend.cache_clear()


@cache
def default_backend(device: torch.device) -> str:
    if device.type == "cpu":
        return "numba"
    if device.type != "cuda" or importlib.util.find_spec("triton") is None or _card(device) in _distrusted:
        return "kornia"
    from fastaug.kernels import selfcheck

    # Triton still compiles for older cards but no longer supports them, so there it has to earn its place.
    supported = torch.cuda.get_device_capability(device) >= (8, 0)
    problem = selfcheck.triton_failure(device) if supported else selfcheck.disagreement("triton", device)
    if problem:
        logger.warning("Using the kornia back end, because on %s %s", device, problem)
    return "kornia" if problem else "triton"


@cache
def _load(name: str, device: torch.device) -> Backend:
    extras.check(name)
    module = "kornia" if name == "kornia" else f"{name}.backend"
    backend = cast(Backend, importlib.import_module(f"fastaug.kernels.{module}"))
    backend.check_device(device)
    return backend


@cache
def _numba() -> ModuleType:
    return importlib.import_module("fastaug.kernels.numba.backend")


def _needs_gradient(images: Tensor) -> bool:
    return images.requires_grad and torch.is_grad_enabled()


def _choose(name: str | None, images: Tensor) -> Backend | None:
    """None stands for `numba`, which works on arrays and makes its own results."""
    if _needs_gradient(images):
        name = "kornia"  # the only one that autograd can follow
    if name in (None, "numba") and images.is_cpu:
        return None
    if name == "numba":
        raise ValueError(f"the numba backend runs on the CPU, but the images are on {images.device}")
    return _load(name or default_backend(images.device), images.device)


def is_channels_last(images: Tensor) -> bool:
    return images.stride(1) == 1 and images.shape[1] > 1


def _allocate(like: Tensor, count: int, size: Size, dtype: torch.dtype, channels_last: bool) -> Tensor:
    channels, (height, width) = like.shape[1], size
    inner = (1, width * channels, channels) if channels_last else (height * width, width, 1)
    shape, strides = (count, channels, height, width), (channels * height * width, *inner)
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)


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
    result, levels = [], source == torch.uint8
    for plan in plans if len(plans) == 1 else fused(plans or [Plan(size)]):
        if isinstance(plan, Plan) and plan.mean is not None:
            if dtype == torch.uint8:
                raise ValueError("Normalize gives floats, so dtype cannot be uint8")
            dtype, levels = dtype or (torch.float32 if source == torch.uint8 else source), False
        elif isinstance(plan, Plan) and plan.weights is not None:
            levels = False
        result.append((plan, torch.uint8 if levels else torch.float32))
    dtype = dtype or source
    if isinstance(plan, FramePlan) and levels != (dtype == torch.uint8):
        return [*result, (Plan(plan.size), dtype)]  # a frame does not convert between levels and floats
    result[-1] = (plan, dtype)
    return result


def execute(
    plans: Sequence[Plan | FramePlan],
    images: Tensor,
    *,
    index: Tensor | None = None,
    dtype: torch.dtype | None = None,
    channels_last: bool | None = None,
    backend: str | None = None,
    check: Callable[[Tensor], None] | None = None,
) -> Tensor:
    """Run `plans` in order, in as few passes as they allow, on a batch, on `images[index]` or on one image.

    The result is a new tensor, by default of the input's layout and dtype (float32 for normalised uint8).
    `check(images)` is called unless the back end sees, as it reads them, that they lie in [0, 1].
    """
    if (runner := _choose(backend, images)) is None:
        return _numba().execute(plans, images, index, dtype, channels_last, check)
    if _needs_gradient(images) and any(isinstance(plan, Plan) and plan.steps is not None for plan in plans):
        raise ValueError("these ops work on 8-bit levels and have no gradient; pass images.detach()")
    if check:
        check(images)
    batch = images if images.ndim == 4 else images[None]
    channels_last = is_channels_last(batch) if channels_last is None else channels_last
    count = (batch if index is None else index).shape[0]
    for plan, written in passes(plans, (batch.shape[2], batch.shape[3]), batch.dtype, dtype):
        out = _allocate(batch, count, plan.size, written, channels_last)
        if count and isinstance(plan, FramePlan):
            runner.frame(plan, batch, index, out)
        elif count and isinstance(plan, Plan):
            runner.execute(plan, batch, index, out)
        batch, index = out, None
    return batch if images.ndim == 4 else batch[0]


def mix(plan: MixPlan, images: Tensor, *, backend: str | None = None) -> Tensor:
    """Blend each image with its partner. The result is a new tensor of the input's dtype and layout."""
    if (runner := _choose(backend, images)) is None:
        return _numba().mix(plan, images)
    count, _, height, width = images.shape
    out = _allocate(images, count, (height, width), images.dtype, is_channels_last(images))
    runner.mix(plan, images, out)
    return out
