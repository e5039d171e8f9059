"""Tables built on the host and kept on each device, so that a warm call copies nothing."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

CPU = torch.device("cpu")


def constant(device: torch.device, build: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
    """`build(*arguments)` on `device`. The result is shared: never write to it."""
    return (_on_host if device == CPU else _on_device)(device, build, arguments)


def _place(device: torch.device, build: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Tensor:
    with torch.inference_mode(False), CPU:
        table = build(*arguments)
        if device.type == "mps" and table.dtype == torch.float64:  # which that device lacks
            table = table.float()
        return table.to(device)


_on_host = lru_cache(maxsize=128)(_place)
_on_device = cache(_place)  # never evicted: a captured graph holds their addresses
