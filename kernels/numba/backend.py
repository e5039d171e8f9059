"""The CPU back end. It stays in NumPy from the first pass to the last, where a view costs a fifth of torch's.

A batch is (N, planes, H, W, C) in uint8 or float32: one plane if it is interleaved, and otherwise C = 1.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fastaug.kernels.device_tables import CPU
from fastaug.kernels.dispatch import passes
from fastaug.kernels.erasing import erase_values
from fastaug.kernels.numba.erase import fork_erase
from fastaug.kernels.numba.fused_pass import fork_copy, fork_plan
from fastaug.kernels.numba.layout import fork_layout
from fastaug.kernels.numba.mix import fork_mix_boxes, mix_arrays
from fastaug.kernels.numba.pixels import PATTERN
from fastaug.kernels.numba.resize import NO_FILTERS, fork_frame
from fastaug.kernels.numba.runtime import host_memory
from fastaug.kernels.numba.runtime.openmp import run_forked
from fastaug.kernels.plan import Color, FixedPlans, FramePlan, ImagePlan, MixPlan, Plan

_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)
_NATIVE: dict[torch.dtype, np.dtype] = {torch.uint8: _BYTES, torch.float32: _FLOATS}
_NO_BOX = np.empty((0, 0), np.int64)
_NO_KEYS = np.empty(0, np.int64)
_NO_MIRROR = np.empty(0, np.bool_)
_NO_WEIGHTS = np.empty((0, 0), np.float32)
_every_row = lru_cache(maxsize=16)(np.arange)
# A kernel, its plan's arrays, its passes over an image's pixels, and its result's shape and dtype.
_Call = tuple[Callable[..., int], tuple, int, tuple[int, ...], np.dtype]


def _array(tensor: Tensor) -> ndarray:
    return np.ascontiguousarray(tensor.numpy())


@lru_cache(maxsize=64)
def _palette(colors: tuple[Color, ...], planes: int, width: int, channels: int, dtype: np.dtype) -> tuple:
    """For each plane: a row of each fill in `dtype`, and a `PATTERN` of the mean and of 1 / std."""
    table = np.array([*colors[:3], [1 / std for std in colors[3]]], np.float32)
    table = table[:, : planes * channels].reshape(4, planes, channels)
    fills = table[:2].astype(dtype) if dtype == _BYTES else table[:2] / np.float32(255)
    return np.tile(fills, width), np.tile(table[2:], PATTERN // channels)


def _call(plan: Plan | FramePlan, shape: tuple[int, ...], source: np.dtype, written: np.dtype) -> _Call:
    _, planes, height, width, channels = shape
    if isinstance(plan, FramePlan):
        filters = NO_FILTERS if plan.filter is None else _array(plan.filter)
        return (
            fork_frame,
            (_array(plan.window), _array(plan.box), filters, plan.clip),
            2 * height * width,
            shape,
            written,
        )
    stages = (
        _NO_BOX if plan.offset is None else _array(plan.offset),
        int(plan.border),
        _NO_MIRROR if plan.mirror is None else _array(plan.mirror),
        _NO_MIRROR if plan.flip is None else _array(plan.flip),
        _NO_BOX if plan.hole is None else _array(plan.hole),
        *_palette(plan.colors(), planes, width, channels, source),
    )
    if plan.steps is None:
        return fork_copy, (*stages, plan.mean is None and source == written), height * width, shape, written
    steps, weights = _array(plan.steps), _NO_WEIGHTS if plan.weights is None else _array(plan.weights)
    work = height * width * (1 + steps.shape[1] * steps.shape[2])
    return fork_plan, (*stages, steps, weights), work, shape, written


def _calls(
    plans: Sequence[ImagePlan],
    count: int,
    shape: tuple[int, ...],
    source: torch.dtype,
    dtype: torch.dtype | None,
    channels_last: bool | None,
) -> tuple[list[_Call], torch.dtype]:
    """What runs `plans` on `count` images from a batch of this shape, and the dtype of the result."""
    _, planes, height, width, channels = shape
    calls: list[_Call] = []
    todo = passes(plans, (height, width), source, dtype)
    turns = planes * channels == 3 and channels_last not in (None, channels > 1)
    for at, (plan, written) in enumerate(todo, 1):
        # The layout changes as late as it can in bytes. In floats, torch does it at many times the cost.
        if (
            turns
            and source == torch.uint8
            and isinstance(plan, Plan)
            and (at == len(todo) or written != source)
        ):
            planes, channels, turns = channels, planes, False
            calls.append((fork_layout, (), height * width, (count, planes, height, width, channels), _BYTES))
        result = (count, planes, *plan.size, channels)
        calls.append(_call(plan, result, _NATIVE.get(source, _FLOATS), _NATIVE.get(written, _FLOATS)))
        if isinstance(plan, Plan) and plan.erase is not None:
            keys = _NO_KEYS if plan.erase_keys is None else _array(plan.erase_keys)
            arrays = _array(plan.erase), int(plan.erase_mode), keys, erase_values(plan, CPU).numpy()
            calls.append((fork_erase, arrays, plan.size[0] * plan.size[1] // 8, result, _FLOATS))
        source, (height, width) = written, plan.size
    return calls, source


_kept_calls = lru_cache(maxsize=32)(_calls)


def _stored(images: Tensor) -> ndarray:
    """(N, C, H, W) or (C, H, W) images as a batch, which shares their memory if it can."""
    if images.requires_grad:
        images = images.detach()
    array = (images if images.dtype in _NATIVE else images.float()).numpy()
    if array.ndim == 3:
        array = array[None]
    interleaved = array.strides[1] == array.itemsize and array.shape[1] > 1
    return np.ascontiguousarray(array[..., None].swapaxes(1, 4) if interleaved else array[..., None])


def _tensor(batch: ndarray, ndim: int, dtype: torch.dtype, channels_last: bool | None = None) -> Tensor:
    _, planes, _, _, channels = batch.shape
    interleaved = channels > 1 or (planes == 1 and bool(channels_last))
    planar = batch.swapaxes(1, 4) if interleaved else batch
    result = torch.from_numpy(planar[..., 0] if ndim == 4 else planar[0, ..., 0])
    if channels_last not in (None, interleaved):
        return result.to(
            dtype, memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )
    return result if dtype in _NATIVE else result.to(dtype)


def execute(
    plans: Sequence[ImagePlan],
    images: Tensor,
    index: Tensor | None,
    dtype: torch.dtype | None,
    channels_last: bool | None,
    check: Callable[[Tensor], None] | None,
) -> Tensor:
    """As `dispatch.execute`."""
    batch = _stored(images)
    rows = _every_row(len(batch)) if index is None else _array(index)
    count, make_calls = len(rows), _kept_calls if isinstance(plans, FixedPlans) else _calls
    calls, dtype = make_calls(plans, count, batch.shape, images.dtype, dtype, channels_last)
    for kernel, arrays, work, shape, written in calls:
        if kernel is fork_erase:
            run_forked(kernel, (batch, *arrays), count, work)
            continue
        out = host_memory.empty(shape, written)
        if kernel is fork_frame:
            batch.setflags(write=False)  # to share its machine code with `run_frame`
        strayed = run_forked(kernel, (batch, rows, out, check is not None, *arrays), count, work)
        if strayed and check:
            check(images)
        batch, rows, check = out, _every_row(count), None
    return _tensor(batch, images.ndim, dtype, channels_last)


def mix(plan: MixPlan, images: Tensor) -> Tensor:
    batch = _stored(images)
    out = host_memory.empty(batch.shape, batch.dtype)
    if plan.boxes is None:
        patch = None if plan.patch is None else tuple(plan.patch.tolist())
        mix_arrays(batch, plan.partner.numpy(), plan.mask.numpy(), patch, out)
    else:
        arrays = batch, _array(plan.partner), _array(plan.mask), _array(plan.boxes), out
        run_forked(fork_mix_boxes, arrays, len(batch), batch[0].nbytes // 4)
    return _tensor(out, 4, images.dtype)
