"""The `resident` pipeline: the data stays on the device as uint8, and a batch is one fused pass over it.

A sample is decoded when a batch first needs it, so the first batch does not wait for all the others.
"""

import copy
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import torch

from fastaug.common.progress import tracked
from fastaug.kernels import dispatch
from fastaug.pipelines.decode.picture import LARGE_PIXELS
from fastaug.pipelines.engines.decoded import Decoded
from fastaug.pipelines.engines.forks import safely
from fastaug.pipelines.engines.memory import free_on_host
from fastaug.pipelines.engines.stream import StreamPipeline, framed_batches
from fastaug.pipelines.job import Batches, Job, MixedSizes
from fastaug.pipelines.order import Epoch

_PIXELS_PER_LOAD = 1 << 21
_MOST_OF_FREE = 0.8  # of the memory, for data that turns out larger than its estimate


def _frames_once(job: Job) -> bool:
    """Whether to keep the frames and not the images: they never change, and are no larger."""
    return job.framing is None or (not job.framing.random and job.size[0] * job.size[1] <= job.source_pixels)


def _kept(job: Job) -> object:
    """Equal for two jobs that keep the same pixels."""
    if job.framing is None:
        return job.source, job.size
    if not _frames_once(job):
        return job.source
    framers = job.framing.whole.members()[: job.framing.stop]
    return job.source, [(type(framer), framer.fixed_by()) for framer in framers]


def resident_bytes(job: Job) -> float:
    pixels = job.size[0] * job.size[1] if _frames_once(job) else job.source_pixels
    return len(job.samples) * pixels * job.source.channels


def free_memory(job: Job) -> float:
    """Bytes that this process can count on, where `job` would keep its data."""
    host = free_on_host()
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

    def _load(self, loads: Epoch) -> Generator[int]:
        """Read these samples in order, and say how many each step has added."""
        job = self._job
        with closing(framed_batches(job, loads)) as framed:
            for request, images in framed:
                rows = self.rows(request.indices)
                places = torch.from_numpy(rows).to(job.device, non_blocking=True)
                self._pixels.index_copy_(0, places, images.permute(0, 2, 3, 1))
                self._missing[rows] = False
                yield len(rows)

    def framed_by(self, job: Job) -> "_Block":
        """The same rows, with those still missing left to a job that frames alike."""
        block = copy.copy(self)
        block._job = job
        return block

    def load(self, indices: np.ndarray) -> None:
        if loads := _in_loads(self._job, np.unique(indices[self._missing[self.rows(indices)]])):
            _run_through(self._load(loads), self._job, loads)

    def arrivals(self, epoch: Epoch) -> Generator[None]:
        """Yield once for each batch, when its samples are there."""
        missing, loaded = self._missing[self.rows(epoch.indices)], 0
        needed = np.add.reduceat(missing, epoch.bounds[:-1], dtype=int).cumsum()
        with closing(self._load(_in_loads(self._job, epoch.indices[missing], epoch.batch_size))) as loads:
            for count in needed.tolist():
                while loaded < count:
                    loaded += next(loads)
                yield


class ResidentPipeline:
    """Images that need new frames each epoch stay on the host if they cannot share a tensor.

    That goes for mixed sizes, and for large photographs, which are kept at the scales that frames ask for.
    """

    def __init__(self, job: Job, budget: float | None = None) -> None:
        """With a `budget` of bytes, what does not fit is streamed. Without, that is an error."""
        check_room(job)
        self._budget, self._kept = budget, _kept(job)
        self.job, self._framing = job, None if _frames_once(job) else job.framing
        self._data: _Block | StreamPipeline
        if self._framing is None:
            self._data = _Block(job)
        elif job.source_size is None or (job.source_pixels >= LARGE_PIXELS and job.source.array is None):
            self._data = self._on_host()
        else:
            self._data = _Block(replace(job, framing=None, size=job.source_size))

    def _limit(self) -> float:
        """The bytes that may be kept on the host."""
        if self._budget is not None:
            return self._budget
        return max(resident_bytes(self.job), free_on_host() * _MOST_OF_FREE)

    def _on_host(self) -> StreamPipeline:
        return StreamPipeline(
            replace(self.job, source=Decoded(self.job.source, self._limit(), self._budget is None))
        )

    def serving(self, job: Job) -> "ResidentPipeline | None":
        """A pipeline for a changed job on the pixels that are here, unless it needs others."""
        if _kept(job) != self._kept:
            return None
        other = copy.copy(self)
        other.job, other._framing = job, None if _frames_once(job) else job.framing
        if isinstance(self._data, StreamPipeline):
            other._data = StreamPipeline(replace(job, source=self._data.job.source))
        elif self._framing is None:
            other._data = self._data.framed_by(job)
        return other

    @contextmanager
    def _moving_to_host_if_mixed(self) -> Iterator[None]:
        try:
            yield
        except MixedSizes:
            if self._framing is None:
                raise
            self._data = self._on_host()

    def preload(self, indices: np.ndarray) -> None:
        safely(lambda: self._preload(indices), self.job.device)

    def _preload(self, indices: np.ndarray) -> None:
        if isinstance(self._data, _Block):
            with self._moving_to_host_if_mixed():
                self._data.load(indices)
        if isinstance(self._data, StreamPipeline):
            loads = _in_loads(self.job, indices)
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
            block.load(epoch.indices)  # its labels come with its images
        rows, labels = (
            torch.from_numpy(values).to(job.device).split_with_sizes(epoch.sizes)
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
