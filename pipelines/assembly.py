"""Building a loader's job and pipeline, and building them again when the user has changed a setting."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.kernels.draws import Draws
from fastaug.pipelines import arguments
from fastaug.pipelines.engines import select
from fastaug.pipelines.engines.resident import ResidentPipeline
from fastaug.pipelines.engines.small_batches import group_size, in_groups
from fastaug.pipelines.job import Batches, BatchMixer, BatchTransform, Job, Pipeline, call_on_batch, snapshot
from fastaug.pipelines.order import Epoch, balanced_subset
from fastaug.pipelines.skipping import Skipper, advising, is_damage
from fastaug.pipelines.sources.base import Source


@dataclass(frozen=True)
class Wishes:
    """The attributes of a loader that its job follows."""

    transform: BatchTransform | None
    mixer: BatchMixer | None
    size: int | None
    dtype: torch.dtype
    memory_format: torch.memory_format | None
    skip_unreadable: bool


def _own_transforms(dataset: Any) -> str:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return repr([getattr(dataset, name, None) for name in ("transform", "target_transform")])


class Assembly:
    """A source with the job and the pipeline that read it. `follow` makes those, and keeps them current."""

    job: Job
    name: str  # of the pipeline

    def __init__(
        self,
        source: Source,
        reopen: Callable[[Any], Source],
        limit: int | np.ndarray | None,
        device: torch.device,
        pipeline: str,
        workers: int | None,
        prefetch: int,
    ) -> None:
        self.source, self.device, self._reopen = source, device, reopen
        self.samples = limit if isinstance(limit, np.ndarray) else np.arange(len(source))
        if isinstance(limit, int):
            source.require_classes("limit=, which balances the classes,")
            self.samples = balanced_subset(source.labels, limit)
        self._asked, self._workers, self._prefetch = pipeline, workers, prefetch
        self._own_transforms = _own_transforms(source.given)
        self.skipper = self._skipper()
        self._pipeline: Pipeline | None = None
        self._followed: object = None
        self._image_shape: tuple[int, ...] | None = None
        self._has_read = False

    def _skipper(self) -> Skipper:
        own = arguments.default_threads() if self.source.repeatable else 0
        return Skipper(self.source, self.samples, own if self._workers is None else self._workers)

    def follow(self, wishes: Wishes) -> "Assembly":
        source = self.source
        # Such a Dataset is read without being called, which is right only while it changes no pixel.
        if source.repeatable and (own := _own_transforms(source.given)) != self._own_transforms:
            self.source, self._own_transforms, self._followed = self._reopen(source.given), own, None
            self.skipper = self._skipper()
        if (wanted := snapshot(list(vars(wishes).values()))) != self._followed:
            self._build(self._job_for(wishes))
            self._followed = wanted
        return self

    def begin_epoch(self, wishes: Wishes) -> None:
        """A Dataset that has to be called may have been told to give another size."""
        self.follow(wishes)
        called = self._has_read and not self.source.repeatable and self.name != "resident"
        if called and (job := self._job_for(wishes)).size != self.job.size:
            self._build(job)
        self._has_read = True

    def _job_for(self, wishes: Wishes) -> Job:
        source, samples = self.source, self.samples
        framing, transform = arguments.separate_framing(wishes.transform, wishes.size)
        if wishes.mixer is not None and source.label_kind == "none":
            source.require_classes("a mixer")
        if isinstance(wishes.mixer, Mixer) and source.repeatable:
            labels = source.labels[samples]
            if labels.shape[1:] != (wishes.mixer.num_classes,):  # soft labels mix as they are
                source.require_classes(f"without {wishes.mixer.num_classes} soft labels, a mixer")
                image_checks.class_range(torch.from_numpy(labels), wishes.mixer.num_classes)
        measure = self.skipper.size_near if wishes.skip_unreadable else partial(arguments.size_of, source)
        with advising():
            framed_size, sizes = arguments.probe(source, samples, framing, measure)
        source_pixels = float(np.prod(sizes, axis=1).mean())
        workers = arguments.default_workers(source, source_pixels) if self._workers is None else self._workers
        return Job(
            source, samples, framing, framed_size, source_pixels, transform, wishes.mixer,
            self.device, wishes.dtype, threads=max(workers, 1), prefetch=self._prefetch if workers else 0,
            memory_format=arguments.layout(wishes.memory_format, source), reads_whole=wishes.skip_unreadable,
            source_size=sizes[0] if len(set(sizes)) == 1 else None,
        )  # fmt: skip

    def _build(self, job: Job) -> None:
        # The old pipeline is dropped first, so that its memory counts as free.
        self._pipeline = self._pipeline.serving(job) if isinstance(self._pipeline, ResidentPipeline) else None
        followed, self._followed = self._followed, None  # so that a failure here is met again
        if self._pipeline is None:
            self.name, self._pipeline = select.build(self._asked, job)
        self.job, self._image_shape, self._followed = job, None, followed

    def image_shape(self) -> tuple[int, ...]:
        job, channels = self.job, self.source.channels
        if job.transform is None:
            return (channels, *job.size)
        if self._image_shape is None:
            blank = torch.zeros((1, channels, *job.size), dtype=job.dtype, device=self.device)
            if not isinstance(job.transform, Transform):  # it may change unseen, so this is not kept
                return tuple(call_on_batch(job.transform, blank).shape[1:])
            plans = job.transform.plans(blank, Draws(0, blank.new_zeros(1, dtype=torch.int64)))
            self._image_shape = (channels, *(plans[-1].size if plans else job.size))
        return self._image_shape

    def maker(self, batch_size: int) -> Callable[[Epoch], Batches]:
        """What makes an epoch's batches as the settings stand now."""
        assert self._pipeline is not None
        return partial(in_groups, self._pipeline, count=group_size(self.job, batch_size, self.image_shape))

    def preload(self, skip_unreadable: bool) -> None:
        if not isinstance(self._pipeline, ResidentPipeline):
            return
        try:
            with advising():
                self._pipeline.preload(self.samples)
        except Exception as error:
            if not (skip_unreadable and is_damage(error)):
                raise
            self._pipeline.preload(self.skipper.readable())
