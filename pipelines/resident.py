"""The `resident` pipeline: the data stays on the device as uint8, and a batch is one fused pass over it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import torch
from torch import Tensor

from fastaug.kernels import backends
from fastaug.pipelines.order import Epoch
from fastaug.pipelines.pipeline import Batches, Job
from fastaug.pipelines.progress import progress
from fastaug.pipelines.reading import run_ahead
from fastaug.pipelines.source import Source
from fastaug.pipelines.stream import StreamPipeline, framed_batches

_PIXELS_PER_LOAD = 1 << 21


def _frames_once(job: Job) -> bool:
    """Whether to keep the frames and not the images: they never change, and are no larger."""
    return job.framing is None or (not job.framing.random and job.size[0] * job.size[1] <= job.source_pixels)


def resident_bytes(job: Job) -> float:
    pixels = job.size[0] * job.size[1] if _frames_once(job) else job.source_pixels
    return len(job.samples) * pixels * job.source.channels


def free_memory(job: Job) -> float:
    """Bytes that this process can count on, where `job` would keep its data."""
    host = psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if job.device.type != "cuda":
        return host
    on_device = torch.cuda.mem_get_info(job.device)[0]
    return on_device if _frames_once(job) else min(host, on_device)


def _in_loads(job: Job) -> Epoch:
    count = max(job.threads, int(_PIXELS_PER_LOAD / job.source_pixels))
    return Epoch(job.samples, count, 0, 0, torch.device("cpu"))


def _load_block(job: Job) -> Tensor:
    shape = (len(job.samples), job.source.channels, *job.size)
    block = torch.empty(shape, dtype=torch.uint8, device=job.device, memory_format=torch.channels_last)
    loads = _in_loads(job)
    framed = progress(framed_batches(job, loads), f"Loading {job.source.name}", len(loads))
    for (_, images), part in zip(framed, block.split(loads.batch_size), strict=True):
        part.copy_(images)
    return block


class _Decoded(Source):
    """The samples of a job in host memory, each at its own size."""

    def __init__(self, job: Job) -> None:
        super().__init__(job.source.name)
        self._source, self.channels = job.source, job.source.channels
        self.images: dict[int, np.ndarray] = {}
        loads = _in_loads(job)

        def groups() -> Iterator[tuple[None, list[Callable[[], None]]]]:
            for load in loads:
                yield None, [partial(self._keep, part) for part in np.array_split(load.indices, job.threads)]

        for _ in progress(run_ahead(groups(), job.threads, job.prefetch), f"Loading {self.name}", len(loads)):
            pass

    def _keep(self, indices: np.ndarray) -> None:
        for index in indices.tolist():
            self.images[index] = np.ascontiguousarray(self._source.pixels(index))

    def read(self, index: int) -> np.ndarray:
        return self.images[index]

    def describe(self, index: int) -> str:
        return self._source.describe(index)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._source.labels_of(indices)


class ResidentPipeline:
    """Mixed sizes cannot share a tensor, so those that need new frames each epoch stay on the host."""

    def __init__(self, job: Job) -> None:
        if (needed := resident_bytes(job)) > (free := free_memory(job)):
            raise ValueError(
                f"{job.source.name} takes {needed / 2**20:,.0f} MiB decoded, but only "
                f"{free / 2**20:,.0f} MiB are free; use the stream pipeline"
            )
        self.job = job
        self._data: Tensor | StreamPipeline
        self._framing = None if _frames_once(job) else job.framing
        if self._framing is not None:
            if job.source.array is None:
                decoded = _Decoded(job)
                job = replace(job, source=decoded)
                if len({image.shape for image in decoded.images.values()}) > 1:
                    self._data = StreamPipeline(job)
                    return
            height, width, _ = job.source.pixels(int(job.samples[0])).shape
            job = replace(job, framing=None, size=(height, width))
        self._data = _load_block(job)

    def batches(self, epoch: Epoch) -> Batches:
        job, data, framing = self.job, self._data, self._framing
        if isinstance(data, StreamPipeline):
            yield from data.batches(epoch)
            return
        all_rows = (
            epoch.indices if len(job.samples) == len(job.source) else job.samples.searchsorted(epoch.indices)
        )
        rows, labels = (
            torch.from_numpy(values).to(job.device).split(epoch.batch_size)
            for values in (all_rows, job.source.labels_of(epoch.indices))
        )
        for request, index, targets in zip(epoch, rows, labels, strict=True):
            if framing is None:
                yield job.finish(data, targets, request.draws, index)
            else:
                plans = framing.plans(data, request.draws, len(index))
                framed = backends.execute(plans, data, index=index, backend=framing.backend)
                yield job.finish(framed, targets, request.draws)
