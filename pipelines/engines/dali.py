"""The `dali` pipeline: DALI decodes what the loader's order asks for, on the GPU if there is one.

What has `backend="dali"` joins the decoder in one graph, as far as DALI has operators for it. The rest runs
after the graph, on the fused kernels.
"""

import copy
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.kernels import dispatch
from fastaug.kernels.dali.graph import Graph, Node, Scope, Shelf, to_torch
from fastaug.kernels.dali.stages import Images, apply, frame_window, window_arguments
from fastaug.kernels.dali.support import refusal
from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.plan import FramePlan, MixPlan, Plan
from fastaug.pipelines.decode.frames import filters_of, tight_windows
from fastaug.pipelines.engines import dali_files
from fastaug.pipelines.engines.dali_files import Sample
from fastaug.pipelines.engines.stream import StreamPipeline
from fastaug.pipelines.engines.workers import even_parts, run_ahead
from fastaug.pipelines.job import Batches, Job
from fastaug.pipelines.order import Epoch, Request

logger = logging.getLogger("fastaug")


@dataclass
class Feed:
    """One batch's samples, and the plans that the graph runs on them, all on the host."""

    request: Request
    samples: list[Sample]
    frame: FramePlan | None
    passes: list[tuple[Plan | FramePlan, torch.dtype]]
    mix: MixPlan | None
    retried: bool = False


def _tightened(frame: FramePlan) -> FramePlan:
    return replace(frame, window=torch.from_numpy(tight_windows(frame)))


def _frame(feed: Feed) -> FramePlan:
    assert feed.frame is not None
    return feed.frame


def _pass(at: int, feed: Feed) -> Plan | FramePlan:
    return feed.passes[at][0]


def _decoded(scope: Scope[Feed]) -> Node:
    """The files' pixels, cut to their windows if they have frames."""
    files = scope.argument(lambda feed: [sample.data for sample in feed.samples])
    window = None if scope.feed().frame is None else window_arguments(scope.part(_frame))
    if not scope.on_gpu:
        if window is None:
            return fn.decoders.image(files, adjust_orientation=False)
        return fn.decoders.image_slice(files, *window, axes=[0, 1], adjust_orientation=False)
    # Fancy upsampling of colours is what libjpeg does, and so Pillow. Asked for that and a region, nvJPEG
    # before 13.2 is not given a chroma-subsampled file at all, and the CPU decodes it. So cut afterwards.
    images = fn.decoders.image(files, device="mixed", adjust_orientation=False, jpeg_fancy_upsampling=True)
    return images if window is None else fn.slice(images, start=window[0], shape=window[1], axes=[0, 1])


def _windows(feed: Feed) -> list[np.ndarray]:
    """For a source of pixels: what the decoder would give."""
    images = [sample.data for sample in feed.samples]
    if feed.frame is not None:
        rows = zip(images, feed.frame.window.tolist(), strict=True)
        images = [
            image[top : top + height, left : left + width] for image, (top, left, height, width) in rows
        ]
    return [np.ascontiguousarray(image) for image in images]


def _frame_on_host(frame: FramePlan, windows: Any, part: slice, out: np.ndarray) -> None:
    window, box = frame.window.numpy()[part], frame.box.numpy()[part].copy()
    box[:, :2] -= window[:, :2]
    rows = zip(window[:, 2:].tolist(), box, filters_of(frame)[part], strict=True)
    for at, (size, inside, filter) in enumerate(rows, part.start):
        resize_image(np.asarray(windows[at]), (0, 0, *size), inside, out[at], filter)


def _wants_dali(stage: object) -> bool:
    return isinstance(stage, Transform | Mixer) and stage.backend == "dali"


def _on_default_backend(transform: Any) -> Transform:
    other = copy.copy(transform)
    other.backend = None
    return other


