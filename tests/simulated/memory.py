"""Device memory is host memory with a mark. The mark is on the storage, so that views share it."""

import dataclasses
import threading
from contextlib import contextmanager

import torch
from torch import Tensor

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
undisguised = torch._C.DisableTorchFunction  # inside it, every tensor is the CPU tensor that it really is


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    elif dataclasses.is_dataclass(type(value)):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return (
        [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []
    )


def with_tensors(change, value):
    """`value` with `change(tensor)` in the place of each tensor."""
    if isinstance(value, Tensor):
        return change(value)
    if not tensors_in(value):
        return value
    if isinstance(value, dict):
        return {key: with_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_tensors(change, item) for item in value)
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return dataclasses.replace(value, **with_tensors(change, fields))


def on_device(tensor):
    with undisguised():
        return torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), "on_simulated_device")


def placed(value):
    """Mark the tensors in `value` as the device's."""
    with undisguised():
        for tensor in tensors_in(value):
            if tensor.is_cpu and torch._C._has_storage(tensor):
                tensor.untyped_storage().on_simulated_device = True
    return value


class _Running(threading.local):
    name = None


running = _Running()


@contextmanager
def device_work(name):
    """Whatever runs inside is the device's work, though its temporaries have no mark."""
    before, running.name = running.name, name
    try:
        yield
    finally:
        running.name = before
