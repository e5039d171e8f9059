"""The parts of one training, built by the trainer's own code for any pipeline and back end."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Subset

from fastaug.attacks.base import Attack
from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.common.precision import autocast
from fastaug.common.ranks import world_size
from fastaug.kernels.dispatch import check_backend, default_backend
from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch, DataShape, Prepared
from fastaug.pipelines import Loader, open_source
from fastaug.pipelines.engines.resident import check_room
from fastaug.pipelines.engines.select import pick
from fastaug.pipelines.holding_out import Pool
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.profiler.rounds import Route
from fastaug.profiler.user_inputs import copied, logit_count
from fastaug.training import batches
from fastaug.training.cuda_graphs import Graphed
from fastaug.training.learner import Learner, OwnParts
from fastaug.training.registry import METHODS
from fastaug.training.selfcheck import choose_fast_paths
from fastaug.training.settings.options import RunSpec

MEMORY = "memory"  # stands for the pipeline where the images need no reading
_MOST_CALLED = 2048  # samples of a Dataset whose labels can only be found by calling it
_MOST_RESIDENT, _MOST_RESIDENT_PIXELS = 1 << 14, 1 << 27  # either takes a second or two to decode
_MEMORY_BYTES = 1 << 24


class _NoAttack(Attack):
    def forward(self, model: nn.Module, images: Tensor, *others: Any, **options: Any) -> Tensor:
        return images


class _NoModel(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.new_zeros(len(images), 2)


class Workload:
    """`pipeline` and `backend` are what training would use. Building it reads only a few images."""

    def __init__(
        self, spec: RunSpec, source: Source, model: nn.Module | None, transform: BatchTransform | None
    ) -> None:
        self.spec, self.device, self._row = spec, spec.device, METHODS[spec.task.method]
        self._model, self._transform, self._epochs = model, transform, count()
        self.notes: list[str] = []
        if any(vars(spec.lessons).values()):
            self.notes.append("These are the steps after the curriculum. The earlier ones are cheaper.")
        self.takes_plain_batches = self._row.feed in batches.ONE_VIEW
        if transform is not None and not self.takes_plain_batches:
            raise ValueError(f"the {spec.task.method} method makes its own crops, so it takes no transform")
        self.name, self.source = source.name, self._within_reach(source)
        named = transform.backend if isinstance(transform, Transform) else None
        self.backend = check_backend(spec.runtime.backend) or named or default_backend(self.device)
        self.loader = self._feed(self.source, pipeline="stream", backend=self.backend).loader
        self.pipeline = pick(self.loader.job)[0] if spec.runtime.pipeline == "auto" else spec.runtime.pipeline
        self.batch_size = min(spec.optimizer.batch_size, self.loader.batch_size)
        logits = 0 if model is None else logit_count(model, self.loader.image_shape, self.device)
        self._classes = max(len(self.source.classes), logits, 2)

    def _within_reach(self, source: Source) -> Source:
        most = max(_MOST_CALLED, 2 * self.spec.optimizer.batch_size * world_size())
        if source.repeatable or len(source) <= most:
            return source
        self.notes.append(f"The pipelines read {most:,} of the Dataset's {len(source):,} samples.")
        return open_source(Subset(source.given, np.linspace(0, len(source) - 1, most).astype(int).tolist()))

    def _feed(self, source: Source, **changes: Any) -> batches.Feed:
        spec = self.spec.changed(**changes)
        if self._transform is None:
            return self._row.feed(spec, Pool(source))
        return batches.transformed(spec, Pool(source), self._transform)

    @cached_property
    def resident_samples(self) -> int:
        """As many as the resident pipeline is given, since it decodes all that it has."""
        most = min(_MOST_RESIDENT, int(_MOST_RESIDENT_PIXELS / self.loader.job.source_pixels))
        return min(self.loader.num_samples, max(most, 2 * self.loader.batch_size * world_size()))

    @cached_property
    def _decoded(self) -> Source:
        """A batch of the user's images, repeated to make an epoch."""
        job, per_step = self.loader.job, self.loader.batch_size * world_size()
        size = None if job.framing is None else max(job.size)
        options: dict[str, Any] = {"shuffle": True, "seed": 0, "device": "cpu", "world_size": 1}
        options["skip_unreadable"] = self.spec.data.skip_unreadable
        reader = Loader(
            self.source, self.loader.batch_size, size=size, dtype=torch.uint8, pipeline="stream", **options
        )
        with closing(reader.with_draws()) as epoch:
            images, labels, _ = next(epoch)
        steps = max(_MEMORY_BYTES // (per_step * images[0].numel()), 1)
        rows = np.arange(min(self.loader.num_samples, steps * per_step)) % len(images)
        return ArraySource(images.permute(0, 2, 3, 1).numpy()[rows], labels.numpy()[rows], self.source.name)

    def feed(self, pipeline: str, backend: str, batch_size: int) -> batches.Feed:
        changes = {"backend": backend, "batch_size": batch_size}
        if pipeline == MEMORY:
            return self._feed(self._decoded, pipeline="resident", unlabelled=None, **changes)
        if pipeline == "resident":
            if not self.source.repeatable and self.pipeline != pipeline:
                raise ValueError("it would keep one reading of a Dataset that may give new pixels each time")
            check_room(self.loader.job)
            if self.resident_samples < self.loader.num_samples:
                changes["limit"] = self.resident_samples
        return self._feed(self.source, pipeline=pipeline, **changes)

    def route(self, feed: batches.Feed) -> Route:
        """Every epoch has a new order, so that no route reads just what another has left in the cache."""
        length = len(feed.loader)
        return Route(lambda: feed.batches(next(self._epochs) * length), length)

    def held(self, batch_size: int) -> Route:
        """One batch on the device, under ever new ids, since what is drawn changes the work."""
        batch, numbers = self.feed(MEMORY, self.backend, batch_size).first_batch(), count()

        def epoch() -> Generator[Batch]:
            for number in numbers:
                yield replace(batch, draws=Draws(0, batch.draws.ids + number * len(batch.draws.ids)))

        return Route(epoch)

    def learner(self, backend: str) -> Learner:
        """With the fast paths that training would keep. At a rate of 0, it cannot diverge."""
        own, spec = OwnParts(None if self._model is None else copied(self._model)), self.spec
        data = DataShape(len(self.source), self._classes, self.loader.image_shape)
        learner = Learner(spec.changed(backend=backend, lr=0.0), data, len(self.loader), own)
        if learner.step.graphs or learner.step.compile:
            batch = self.feed(MEMORY, backend, spec.optimizer.batch_size).first_batch()
            steps = learner.total_steps if spec.runtime.compile == "auto" else None
            self.notes += choose_fast_paths(learner.step, batch, race_over=steps)
        return learner

    def views(
        self, backend: str, device: torch.device, precision: str, graphs: bool
    ) -> Callable[[Batch], Prepared] | None:
        """The method's `prepare` without its attack and its model, or None if it augments nothing."""
        _, height, width = self.loader.image_shape
        spec, model = self.spec.changed(backend=backend, scorer=None), _NoModel()
        method = self._row.build(spec, self._classes, (height, width)).to(device)
        if not any(isinstance(module, Transform | Mixer) for module in method.modules()):
            return None
        for name, module in list(method.named_children()):
            if isinstance(module, Attack):
                setattr(method, name, _NoAttack())

        def prepare(views: Prepared, labels: Tensor, ids: Tensor) -> Prepared:
            with autocast(device, precision):
                return method.prepare(model, Batch(views, labels, Draws(0, ids)))

        replayed = Graphed(prepare, device) if graphs else prepare
        return lambda batch: replayed(dict(batch.views), batch.labels, batch.draws.ids)
