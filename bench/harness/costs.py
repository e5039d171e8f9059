"""The arithmetic and the memory of one call."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from bench.harness.ceilings import matrix_products
from bench.harness.timing import Speed
from fastaug.common.precision import PRECISIONS


class _Counting(TorchDispatchMode):
    """torch's own counter refuses `autograd.grad` with respect to an input."""

    operations = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        if formula := flop_registry.get(function.overloadpacket):
            self.operations += formula(*arguments, **(options or {}), out_val=result)
        return result


def share_of_ceiling(speed: Speed, needed: Callable[[], int], device: torch.device, precision: str) -> float:
    """At `speed`, of the convolutions and matrix products that the eager work `needed` has for an image."""
    with _Counting() as counter:
        images = needed()
    return counter.operations / images * speed.images_per_s / matrix_products(device, PRECISIONS[precision])


def peak_mebibytes(work: Callable[[], object], device: torch.device) -> float:
    """The most that tensors hold during a call, beyond what they held before it."""
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as seen:
        work()
    events = sorted(seen.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    kind = device.type.upper()
    changes = [
        each.nbytes() for each in events if each.name() == "[memory]" and each.device_type().name == kind
    ]
    return max(accumulate(changes, initial=0)) / 2**20
