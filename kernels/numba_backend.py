"""The CPU back end: hands tensors to the Numba kernels, which know uint8 and float32."""

from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from fastaug.kernels.backends import is_channels_last
from fastaug.kernels.numba_mix import mix_arrays
from fastaug.kernels.numba_pass import run_copy, run_plan
from fastaug.kernels.numba_resize import run_frame
from fastaug.kernels.plan import STEP_WIDTH, Color, FramePlan, MixPlan, Plan
from fastaug.kernels.threads import split

_NATIVE = (torch.uint8, torch.float32)
_PATTERN = 256  # pixels for which the normalisation's constants are written out
_NO_BOX = np.empty((0, 0), np.int64)
_NO_MIRROR = np.empty(0, np.bool_)
_NO_STEPS = np.empty((0, 0, 0, STEP_WIDTH), np.float64)
_NO_WEIGHTS = np.empty((0, 0), np.float32)


def check_device(device: torch.device) -> None:
    if device.type != "cpu":
        raise ValueError(f"the numba backend runs on the CPU, but the images are on {device}")


def _array(tensor: Tensor | None, absent: np.ndarray) -> np.ndarray:
    return absent if tensor is None else np.ascontiguousarray(tensor.numpy())


def _as_stored(images: Tensor) -> np.ndarray:
    """(N, planes, H, W, C) in memory order, shared with the tensor if that is dense and of a native dtype."""
    array = (images if images.dtype in _NATIVE else images.float()).detach().numpy()
    return np.ascontiguousarray(
        array[:, None].transpose(0, 1, 3, 4, 2) if is_channels_last(images) else array[..., None]
    )


def _writable(out: Tensor) -> Tensor:
    return out if out.dtype in _NATIVE else torch.empty_like(out, dtype=torch.float32)


@lru_cache(maxsize=64)
def _rows(color: Color, pixels: int, channels: int, interleaved: bool) -> np.ndarray:
    """For each plane of an image, `pixels` pixels of one colour."""
    row = np.tile(np.array(color[:channels], np.float32), (pixels, 1))
    return np.ascontiguousarray(row.reshape(1, -1) if interleaved else row.T)


def execute(plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    result, stored, (count, channels, height, width) = _writable(out), _as_stored(images), out.shape
    interleaved, keeps_layout = is_channels_last(images), is_channels_last(images) == is_channels_last(out)
    fill, _, mean, std = colors = plan.colors()
    blank = _rows(fill, width, channels, interleaved)
    blank = blank.astype(np.uint8) if stored.itemsize == 1 else blank / np.float32(255)
    source = (
        stored.reshape(len(stored), -1),
        stored.shape[2:4],
        interleaved,
        _array(index, np.arange(count)),
    )
    window = (_array(plan.offset, _NO_BOX), int(plan.border), _array(plan.mirror, _NO_MIRROR), blank)
    target = (_as_stored(result).reshape(count, -1), plan.size, is_channels_last(out))
    if plan.steps is None and plan.hole is None and keeps_layout:
        gain = (1 / std[0], 1 / std[1], 1 / std[2])
        normalization = tuple(_rows(each, _PATTERN, channels, interleaved) for each in (mean, gain))
        split(partial(run_copy, source, window, normalization, target), count, height * width)
    else:
        steps = _array(plan.steps, _NO_STEPS)
        stages = (
            steps,
            _array(plan.weights, _NO_WEIGHTS),
            _array(plan.hole, _NO_BOX),
            np.array(colors, np.float32),
        )
        passes = 1 + steps.shape[1] * steps.shape[2]
        split(partial(run_plan, source, window, stages, target), count, height * width * passes)
    if result is not out:
        out.copy_(result)


def frame(plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    layout = torch.channels_last if is_channels_last(images) else torch.contiguous_format
    dtype = torch.uint8 if out.dtype == torch.uint8 else torch.float32
    result = out
    if out.dtype != dtype or not out.is_contiguous(memory_format=layout):
        result = torch.empty(out.shape, dtype=dtype, memory_format=layout)
    source, count = _as_stored(images), out.shape[0]
    source.flags.writeable = False  # shares its machine code with `resize_image`
    target = _as_stored(result).reshape(count, source.shape[1], *plan.size, source.shape[4])
    rows = _array(index, np.arange(count))
    window, box = _array(plan.window, _NO_BOX), _array(plan.box, _NO_BOX)
    split(partial(run_frame, source, rows, window, box, target), count, 2 * plan.size[0] * plan.size[1])
    if result is not out:
        out.copy_(result)


def mix(plan: MixPlan, images: Tensor, out: Tensor) -> None:
    result = _writable(out)
    source = _as_stored(images)
    patch = None if plan.patch is None else tuple(plan.patch.tolist())
    mix_arrays(
        source, plan.partner.numpy(), plan.mask.numpy(), patch, _as_stored(result).reshape(source.shape)
    )
    if result is not out:
        out.copy_(result)
