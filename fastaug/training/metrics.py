"""Measuring an epoch's loss and speed, and how much of its time goes on waiting for data."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from fastaug.common.ranks import summed, world_size

_SECONDS_BETWEEN_READINGS = 0.5  # a reading makes the host wait, and so also bounds how far it runs ahead


@dataclass
class Tally:
    """Sums over the steps of an epoch so far."""

    steps: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)  # of the loss, and of the method's own figures

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.sums.values()))

    def over_ranks(self) -> "Tally":
        values = torch.tensor([self.seconds, self.waited, *self.sums.values()], dtype=torch.float64)
        seconds, waited, *sums = (summed(values) / world_size()).tolist()
        return Tally(self.steps, seconds, waited, dict(zip(self.sums, sums, strict=True)))

    def figures(self, images_per_step: int) -> dict[str, float]:
        speed = {
            "images_per_s": self.steps * images_per_step / self.seconds,
            "data_wait": self.waited / self.seconds,
        }
        return speed | {name: total / self.steps for name, total in self.sums.items()}


class Meter:
    """Adds to a tally. On a GPU it is the device's wait that counts: the host may block for free."""

    def __init__(self, tally: Tally, device: torch.device) -> None:
        self._tally = tally
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._read_at = time.perf_counter()
        self._interval = 1
        self._names: list[str] = []  # of the values that are unread
        self._unread: list[Tensor] = []
        self._waits: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    def timing[Item](self, batches: Iterable[Item]) -> Iterator[Item]:
        iterator = iter(batches)
        while (batch := self._next(iterator)) is not None:
            yield batch

    def _next[Item](self, iterator: Iterator[Item]) -> Item | None:
        if self._stream is None:
            asked_at = time.perf_counter()
            batch = next(iterator, None)
            self._tally.waited += time.perf_counter() - asked_at
            return batch
        asked = self._stream.record_event(torch.cuda.Event(enable_timing=True))
        batch = next(iterator, None)
        self._waits.append((asked, self._stream.record_event(torch.cuda.Event(enable_timing=True))))
        return batch

    def add(self, figures: Mapping[str, Tensor]) -> bool:
        """Count a step. Returns whether a reading is due."""
        self._tally.steps += 1
        self._names += figures
        self._unread.append(torch.stack(list(figures.values())))
        return len(self._unread) >= self._interval

    def read(self) -> None:
        """Wait for the device, and bring the tally up to date."""
        if self._stream is not None:
            self._stream.synchronize()
            self._tally.waited += sum(asked.elapsed_time(ready) for asked, ready in self._waits) / 1000
            self._waits.clear()
        started, self._read_at = self._read_at, time.perf_counter()
        self._tally.seconds += self._read_at - started
        if self._unread:
            # One by one, so that the sum does not depend on when it was read.
            for name, value in zip(self._names, torch.cat(self._unread).tolist(), strict=True):
                self._tally.sums[name] = self._tally.sums.get(name, 0.0) + value
            self._interval = int(_SECONDS_BETWEEN_READINGS * len(self._unread) / (self._read_at - started))
            self._names, self._unread = [], []


def log_to_tensorboard(folder: Path, line: Mapping[str, float]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for name in line.keys() - {"epoch"}:
            writer.add_scalar(name, line[name], int(line["epoch"]))
