"""The `resident` pipeline: the data stays on the device as uint8, and a batch is one fused pass over it.

A sample is decoded when a batch first needs it, so the first batch does not wait for all the others.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import psutil
import torch

from fastaug.common.progress import tracked
from fastaug.common.ranks import ranks_on_node
from fastaug.kernels import dispatch
from fastaug.pipelines.engines.stream import StreamPipeline, framed_batches
from fastaug.pipelines.job import Batches, Job, MixedSizes
from fastaug.pipelines.order import Epoch
from fastaug.pipelines.sources.base import Source

_PIXELS_PER_LOAD = 1 << 21


def _frames_once(job: Job) -> bool:
    """Whether to keep the frames and not the images: they never change, and are no larger."""
    return job.framing is None or (not job.framing.random and job.size[0] * job.size[1] <= job.source_pixels)


def resident_bytes(job: Job) -> float:
    pixels = job.size[0] * job.size[1] if _frames_once(job) else job.source_pixels
    return len(job.samples) * pixels * job.source.channels


def free_memory(job: Job) -> float:
    """Bytes that this process can count on, where `job` would keep its data."""
    host = psutil.virtual_memory().available / ranks_on_node()
    if job.device.type != "cuda":
        return host
    on_device = torch.cuda.mem_get_info(job.device)[0]
    return on_device if _frames_once(job) else min(host, on_device)


def check_room(job: Job) -> None:
    if (needed := resident_bytes(job)) > (free := free_memory(job)):
        raise ValueError(
            f"{job.source.name} takes {needed / 2**20:,.0f} MiB decoded, but only "
            f"{free / 2**20:,.0f} MiB are free; use the stream pipeline"
        )


def _in_loads(job: Job, indices: np.ndarray, at_least: int = 1) -> Epoch:
    count = max(at_least, job.threads, int(_PIXELS_PER_LOAD / job.source_pixels))
    return Epoch(indices, count, 0, 0, torch.device("cpu"))


def _run_through(steps: Iterable[object], job: Job, loads: Epoch) -> None:
    for _ in tracked(steps, f"Loading {job.source.name}", len(loads)):
        pass


class _Block:
    """The framed samples of a job in one tensor, with a row for each."""

    def __init__(self, job: Job) -> None:
        self._job, self._missing = job, np.ones(len(job.samples), np.bool_)
        shape = (len(job.samples), *job.size, job.source.channels)
        with torch.inference_mode(False):  # or it could not be filled outside that mode
            self._pixels = torch.empty(shape, dtype=torch.uint8, device=job.device)

    @property
    def images(self) -> torch.Tensor:
        return self._pixels.permute(0, 3, 1, 2)

    def rows(self, indices: np.ndarray) -> np.ndarray:
        samples = self._job.samples
        return indices if len(samples) == len(self._job.source) else samples.searchsorted(indices)

    def _load(self, loads: Epoch) -> Generator[int, None, None]:
        """Read these samples in order, and say how many each step has added."""
        job = self._job
        with closing(framed_batches(job, loads)) as framed:
            for request, images in framed:
                rows = self.rows(request.indices)
                places = torch.from_numpy(rows).to(job.device, non_blocking=True)
                self._pixels.index_copy_(0, places, images.permute(0, 2, 3, 1))
                self._missing[rows] = False
                yield len(rows)

    def load_all(self) -> None:
        if loads := _in_loads(self._job, self._job.samples[self._missing]):
            _run_through(self._load(loads), self._job, loads)

    def arrivals(self, epoch: Epoch) -> Generator[None, None, None]:
        """Yield once for each batch, when its samples are there."""
        missing, loaded = self._missing[self.rows(epoch.indices)], 0
        needed = np.add.reduceat(missing, np.arange(0, len(missing), epoch.batch_size), dtype=int).cumsum()
        with closing(self._load(_in_loads(self._job, epoch.indices[missing], epoch.batch_size))) as loads:
            for count in needed.tolist():
                while loaded < count:
                    loaded += next(loads)
                yield


class _Decoded(Source):
    """The samples of another source in host memory, each at its own size."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        self._source, self.channels = source, source.channels
        self._images: dict[int, np.ndarray] = {}

    def read(self, index: int) -> np.ndarray:
        if index not in self._images:
            self._images[index] = np.ascontiguousarray(self._source.pixels(index))
        return self._images[index]

    def describe(self, index: int) -> str:
        return self._source.describe(index)

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._source.labels_of(indices)


class ResidentPipeline:
    """Mixed sizes cannot share a tensor, so those that need new frames each epoch stay on the host."""

    def __init__(self, job: Job) -> None:
        check_room(job)
        self.job, self._framing = job, None if _frames_once(job) else job.framing
        self._data: _Block | StreamPipeline
        if self._framing is None:
            self._data = _Block(job)
            return
        height, width = job.source.picture(int(job.samples[0])).size
        alike = height * width == job.source_pixels  # so far as the probed samples tell
        self._data = _Block(replace(job, framing=None, size=(height, width))) if alike else self._on_host()

    def _on_host(self) -> StreamPipeline:
        return StreamPipeline(replace(self.job, source=_Decoded(self.job.source)))

    @contextmanager
    def _moving_to_host_if_mixed(self) -> Iterator[None]:
        try:
            yield
        except MixedSizes:
            if self._framing is None:
                raise
            self._data = self._on_host()

    def preload(self) -> None:
        if isinstance(self._data, _Block):
            with self._moving_to_host_if_mixed():
                self._data.load_all()
        if isinstance(self._data, StreamPipeline):
            loads = _in_loads(self.job, self.job.samples)
            _run_through(framed_batches(self._data.job, loads), self.job, loads)

    def batches(self, epoch: Epoch) -> Batches:
        done = 0
        if isinstance(self._data, _Block):
            with self._moving_to_host_if_mixed(), closing(self._gathered(self._data, epoch)) as batches:
                for batch in batches:
                    yield batch
                    done += 1
        if isinstance(self._data, StreamPipeline) and done < len(epoch):
            yield from self._data.batches(epoch.after(done))

    def _gathered(self, block: _Block, epoch: Epoch) -> Batches:
        job, data, framing = self.job, block.images, self._framing
        if not job.source.repeatable:
            block.load_all()  # its labels come with its images
        rows, labels = (
            torch.from_numpy(values).to(job.device).split(epoch.batch_size)
            for values in (block.rows(epoch.indices), job.source.labels_of(epoch.indices))
        )
        with closing(block.arrivals(epoch)) as arrivals:
            for request, index, targets, _ in zip(epoch, rows, labels, arrivals, strict=True):
                if framing is None:
                    yield job.finish(data, targets, request.draws, index)
                else:
                    plans = framing.plans(data, request.draws, len(index))
                    framed = dispatch.execute(plans, data, index=index, backend=framing.backend)
                    yield job.finish(framed, targets, request.draws)