class DaliPipeline:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._mixes = _wants_dali(job.mixer) and (job.transform is None or _wants_dali(job.transform))
        self._transforms = self._mixes or _wants_dali(job.transform)
        # On a CPU our own resize is several times as fast as DALI's.
        self._frames = (
            job.framing is None or self._transforms or _wants_dali(job.framing) or job.device.type == "cuda"
        )
        if job.device.type not in ("cpu", "cuda"):
            raise ValueError(f"the dali pipeline runs on the CPU or a CUDA device, not on {job.device}")
        self._shelf = Shelf(1)

    def feed(self, request: Request, samples: list[Sample]) -> Feed:
        """Draw a batch's plans. The first batch shows which stages the graph has to leave out."""
        job = self.job
        frame = job.frame(request, np.array([sample.size for sample in samples], np.int64))
        feed = Feed(request, samples, frame and _tightened(frame), [], None)
        if frame is not None and refusal(frame):
            self._frames = self._transforms = False
        if self._transforms or _wants_dali(job.transform):
            self._add_later_stages(feed)
        return feed

    def _add_later_stages(self, feed: Feed) -> None:
        job, draws = self.job, feed.request.host_draws
        blank = torch.empty((), dtype=torch.uint8, device="cpu")
        blank = blank.expand(len(feed.samples), job.source.channels, *job.size)
        plans = job.transform.plans(blank, draws) if isinstance(job.transform, Transform) else []
        if lacking := next(filter(None, map(refusal, plans)), None):
            logger.info("DALI cannot run %s, so the transform runs after its graph", lacking)
            self.job, self._transforms = replace(job, transform=_on_default_backend(job.transform)), False
        if self._transforms:
            feed.passes = dispatch.passes(plans, job.size, torch.uint8, job.dtype)
            if self._mixes and isinstance(job.mixer, Mixer):
                size = feed.passes[-1][0].size
                feed.mix = job.mixer.plan(blank[:, :, :1, :1].expand(-1, -1, *size), draws)

    def define(self, scope: Scope[Feed]) -> Node:
        job, example = self.job, scope.feed()
        node = _decoded(scope) if job.source.encoded else scope.input(_windows, layout="HWC")
        images = Images(node, (*job.size, job.source.channels), levels=True)
        if example.frame is not None and self._frames:
            images = frame_window(scope.part(_frame), images)
        for at, (_, dtype) in enumerate(example.passes):
            images = apply(scope.part(partial(_pass, at)), images, levels=dtype == torch.uint8)
        if example.mix is not None:
            images = apply(scope.part(lambda feed: feed.mix), images, images.levels)
        return images.node

    def _feeds(self, epoch: Epoch) -> Generator[Feed]:
        job = self.job

        def groups() -> Iterator[tuple[Request, list[Callable[[], list[Sample]]]]]:
            for request in epoch:
                parts = even_parts(len(request.indices), job.threads)
                yield request, [partial(dali_files.read, job, request.indices[part]) for part in parts]

        with closing(run_ahead(groups(), job.threads, min(job.prefetch, 1))) as batches:
            for request, parts in batches:
                yield self.feed(request, [sample for part in parts for sample in part])

    def _results(self, epoch: Epoch) -> Generator[tuple[Feed, Any]]:
        """Each feed with what the graph made of it, while DALI works on the next."""
        job = self.job
        settings = (min(epoch.batch_size, max(len(job.samples), len(epoch.indices))), job.threads, job.device)
        with closing(self._feeds(epoch)) as feeds:
            queue = deque(islice(feeds, 1))
            while queue:
                with self._shelf.lend(settings, partial(Graph, self.define, queue[0], *settings)) as graph:
                    for feed in queue:
                        graph.submit(feed)
                    while True:
                        for feed in islice(feeds, job.prefetch + 1 - len(queue)):
                            graph.submit(feed)
                            queue.append(feed)
                        if not queue:
                            return
                        try:
                            result = graph.collect()
                        except RuntimeError:
                            if queue[0].retried or not job.source.encoded:
                                raise
                            break
                        yield queue.popleft(), result
                # DALI does not say which file it refused. Our decoder either names it, or reads it after all.
                samples = dali_files.read(job, queue[0].request.indices, pass_jpeg=False)
                queue[0] = replace(queue[0], samples=samples, retried=True)

    def _tensors(self, results: Iterator[tuple[Feed, Any]]) -> Generator[tuple[Feed, Tensor]]:
        job = self.job

        def groups() -> Iterator[tuple[tuple[Feed, Tensor], list[Callable[[], None]]]]:
            for feed, result in results:
                if self._frames:
                    yield (feed, to_torch(result, job.device)), []
                else:
                    pixels = np.empty((len(feed.samples), *job.size, job.source.channels), np.uint8)
                    frame = partial(_frame_on_host, _frame(feed), result.as_cpu())
                    tasks = [partial(frame, part, pixels) for part in even_parts(len(pixels), job.threads)]
                    yield (feed, torch.from_numpy(pixels).permute(0, 3, 1, 2)), [*tasks]

        first = list(islice(tasks := groups(), 1))  # which settles who makes the frames
        ahead = 0 if self._frames else min(job.prefetch, 1)
        with closing(run_ahead(chain(first, tasks), job.threads, ahead)) as done:
            yield from ((feed, images.to(job.device)) for (feed, images), _ in done)

    def batches(self, epoch: Epoch) -> Batches:
        job = self.job
        if not (job.source.encoded or self._transforms or (job.framing is not None and self._frames)):
            yield from StreamPipeline(job).batches(epoch)  # the graph would only copy the pixels
            return
        with closing(self._results(epoch)) as results, closing(self._tensors(results)) as tensors:
            for feed, images in tensors:
                if not self._transforms:
                    yield self.job.finish_read(feed.request, images)
                    continue
                images = images.to(job.dtype).contiguous(memory_format=job.memory_format)
                labels = job.labels(feed.request)
                if feed.mix is not None and isinstance(job.mixer, Mixer):
                    yield images, job.mixer.targets(labels, feed.mix, job.device)
                else:
                    yield job.mix(images, labels, feed.request.draws)
