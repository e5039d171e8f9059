"""The mixers in vectorised torch, written for speed: scalars drawn on the host, no checks, few copies."""

import random
from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.harness.images import CLASSES

Views = Sequence[Tensor]


def _partners(images: Tensor, order: Tensor) -> Tensor:
    """In the images' layout, which index_select alone would not keep."""
    if images.stride(1) != 1:
        return images.index_select(0, order)
    return images.permute(0, 2, 3, 1).index_select(0, order).permute(0, 3, 1, 2)


def _mixup(views: Views, order: Tensor, share: float) -> tuple[Views, float]:
    if views[0].dtype == torch.uint8:
        mixed = [_partners(view, order).float().lerp_(view.float(), share) for view in views]
        return [view.add_(0.5).byte() for view in mixed], share
    return [_partners(view, order).lerp_(view, share) for view in views], share


def _cutmix(views: Views, order: Tensor, share: float) -> tuple[Views, float]:
    mixed, (height, width) = [view.clone() for view in views], views[0].shape[2:]
    spans = [(random.randrange(side), int(side * (1 - share) ** 0.5) // 2) for side in (height, width)]
    rows, columns = (slice(max(centre - half, 0), centre + half) for centre, half in spans)
    for view in mixed:
        box = view[:, :, rows, columns]
        box.copy_(box[order])
    return mixed, 1 - box.shape[2] * box.shape[3] / (height * width)


def _resizemix(views: Views, order: Tensor, share: float) -> tuple[Views, float]:
    mixed, (height, width) = [view.clone() for view in views], views[0].shape[2:]
    rows, columns = (int(side * (0.1 + 0.7 * share)) for side in (height, width))
    top, left = random.randint(0, height - rows), random.randint(0, width - columns)
    for view in mixed:
        source = view.float() if view.is_cuda else view  # only a CPU resizes uint8
        shrunk = F.interpolate(source, (rows, columns), mode="bilinear", antialias=True)
        view[:, :, top : top + rows, left : left + columns] = _partners(shrunk, order)
    return mixed, 1 - rows * columns / (height * width)


@cache
def _amplitudes(height: int, width: int, device: torch.device) -> Tensor:
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    return frequency.clamp_min(1 / max(height, width)).pow(-3).to(device, torch.complex64)


def _fmix(views: Views, order: Tensor, share: float) -> tuple[Views, float]:
    channels, height, width = views[0].shape[1:]
    amplitudes = _amplitudes(height, width, order.device)
    field = torch.fft.irfft2(torch.randn_like(amplitudes).mul_(amplitudes), (height, width))
    mask = field > field.flatten().kthvalue(max(round((1 - share) * height * width), 1)).values
    if views[0].stride(1) == 1:  # `where` is slow if its mask is broadcast along the innermost axis
        mask = torch.stack([mask] * channels, dim=2).permute(2, 0, 1)
    mixed = [_partners(view, order) for view in views]
    return [torch.where(mask, own, other, out=other) for own, other in zip(views, mixed, strict=True)], share


_MIXERS = {"Mixup": [_mixup], "CutMix": [_cutmix], "ResizeMix": [_resizemix], "FMix": [_fmix]}
_MIXERS["RMix"] = [mixer for (mixer,) in _MIXERS.values()]


def plain(name: str, views: Views, labels: Tensor) -> tuple[Views, Tensor]:
    order = torch.randperm(labels.shape[0], device=labels.device)
    mixed, share = random.choice(_MIXERS[name])(views, order, random.random())
    targets = F.one_hot(labels, CLASSES).float()
    return mixed, targets.index_select(0, order).lerp_(targets, share)
