"""Working with a model that DistributedDataParallel may have wrapped."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def without_ddp(model: nn.Module) -> nn.Module:
    """A forward pass through DistributedDataParallel is a collective, and expects its own backward."""
    uncompiled = getattr(model, "_orig_mod", model)
    return uncompiled.module if isinstance(uncompiled, DistributedDataParallel) else model


def share_from_first_rank(tensors: list[Tensor]) -> None:
    """Overwrite these floating-point tensors with the first rank's, in one message."""
    if tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.broadcast(flat, src=0)
        parts = flat.split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(tensors, [part.view_as(each) for part, each in zip(parts, tensors, strict=True)])
