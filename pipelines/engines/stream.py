"""The `stream` pipeline: threads decode a few batches ahead into a fixed ring of buffers."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from fastaug.pipelines.engines.workers import even_parts, fill, run_ahead
from fastaug.pipelines.job import Batches, Job
from fastaug.pipelines.order import Epoch, Request

_PIXELS_PER_TASK = 1 << 22  # some 20 photographs: worth a plan, yet quickly done when an iterator is dropped


def side_stream_for(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class Buffer:
    """Host memory for one framed batch. Threads see only `pixels`, so none of them makes a CUDA call."""

    def __init__(self, job: Job, count: int, side_stream: torch.cuda.Stream | None) -> None:
        shape = (count, *job.size, job.source.channels)
        self._host = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=side_stream is not None)
        self.pixels = self._host.numpy()
        self._device, self._side_stream = job.device, side_stream
        self._gives_away = job.only_frames and job.device.type == "cpu"
        self._copied: torch.cuda.Event | None = None

    def wait_until_free(self) -> None:
        """Call this before `pixels` is written again."""
        if self._copied is not None:
            self._copied.synchronize()

    def send(self, count: int) -> Tensor:
        """The first `count` images as (N, C, H, W) on the device.

        On a CPU that is a view of `pixels`, unless the job `only_frames`: then it is the caller's to keep.
        """
        images = self._host[:count].permute(0, 3, 1, 2)
        if self._gives_away:
            self._host = torch.empty_like(self._host)
            self.pixels = self._host.numpy()
        if self._side_stream is None:
            return images.to(self._device)
        with torch.cuda.stream(self._side_stream):
            images = images.to(self._device, non_blocking=True)
        self._copied = self._side_stream.record_event()
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(self._copied)
        images.record_stream(consumer)
        return images


def framed_batches(job: Job, epoch: Epoch) -> Generator[tuple[Request, Tensor]]:
    """Framed uint8 (N, C, H, W) batches on the device. Each is valid until the next is asked for."""
    side_stream = side_stream_for(job.device)
    largest = min(epoch.batch_size, len(epoch.indices))
    ring = [Buffer(job, largest, side_stream) for _ in range(min(job.prefetch + 1, len(epoch)))]
    per_task = max(1, int(_PIXELS_PER_TASK / job.most_pixels))

    def groups() -> Iterator[tuple[tuple[Request, Buffer], list[Callable[[], None]]]]:
        for request, buffer in zip(epoch, cycle(ring)):
            parts = even_parts(len(request.indices), job.threads, per_task)
            buffer.wait_until_free()
            yield (request, buffer), [partial(fill, job, request, part, buffer.pixels) for part in parts]

    with closing(run_ahead(groups(), job.threads, job.prefetch)) as filled:
        for (request, buffer), _ in filled:
            yield request, buffer.send(len(request.indices))


class StreamPipeline:
    def __init__(self, job: Job) -> None:
        self.job = job

    def batches(self, epoch: Epoch) -> Batches:
        with closing(framed_batches(self.job, epoch)) as framed:
            for request, images in framed:
                yield self.job.finish_read(request, images)
