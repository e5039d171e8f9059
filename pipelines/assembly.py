"""Building a loader's job and pipeline, and building them again when the user has changed a setting."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.common import trees
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import CallPlan
from fastaug.pipelines import arguments
from fastaug.pipelines.engines import select
from fastaug.pipelines.engines.forks import safely
from fastaug.pipelines.engines.resident import ResidentPipeline
from fastaug.pipelines.engines.small_batches import group_size, in_groups
from fastaug.pipelines.job import Batches, BatchMixer, Job, Pipeline, Wishes, call_on_batch, snapshot
from fastaug.pipelines.order import Epoch, balanced_subset
from fastaug.pipelines.skipping import Skipper, advising, is_damage
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.torch_datasets import DatasetSource
from fastaug.pipelines.swap.batches import Pictures, runs_kernels
from fastaug.pipelines.swap.route import Route, Router

_ANY_SIZE = (1, 1)  # for a job whose batches are made whole, each at its own size


class Assembly:
    """A source with the job and the pipeline that read it. `follow` makes those, and keeps them current."""

    job: Job
    name: str  # of the pipeline

    def __init__(
        self,
        source: Source,
        router: Router | None,
        limit: int | np.ndarray | None,
        device: torch.device,
        pipeline: str,
        workers: int | None,
        prefetch: int,
        worker_options: Mapping[str, Any],
    ) -> None:
        self.source, self.device, self._router = source, device, router
        self._limit = limit
        self.samples = self._samples_of(source)
        self._asked, self._workers, self._prefetch = pipeline, workers, prefetch
        self._worker_options = worker_options
        self.skipper = self._skipper()
        self._pipeline: Pipeline | None = None
        self._followed: object = None
        self._image_shape: tuple[int, ...] | None = None
        self._has_read = False

    def _samples_of(self, source: Source) -> np.ndarray:
        if not isinstance(self._limit, int):
            return np.arange(len(source)) if self._limit is None else self._limit
        source.require_classes("limit=, which balances the classes,")
        return balanced_subset(source.labels, self._limit)

    @property
    def has_grown_or_shrunk(self) -> bool:
        return self._router is not None and len(self.source.given) != len(self.source)

    def _skipper(self) -> Skipper:
        own = arguments.default_threads() if self.source.repeatable else 0
        threads = own if self._workers is None else self._workers
        return Skipper(self.source, self.samples, 0 if isinstance(self.source, DatasetSource) else threads)

    def _wanted(self, wishes: Wishes) -> object:
        return snapshot(list(vars(wishes).values())), self._router and self._router.settings()

    def follow(self, wishes: Wishes) -> "Assembly":
        if self._wanted(wishes) != self._followed:
            self._followed = None  # so that a failure here is met again
            safely(partial(self._take_route, wishes), self.device)
            self._followed = self._wanted(wishes)  # anew, since trying a user's step may have changed it
        return self

    def _take_route(self, wishes: Wishes) -> None:
        self._wishes = wishes
        self._route = self._router.route(wishes) if self._router else Route(self.source, wishes)
        if self._route.source is not self.source:
            self.samples, self.source = self._samples_of(self._route.source), self._route.source
            self.skipper = self._skipper()
        try:
            self._build(self._job_for(self._route))
        except ValueError as error:
            if not self._took_surer_route(error):
                raise

    def _took_surer_route(self, error: ValueError) -> bool:
        """A few headers may have hidden images of other sizes. Any other fault is met again."""
        if self._router is None or not self._route.is_a_guess or is_damage(error):
            return False
        self._router.sizes_differ = True
        self._take_route(self._wishes)
        return True

    def begin_epoch(self, wishes: Wishes) -> None:
        """A Dataset that has to be called may have been told to give another size."""
        self.follow(wishes)
        if self._has_read and not self.source.repeatable and self.name != "resident":
            if self._route.make_batch is not None:
                self._image_shape = None
            elif (job := self._job_for(self._route)).size != self.job.size:
                self._build(job)
        self._has_read = True

    def _check_mixer(self, mixer: BatchMixer | None) -> None:
        source = self.source
        if mixer is not None and source.label_kind == "none":
            source.require_classes("a mixer")
        if isinstance(mixer, Mixer) and source.repeatable:
            labels = source.labels[self.samples]
            if labels.shape[1:] != (mixer.num_classes,):  # soft labels mix as they are
                source.require_classes(f"without {mixer.num_classes} soft labels, a mixer")
                image_checks.class_range(torch.from_numpy(labels), mixer.num_classes)

    def _job_for(self, route: Route) -> Job:
        source, samples, wishes, make_batch = self.source, self.samples, route.wishes, route.make_batch
        self._check_mixer(wishes.mixer)
        sizes: tuple[tuple[int, int], ...]
        framing, transform, framed_size, sizes = None, wishes.transform, _ANY_SIZE, (_ANY_SIZE,)
        if make_batch is None:
            framing, transform = arguments.separate_framing(wishes.transform, wishes.size)
            measure = self.skipper.size_near if wishes.skip_unreadable else partial(arguments.size_of, source)
            with advising():
                framed_size, sizes = arguments.probe(source, samples, framing, measure)
        if route.in_workers and make_batch is None:
            make_batch = Pictures(cast(DatasetSource, source), framing, framed_size)
        source_pixels = float(np.prod(sizes, axis=1).mean())
        if (workers := self._workers) is None:
            workers = 0 if route.in_workers else arguments.default_workers(source, source_pixels)
        if self._worker_options.get("timeout") and not workers:
            raise ValueError("timeout= needs num_workers of 1 or more, since it is a worker that is timed")
        return Job(
            source, samples, framing, framed_size, source_pixels, transform, wishes.mixer, self.device,
            wishes.dtype or torch.float32, threads=max(workers, 1), prefetch=self._prefetch if workers else 0,
            memory_format=arguments.layout(wishes.memory_format, source), reads_whole=wishes.skip_unreadable,
            source_size=sizes[0] if len(set(sizes)) == 1 else None, make_batch=make_batch,
            keeps_dtype=route.make_batch is not None and wishes.dtype is None,
            worker_options=self._worker_options,
        )  # fmt: skip

    def _build(self, job: Job) -> None:
        # The old pipeline is dropped first, so that its memory counts as free.
        kept = self._pipeline if job.make_batch is None else None
        self._pipeline, kept = kept.serving(job) if isinstance(kept, ResidentPipeline) else None, None
        followed, self._followed = self._followed, None  # so that a failure here is met again
        if self._pipeline is None:
            self.name, self._pipeline = select.build("workers" if job.make_batch else self._asked, job)
        self.job, self._image_shape, self._followed = job, None, followed
        if runs_kernels(job.make_batch) and job.prefetch:
            with suppress(ValueError, OSError):  # the batch that holds the sample will report it
                self._first_batch()  # loads the kernels here, and not in each worker of each epoch

    def _first_batch(self) -> Any:
        """Of one sample, in this process."""
        pipeline = select.build("workers", replace(self.job, prefetch=0, mixer=None))[1]
        first = (
            self.skipper.size_near(0)[0]
            if self.job.reads_whole and self.source.repeatable
            else self.samples[0]
        )
        (batch,) = pipeline.batches(Epoch(np.array([first]), 1, 0, 0, self.device))
        return batch

    @property
    def yields_no_labels(self) -> bool:
        return self.source.label_kind == "none" and self.job.make_batch is None

    def image_shape(self) -> tuple[int, ...]:
        job, channels = self.job, self.source.channels
        if job.make_batch is not None:
            self._image_shape = self._image_shape or tuple(trees.leaves(self._first_batch())[0].shape[1:])
            return self._image_shape
        if job.transform is None:
            return (channels, *job.size)
        if self._image_shape is None:
            blank = torch.zeros((1, channels, *job.size), dtype=job.dtype, device=self.device)
            if not isinstance(job.transform, Transform):  # it may change unseen, so this is not kept
                return tuple(call_on_batch(job.transform, blank).shape[1:])
            draws = Draws(0, blank.new_zeros(1, dtype=torch.int64))
            plans = job.transform.plans(blank, draws)
            self._image_shape = (channels, *(plans[-1].size if plans else job.size))
            if any(isinstance(plan, CallPlan) for plan in plans):  # which may change the channels
                self._image_shape = tuple(job.transform(blank, draws=draws).shape[1:])
        return self._image_shape

    def maker(self, batch_size: int) -> Callable[[Epoch], Batches]:
        """What makes an epoch's batches as the settings stand now."""
        assert self._pipeline is not None
        count = 1 if self.job.make_batch else group_size(self.job, batch_size, self.image_shape)
        make = partial(in_groups, self._pipeline, count=count)
        return partial(self._checking_guess, make) if self._route.is_a_guess else make

    def _checking_guess(self, make: Callable[[Epoch], Batches], epoch: Epoch) -> Batches:
        done = 0
        try:
            with closing(make(epoch)) as batches:
                for batch in batches:
                    yield batch
                    done += 1
        except ValueError as error:
            if not self._took_surer_route(error):
                raise
            yield from self.maker(epoch.batch_size)(epoch.after(done))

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
