"""Measuring an epoch's speed, and how much of it goes on waiting for data."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch

Batch = TypeVar("Batch")


class Meter:
    """On a GPU it is the device's wait that counts: the host may block for free while the device is busy."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._start = time.perf_counter()
        self._waited = 0.0
        self._pending: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    def timing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        iterator = iter(batches)
        while (batch := self._next(iterator)) is not None:
            yield batch

    def _next(self, iterator: Iterator[Batch]) -> Batch | None:
        if self._stream is None:
            asked_at = time.perf_counter()
            batch = next(iterator, None)
            self._waited += time.perf_counter() - asked_at
            return batch
        asked = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        batch = next(iterator, None)
        self._pending.append((asked, self._stream.record_event(torch.cuda.Event(enable_timing=True))))
        return batch

    def read(self) -> tuple[float, float]:
        """Seconds so far, and the share of them spent waiting for data. This waits for the device."""
        if self._stream is not None:
            self._stream.synchronize()
            self._waited += sum(asked.elapsed_time(ready) for asked, ready in self._pending) / 1000
            self._pending.clear()
        elapsed = time.perf_counter() - self._start
        return elapsed, self._waited / elapsed
