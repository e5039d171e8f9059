"""Replaying a function as a CUDA graph."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastaug.common.trees import leaves, mapped

WARM_UP_CALLS = 3  # for cuDNN's search, compilation and cached tables, none of which may run in a capture


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing a dead graph during a capture would abort it, so any is freed beforehand."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Graphed:
    """A function of CUDA tensors, alone or in tuples and dicts, captured once for each shape of its inputs.

    Every call has the function's effect exactly once: the warm-up calls are real ones. Anything else that
    changes between calls (weights, rates, counters) must be a device tensor that changes in place.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *inputs: Any) -> Any:
        tensors = leaves(inputs)
        key = tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors)
        with torch.cuda.device(self._device):
            if key not in self._recordings:
                self._calls[key] += 1
                if self._calls[key] <= WARM_UP_CALLS:
                    return self._warm_up(inputs)
                self._recordings[key] = self._capture(inputs)
            recording = self._recordings[key]
            for slot, tensor in zip(recording.inputs, tensors, strict=True):
                slot.copy_(tensor)
            recording.graph.replay()
            return mapped(Tensor.clone, recording.outputs)  # the next replay overwrites them

    def _warm_up(self, inputs: tuple) -> Any:
        """On the capture's stream, whose library workspaces are thereby allocated."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: tuple) -> _Recording:
        graph, slots = torch.cuda.CUDAGraph(), mapped(lambda tensor: tensor.clone(), inputs)
        # In the default mode, a CUDA call from a loader's thread would abort the capture.
        with (
            _no_collection(),
            torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
        ):
            outputs = self._function(*slots)
        return _Recording(graph, leaves(slots), outputs)
