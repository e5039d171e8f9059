"""Choosing a back end and running plans on it."""

import importlib
import importlib.util
import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol, cast

import torch
from torch import Tensor

from fastaug.common import extras
from fastaug.kernels.plan import CallPlan, FramePlan, ImagePlan, MixPlan, Plan, Size

BACKENDS = ("triton", "numba", "kornia", "dali")
Check = Callable[[Tensor], None] | None
logger = logging.getLogger("fastaug")
_distrusted: set[torch.device] = set()


class Backend(Protocol):
    """Runs plans as `execute` and `mix` describe. `numba/backend.py` is one, and `_PassByPass` the others."""

    def execute(
        self,
        plans: Sequence[ImagePlan],
        images: Tensor,
        index: Tensor | None,
        dtype: torch.dtype | None,
        channels_last: bool | None,
        check: Check,
    ) -> Tensor: ...

    def mix(self, plan: MixPlan, images: Tensor) -> Tensor: ...


class Passes(Protocol):
    """The module of a back end that runs one pass into `out`, which is dense and never empty."""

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
    runner = cast(Passes, importlib.import_module(f"fastaug.kernels.{name}.backend"))
    runner.check_device(device)
    return _PassByPass(runner)


@cache
def _numba() -> Backend:
    return cast(Backend, importlib.import_module("fastaug.kernels.numba.backend"))


def _choose(name: str | None, images: Tensor) -> Backend:
    if images.requires_grad and torch.is_grad_enabled():
        name = "kornia"  # the only one that autograd can follow
    elif (name is None or name == "numba") and images.is_cpu:
        return _numba()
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


def fused(plans: Sequence[ImagePlan]) -> Sequence[ImagePlan]:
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
    plans: Sequence[ImagePlan], size: Size, source: torch.dtype, dtype: torch.dtype | None
) -> list[tuple[Plan | FramePlan, torch.dtype]]:
    """The passes that take images of this size from `source` to `dtype`, and the dtype that each writes."""
    result: list[tuple[Plan | FramePlan, torch.dtype]] = []
    levels = source == torch.uint8
    for plan in plans if len(plans) == 1 else fused(plans or [Plan(size)]):
        if isinstance(plan, CallPlan):
            raise ValueError("a transform in plain torch cannot join DALI's graph; leave backend='dali' out")
        if isinstance(plan, Plan) and (plan.mean is not None or plan.erase is not None):
            if dtype == torch.uint8:
                name = "RandomErasing" if plan.mean is None else "Normalize"
                raise ValueError(f"{name} gives floats, so dtype cannot be uint8")
            dtype, levels = dtype or (torch.float32 if source == torch.uint8 else source), False
        elif isinstance(plan, Plan) and plan.weights is not None:
            levels = False
        result.append((plan, torch.uint8 if levels else torch.float32))
    dtype, last = dtype or source, result[-1][0]
    if isinstance(last, FramePlan) and levels != (dtype == torch.uint8):
        return [*result, (Plan(last.size), dtype)]  # a frame does not convert between levels and floats
    result[-1] = (last, dtype)
    return result


def _has_steps(plans: Sequence[ImagePlan]) -> bool:
    return any(isinstance(plan, Plan) and plan.steps is not None for plan in plans)


class _PassByPass:
    def __init__(self, runner: Passes) -> None:
        self.runner = runner

    def execute(
        self,
        plans: Sequence[ImagePlan],
        images: Tensor,
        index: Tensor | None,
        dtype: torch.dtype | None,
        channels_last: bool | None,
        check: Check,
    ) -> Tensor:
        if images.requires_grad and torch.is_grad_enabled() and _has_steps(plans):
            raise ValueError("these ops work on 8-bit levels and have no gradient; pass images.detach()")
        if check:
            check(images)
        batch = images if images.ndim == 4 else images[None]
        channels_last = is_channels_last(batch) if channels_last is None else channels_last
        count = (batch if index is None else index).shape[0]
        for plan, written in passes(plans, (batch.shape[2], batch.shape[3]), batch.dtype, dtype):
            out = _allocate(batch, count, plan.size, written, channels_last)
            if count and isinstance(plan, FramePlan):
                self.runner.frame(plan, batch, index, out)
            elif count and isinstance(plan, Plan):
                self.runner.execute(plan, batch, index, out)
            batch, index = out, None
        return batch if images.ndim == 4 else batch[0]

    def mix(self, plan: MixPlan, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        out = _allocate(images, count, (height, width), images.dtype, is_channels_last(images))
        self.runner.mix(plan, images, out)
        return out


def execute(
    plans: Sequence[ImagePlan],
    images: Tensor,
    *,
    index: Tensor | None = None,
    dtype: torch.dtype | None = None,
    channels_last: bool | None = None,
    backend: str | None = None,
    check: Check = None,
) -> Tensor:
    """Run `plans` in order, in as few passes as they allow, on a batch, on `images[index]` or on one image.

    The result is a new tensor, by default of the input's layout and dtype (float32 for normalised uint8).
    `check(images)` is called unless the back end sees, as it reads them, that they lie in [0, 1].
    """
    for plan in plans:
        if type(plan) is CallPlan:
            return _around_calls(plans, images, index, dtype, channels_last, backend, check)
    return _choose(backend, images).execute(plans, images, index, dtype, channels_last, check)


def _around_calls(
    plans: Sequence[ImagePlan],
    images: Tensor,
    index: Tensor | None,
    dtype: torch.dtype | None,
    channels_last: bool | None,
    backend: str | None,
    check: Check,
) -> Tensor:
    """`execute` with calls among the plans, to each of which the passes before it hand float32."""
    _, dtype = passes([plan for plan in plans if isinstance(plan, Plan)], (1, 1), images.dtype, dtype)[-1]
    batch = images if images.ndim == 4 else images[None]
    channels_last = is_channels_last(batch) if channels_last is None else channels_last
    waiting: list[ImagePlan] = []
    last: CallPlan | None = None
    for following in (*plans, None):
        if isinstance(following, Plan | FramePlan):
            waiting.append(following)
            continue
        written = torch.float32 if following else dtype
        if last:
            check = last.check if written == torch.uint8 or _has_steps(waiting) else None
        batch = _choose(backend, batch).execute(waiting, batch, index, written, channels_last, check)
        if following:
            batch, index, waiting, last = following.function(batch), None, [], following
    return batch if images.ndim == 4 else batch[0]


def mix(plan: MixPlan, images: Tensor, *, backend: str | None = None) -> Tensor:
    """Blend each image with its partner. The result is a new tensor of the input's dtype and layout."""
    return _choose(backend, images).mix(plan, images)
