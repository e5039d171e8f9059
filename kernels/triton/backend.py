"""The CUDA back end: hands tensors to the Triton kernels. A warm call never waits on the host."""

import torch
from torch import Tensor

import triton
from fastaug.kernels.device_tables import constant
from fastaug.kernels.dispatch import is_channels_last
from fastaug.kernels.erasing import erase_values
from fastaug.kernels.plan import Color, Erase, FramePlan, MixPlan, Plan, Step
from fastaug.kernels.triton import fused_pass, resize
from fastaug.kernels.triton.jit import launch
from fastaug.kernels.triton.steps import LEVELS
from fastaug.kernels.triton.tiles import TILE


def check_device(device: torch.device) -> None:
    interpreted = not isinstance(fused_pass.finish, triton.JITFunction)
    if device.type != "cuda" and not (interpreted and device.type == "cpu"):
        raise ValueError(
            f"the triton backend runs on a CUDA device, but the images are on {device}; "
            "move them there, or leave backend= out"
        )


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()  # a fixed op's plan is one row, expanded


def _floats(colors: tuple[Color, ...]) -> Tensor:
    return torch.tensor(colors, dtype=torch.float32)


def _in_tiles(kernel: object, out: Tensor, *arguments: Tensor | int | None) -> None:
    count, channels, height, width = out.shape
    tiles = -(-channels * height * width // TILE.value)
    launch(kernel, count * tiles, out, *arguments, CHANNELS=channels, INTERLEAVED=is_channels_last(out))


def _erasing(plan: Plan) -> tuple[Tensor | int | None, ...]:
    if plan.erase is None:
        return None, 0, 0, None, None
    keys = None if plan.erase_mode == Erase.CONSTANT else _dense(plan.erase_keys)
    values = erase_values(plan, plan.erase.device)
    return _dense(plan.erase), plan.erase.shape[1], int(plan.erase_mode), keys, values


def execute(plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    colors = constant(images.device, _floats, plan.colors())
    source = (images, _dense(index), *images.stride(), *images.shape[2:])
    window = (
        _dense(plan.offset),
        _dense(plan.mirror),
        _dense(plan.flip),
        int(plan.border),
        colors,
        *plan.size,
    )
    scratch, chains = None, 0
    if plan.steps is not None:
        count, chains, depth, _ = plan.steps.shape
        scratch = out.new_empty(
            (count * chains, 2 * plan.size[0] * plan.size[1] + LEVELS.value), dtype=torch.int32
        )
        arguments = (*source, *window, _dense(plan.steps), chains, depth)
        # Left to itself, the assembler spills registers on sm_80 to fit a third block on a multiprocessor.
        options = {"CHANNELS": images.shape[1], "maxnreg": 128}
        # Only converted transforms have these two, whose registers the others should not pay for.
        options |= {"BYTE_HUE": Step.BYTE_HUE in plan.kinds, "FADING": Step.FADING in plan.kinds}
        launch(fused_pass.run_chains, count * chains, scratch, *arguments, **options)
    blend = (scratch, chains, _dense(plan.weights))
    _in_tiles(fused_pass.finish, out, *source, *window, *blend, _dense(plan.hole), *_erasing(plan))


def frame(plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    source = (images, _dense(index), *images.stride())
    frames = (_dense(plan.window), _dense(plan.box), _dense(plan.filter), int(plan.clip))
    _in_tiles(resize.run_frame, out, *source, *frames, *plan.size)


def mix(plan: MixPlan, images: Tensor, out: Tensor) -> None:
    source = (images, _dense(plan.partner), *images.stride())
    masks = (_dense(plan.mask), _dense(plan.patch), _dense(plan.boxes))
    _in_tiles(resize.run_mix, out, *source, *masks, *images.shape[2:])
