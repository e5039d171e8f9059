"""The readable back end: Kornia's functional ops and plain torch, on any device.

Each primitive that a plan may hold is computed for the whole batch and kept where it was drawn. That
wastes arithmetic, but never waits on the host, so it can be captured in a graph.
"""

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.erasing import erased, inside
from fastaug.kernels.kornia.resize import resample, resample_each
from fastaug.kernels.kornia.steps import run_chains
from fastaug.kernels.plan import Border, FramePlan, MixPlan, Plan, Size


def check_device(device: torch.device) -> None:
    """Every torch device will do."""


def execute(plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    colors = constant(images.device, torch.tensor, plan.colors())[:, : images.shape[1], None, None]
    border_fill, hole_fill, mean, std = colors.float()
    levels_per_unit = 1 if images.dtype == torch.uint8 else 255
    pixels = _crop(plan, images if index is None else images[index], border_fill / levels_per_unit)
    if plan.mirror is not None:
        pixels = torch.where(plan.mirror.view(-1, 1, 1, 1), pixels.flip(3), pixels)
    if plan.flip is not None:
        pixels = torch.where(plan.flip.view(-1, 1, 1, 1), pixels.flip(2), pixels)
    if plan.steps is not None:
        chains = run_chains((pixels * levels_per_unit).round().clamp(0, 255), plan.steps, plan.kinds)
        chains = chains / levels_per_unit
        if plan.weights is None:
            pixels = chains[:, 0]
        else:
            weights = plan.weights[:, :, None, None, None]
            pixels = (weights[:, 0] * pixels + (weights[:, 1:] * chains).sum(1)).clamp(
                0, 255 / levels_per_unit
            )
    if plan.hole is not None:
        pixels = torch.where(inside(plan.hole, pixels), hole_fill / levels_per_unit, pixels)
    if out.dtype == torch.uint8:
        out.copy_((pixels * levels_per_unit + 0.5).floor())
    else:
        # A tensor, because on a GPU dividing by a number multiplies by its rounded reciprocal.
        white = constant(images.device, torch.tensor, 255 // levels_per_unit)
        pixels = (pixels / white - mean) / std
        out.copy_(pixels if plan.erase is None else erased(plan, pixels))


def frame(plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    images = images if index is None else images[index]
    if plan.filter is None:
        resized = resample(images, plan.window, plan.box, plan.size)
    else:
        resized = resample_each(images, plan, plan.filter.view(-1, 1, 1, 1))
    out.copy_((resized + 0.5).floor() if out.dtype == torch.uint8 else resized)


def mix(plan: MixPlan, images: Tensor, out: Tensor) -> None:
    own = images.float()
    partner = own[plan.partner]
    if plan.patch is not None:
        size = (own.shape[2], own.shape[3])
        whole = constant(own.device, _whole_image, size)
        scale = whole[2:] / plan.patch[2:]
        # Seen through this box, which is larger than the image, the image just fills the patch.
        box = torch.cat([-plan.patch[:2] * scale, whole[2:] * scale])
        partner = resample(partner, whole[None], box[None], size)
    mask = plan.mask
    if plan.boxes is not None:
        mask = torch.where(inside(plan.boxes, own), mask.view(-1, 1, 1, 1), 1)
    mixed = mask * own + (1 - mask) * partner
    out.copy_((mixed + 0.5).floor() if out.dtype == torch.uint8 else mixed)


def _whole_image(size: Size) -> Tensor:
    return torch.tensor((0, 0, *size), dtype=torch.float64)


def _crop(plan: Plan, images: Tensor, fill: Tensor) -> Tensor:
    if plan.offset is None:
        return images.float()
    within = []
    for axis, (length, start) in enumerate(zip(plan.size, plan.offset.T, strict=True), start=2):
        last = images.shape[axis] - 1
        at = start[:, None] + torch.arange(length, device=images.device)
        at = at[:, None, :, None] if axis == 2 else at[:, None, None, :]
        if plan.border in (Border.REFLECT, Border.SYMMETRIC):
            repeat = int(plan.border == Border.SYMMETRIC)
            at = torch.where(at < 0, -at - repeat, torch.where(at > last, 2 * last + repeat - at, at))
        within.append((at >= 0) & (at <= last))
        images = images.take_along_dim(at.clamp(0, last), axis)
    pixels = images.float()
    return torch.where(within[0] & within[1], pixels, fill) if plan.border == Border.CONSTANT else pixels
