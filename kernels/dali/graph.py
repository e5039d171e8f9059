"""Defining, feeding and keeping DALI graphs.

A graph is defined from one example of its feed. Each input is declared with the function that reads it
from a feed, so what an operator needs stands beside the operator.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch.torch_utils import to_torch_tensor
from torch import Tensor

Node = Any  # DALI's DataNode: a batch that the graph will compute
# The operators that an `if` becomes under `enable_conditionals`, which would rewrite our source to call them.
_branching = fn._conditional  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Scope[Feed]:
    """Where operators are being added: to the whole batch, or to the samples that take a branch."""

    feed: Callable[[], Feed]  # the example while the graph is defined, and then each batch's
    on_gpu: bool
    predicate: Node = None

    def part[Part](self, read: Callable[[Feed], Part]) -> Scope[Part]:
        return Scope(lambda: read(self.feed()), self.on_gpu, self.predicate)

    def argument(self, read: Callable[[Feed], Any], layout: str | None = None) -> Node:
        """An input on the CPU, as keyword arguments must be: an (N, ...) array, or a list of N arrays."""

        def source() -> np.ndarray | list[np.ndarray]:
            batch = read(self.feed())
            return batch if isinstance(batch, list) else np.ascontiguousarray(batch)

        return self._narrowed(fn.external_source(source, layout=layout))

    def input(self, read: Callable[[Feed], Any], layout: str | None = None) -> Node:
        """An argument, copied to where the pixels are."""
        return self.placed(self.argument(read, layout))

    def placed(self, node: Node) -> Node:
        return node.gpu() if self.on_gpu else node

    @property
    def device(self) -> str:
        return "gpu" if self.on_gpu else "cpu"

    def constant(self, values: Any) -> Node:
        return self._narrowed(types.Constant(np.asarray(values, np.float32), device=self.device))

    def where(
        self, read: Callable[[Feed], Any], build: Callable[[Scope[Feed], Node], Node], pixels: Node
    ) -> Node:
        """`build` on the samples for which `read` is true. The others pass at no cost. It does not nest."""
        predicate = self.argument(read)
        chosen, others = _branching.split(pixels, predicate=predicate)
        result = build(replace(self, predicate=predicate), chosen)
        return _branching.merge(result, others, predicate=predicate)

    def _narrowed(self, node: Node) -> Node:
        return node if self.predicate is None else _branching.split(node, predicate=self.predicate)[0]


class Graph[Feed]:
    """A DALI pipeline with one output. Batches come out in the order that they were submitted."""

    def __init__(
        self,
        define: Callable[[Scope[Feed]], Node],
        example: Feed,
        batch_size: int,
        threads: int,
        device: torch.device,
    ) -> None:
        # A list, and not an attribute: with a cycle through the callbacks, DALI's threads would outlive this.
        self._feed = feed = [example]
        on_gpu = device.type == "cuda"
        self.pipeline = Pipeline(
            batch_size, threads, device.index if on_gpu else None, prefetch_queue_depth=1
        )
        with self.pipeline:
            self.pipeline.set_outputs(define(Scope(lambda: feed[0], on_gpu)))
        feed.clear()
        self._device, self.pending = device, 0
        self.broken = False  # DALI refuses all work after an error
        _alive.add(self)

    def submit(self, feed: Feed) -> None:
        """Copy a batch's inputs and start on it."""
        self._feed[:] = [feed]
        self.broken = True
        self.pipeline.schedule_run()
        self._feed.clear()
        self.pending, self.broken = self.pending + 1, False

    def collect(self) -> Any:
        """The oldest batch. On a GPU it is ready for torch's current stream."""
        self.broken = True
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        (batch,) = self.pipeline.outputs(stream)
        self.pending, self.broken = self.pending - 1, False
        return batch


def to_torch(batch: Any, device: torch.device) -> Tensor:
    """(H, W, C) images as a channels-last (N, C, H, W) tensor that DALI will not write to again."""
    # When torch frees GPU memory that it shares with DALI, a thread of DALI's synchronises the whole
    # device, which would abort the capture of a CUDA graph.
    return to_torch_tensor(batch.as_tensor(), copy=device.type == "cuda").permute(0, 3, 1, 2)


class Shelf:
    """Keeps the `size` graphs that were used last, since building one takes longer than a batch."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: dict[Hashable, Graph] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Shelf, (self._size,)

    @contextmanager
    def lend(self, key: Hashable, build: Callable[[], Graph]) -> Iterator[Graph]:
        """A graph that nobody else is using. Batches that are left in it are dropped."""
        process = os.getpid()
        key = (process, key)
        graph = self._idle.pop(key, None) or build()
        try:
            yield graph
        finally:
            graph.broken |= sys.is_finalizing() or os.getpid() != process  # its threads are gone
            with suppress(RuntimeError):  # an error in a batch that nobody asked for
                while graph.pending and not graph.broken:
                    graph.collect()
            if not graph.broken:
                self._idle[key] = graph
            for stale in list(self._idle)[: -self._size]:
                self._idle.pop(stale, None)


# A forked child has its parent's graphs but not their threads, for which freeing one would wait for ever.
_alive: weakref.WeakSet[Graph] = weakref.WeakSet()
_inherited: list[Graph] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_alive))
