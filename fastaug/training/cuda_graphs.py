"""Replaying a function as a CUDA graph."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]
WARM_UP_CALLS = 3  # for cuDNN's search, compilation and cached tables, none of which may run in a capture


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors


class Graphed:
    """A function from CUDA tensors to CUDA tensors, captured once for each shape of its inputs.

    Every call has the function's effect exactly once: the warm-up calls are real ones. Anything else that
    changes between calls (weights, rates, counters) must be a device tensor that changes in place.
    """

    def __init__(self, function: Callable[..., Tensors], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *inputs: Tensor) -> Tensors:
        key = tuple((tensor.shape, tensor.stride(), tensor.dtype) for tensor in inputs)
        with torch.cuda.device(self._device):
            if key not in self._recordings:
                self._calls[key] += 1
                if self._calls[key] <= WARM_UP_CALLS:
                    return self._warm_up(inputs)
                self._recordings[key] = self._capture(inputs)
            recording = self._recordings[key]
            for slot, tensor in zip(recording.inputs, inputs, strict=True):
                slot.copy_(tensor)
            recording.graph.replay()
            return tuple(tensor.clone() for tensor in recording.outputs)  # the next replay overwrites them

    def _warm_up(self, inputs: Tensors) -> Tensors:
        """On the capture's stream, whose library workspaces are thereby allocated."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, inputs: Tensors) -> _Recording:
        graph, slots = torch.cuda.CUDAGraph(), tuple(tensor.clone() for tensor in inputs)
        # In the default mode, a CUDA call from a loader's thread would abort the capture.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*slots)
        return _Recording(graph, slots, outputs)
