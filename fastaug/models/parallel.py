"""Working with a model that DistributedDataParallel may have wrapped."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def without_ddp(model: nn.Module) -> nn.Module:
    """A forward pass through DistributedDataParallel is a collective, and expects its own backward."""
    uncompiled = getattr(model, "_orig_mod", model)
    return uncompiled.module if isinstance(uncompiled, DistributedDataParallel) else model


def halves_apart(model: nn.Module, inputs: Tensor, **options: Any) -> tuple[Any, Any]:
    """The model's outputs for two batches, each with its own BN statistics.

    Only the first goes through DistributedDataParallel, whose next pass would overwrite buffers that the
    first one's backward needs. Its hooks still see the gradients of both.
    """
    first, second = inputs.chunk(2)
    return model(first, **options), without_ddp(model)(second, **options)


def share_statistics(model: nn.Module) -> None:
    """Give all ranks the first one's BN statistics, so that its checkpoint holds the state of them all."""
    if buffers := [buffer for buffer in model.buffers() if buffer.is_floating_point()]:
        flat = torch.cat([buffer.flatten() for buffer in buffers])
        dist.broadcast(flat, src=0)
        parts = flat.split([buffer.numel() for buffer in buffers])
        torch._foreach_copy_(buffers, [part.view_as(b) for part, b in zip(parts, buffers, strict=True)])
