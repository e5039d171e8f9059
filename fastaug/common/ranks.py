"""This process's rank, device and cores, and the little that it needs from the other ranks."""

import gc
import importlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
import torch.distributed as dist
from torch import Tensor

_host_groups: WeakValueDictionary[object, Any] = WeakValueDictionary()  # weak: they go when torch ends them


def has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if has_group() else int(os.environ.get("RANK", 0))


def rank_and_world_size() -> tuple[int, int]:
    return rank(), dist.get_world_size() if has_group() else int(os.environ.get("WORLD_SIZE", 1))


def world_size() -> int:
    """The ranks that collectives reach. `rank_and_world_size` also counts those yet to join."""
    return dist.get_world_size() if has_group() else 1


def is_main() -> bool:
    return rank() == 0


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other ranks of a torchrun job. CPU tensors travel by gloo, so they never stall a GPU."""
    if dist.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(_own_gpu())
    # The group must really be freed: a gloo thread that outlives the interpreter may abort the process.
    # This module, if it were first imported later, would keep the group as a default argument.
    importlib.import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    yield
    gc.collect()  # a DistributedDataParallel in a reference cycle would keep it too
    dist.destroy_process_group()  # not after an error, when it could wait for a rank that never comes


def _host_group() -> "dist.ProcessGroup | None":
    """A group that carries CPU tensors, which the caller's own does not if it has NCCL alone.

    Sending them through the GPU instead would make the host wait for it at every step.
    """
    if "cpu:" in dist.get_backend_config():
        return None
    if dist.group.WORLD not in _host_groups:
        _host_groups[dist.group.WORLD] = dist.new_group(backend="gloo")
    return _host_groups[dist.group.WORLD]


def summed(values: Tensor) -> Tensor:
    """The sum of a CPU tensor over all ranks."""
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values, group=_host_group())
    return values


def on_any_rank(condition: bool) -> bool:
    return bool(summed(torch.tensor(int(condition))))


def barrier() -> None:
    on_any_rank(False)


def own_share() -> dict[str, int]:
    """Loader's options for this rank. Without a process group there is nobody to take the rest."""
    return {"rank": dist.get_rank() if has_group() else 0, "world_size": world_size()}


def from_all_ranks[T](value: T) -> list[T]:
    """Each rank's value, in the order of the ranks."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value, group=_host_group())
    return values


def from_first_rank[T](function: Callable[[], T]) -> T:
    """Only the first rank calls `function`. Every rank returns its result, or raises its exception."""
    if world_size() == 1:
        return function()
    sent: list[Any] = [None]
    if not is_main():
        dist.broadcast_object_list(sent, src=0, group=_host_group())
        result, error = pickle.loads(sent[0])
        if error is not None:
            raise error
        return result
    try:
        result = function()
        sent[0] = pickle.dumps((result, None))
        return result
    except BaseException as error:
        sent[0] = pickle.dumps((None, _portable(error)))
        raise
    finally:
        dist.broadcast_object_list(sent, src=0, group=_host_group())


def _portable(error: BaseException) -> BaseException:
    """The error, or its words if it does not survive pickling."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__} on the first rank: {error}")


def resolve_device(device: torch.device | str | int | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError:
        raise ValueError(f"unknown device {device!r}; use cpu, cuda or, for example, cuda:1") from None
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {device}, but torch finds {count or 'no'} CUDA device(s)")
    if device.type == "cuda" and device.index is None:
        # Device 0 is also what a rank has as current before it has chosen one.
        return torch.device("cuda", torch.cuda.current_device() or _own_gpu())
    return device


def _own_gpu() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()


def ranks_on_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def own_cores() -> int:
    """This rank's share of the cores that the job may use, which under Slurm are not all of them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // ranks_on_node(), 1)
