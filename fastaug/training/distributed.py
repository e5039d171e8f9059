"""The little that training and evaluation need from the other ranks. With one process, all of it is free."""

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastaug.augment.seeding import rank_and_world_size


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main() -> bool:
    return rank_and_world_size()[0] == 0


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other ranks of a torchrun job. CPU tensors travel by gloo, so they never stall a GPU."""
    if dist.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    # The group must really be freed: a gloo thread that outlives the interpreter may abort the process.
    # This module, if it were first imported later, would keep the group as a default argument.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    yield
    gc.collect()  # a DistributedDataParallel in a reference cycle would keep it too
    dist.destroy_process_group()  # not after an error, when it could wait for a rank that never comes


def summed(values: Tensor) -> Tensor:
    """The sum of a CPU tensor over all ranks."""
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def on_any_rank(condition: bool) -> bool:
    return bool(summed(torch.tensor(int(condition))))


def barrier() -> None:
    on_any_rank(False)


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
