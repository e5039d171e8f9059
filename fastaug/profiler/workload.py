"""The parts of one training, built by the trainer's own code for any pipeline and back end."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property
from itertools import count
from types import SimpleNamespace as Settings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Subset

from fastaug.attacks.pgd import PGD
from fastaug.augment.base import Compose, Transform
from fastaug.augment.mixers import Mixer
from fastaug.common.precision import autocast
from fastaug.common.ranks import world_size
from fastaug.kernels.dispatch import check_backend, default_backend
from fastaug.kernels.draws import Draws
from fastaug.pipelines import Loader, open_source
from fastaug.pipelines.engines.resident import check_room
from fastaug.pipelines.engines.select import pick
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.profiler.rounds import Route
from fastaug.profiler.user_inputs import copied, logit_count
from fastaug.training import batches as feeds
from fastaug.training.cuda_graphs import Graphed, Tensors
from fastaug.training.learner import Learner
from fastaug.training.registry import METHODS

MEMORY = "memory"  # stands for the pipeline where the images need no reading
_MOST_CALLED = 2048  # samples of a Dataset whose labels can only be found by calling it
_MOST_RESIDENT, _MOST_RESIDENT_PIXELS = 1 << 14, 1 << 27  # either takes a second or two to decode
_MEMORY_BYTES = 1 << 24
_ONE_VIEW = (feeds.cropped, feeds.uncropped, feeds.for_probe)


class _NoAttack(nn.Module):
    def forward(self, model: nn.Module, images: Tensor, *others: Any, **options: Any) -> Tensor:
        return images


class _NoModel(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.new_zeros(len(images), 2)


def _changed(settings: Settings, **changes: Any) -> Settings:
    return Settings(**vars(settings) | changes)


class Workload:
    """`pipeline` and `backend` are what training would use. Building it reads only a few images."""

    def __init__(
        self, settings: Settings, source: Source, model: nn.Module | None, transform: BatchTransform | None
    ) -> None:
        self.settings, self.device, self._task = settings, settings.device, METHODS[settings.method]
        self._model, self._transform, self._epochs = model, transform, count()
        self.notes: list[str] = []
        self.takes_plain_batches = self._task.feed in _ONE_VIEW
        if transform is not None and not self.takes_plain_batches:
            raise ValueError(f"the {settings.method} method makes its own crops, so it takes no transform")
        self.name, self.source = source.name, self._within_reach(source)
        named = transform.backend if isinstance(transform, Transform) else None
        self.backend = check_backend(settings.backend) or named or default_backend(self.device)
        self.loader = self._feed(self.source, pipeline="stream", backend=self.backend).loader
        self.pipeline = pick(self.loader.job)[0] if settings.pipeline == "auto" else settings.pipeline
        self.batch_size = min(settings.batch_size, self.loader.batch_size)
        logits = 0 if model is None else logit_count(model, self.loader.image_shape, self.device)
        self._classes = max(len(self.source.classes), logits, 2)

    def _within_reach(self, source: Source) -> Source:
        most = max(_MOST_CALLED, 2 * self.settings.batch_size * world_size())
        if source.repeatable or len(source) <= most:
            return source
        self.notes.append(f"The pipelines read {most:,} of the Dataset's {len(source):,} samples.")
        return open_source(Subset(source.given, np.linspace(0, len(source) - 1, most).astype(int).tolist()))

    def _feed(self, source: Source, **changes: Any) -> feeds.Feed:
        settings, transform = _changed(self.settings, **changes), self._transform
        if transform is None:
            return self._task.feed(settings, source)
        if isinstance(transform, Transform):
            transform = Compose([transform], backend=settings.backend)
        samples = min(len(source), settings.limit or len(source))
        loader = Loader(
            source,
            max(min(settings.batch_size, samples // world_size()), 1),
            transform=transform,
            shuffle=True,
            drop_last=True,
            **{name: getattr(settings, name) for name in ("size", "limit", "seed", "device", "pipeline")},
        )
        return feeds.Feed(loader)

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
        reader = Loader(
            self.source, self.loader.batch_size, size=size, dtype=torch.uint8, pipeline="stream", **options
        )
        with closing(reader.with_draws()) as batches:
            images, labels, _ = next(batches)
        steps = max(_MEMORY_BYTES // (per_step * images[0].numel()), 1)
        rows = np.arange(min(self.loader.num_samples, steps * per_step)) % len(images)
        return ArraySource(images.permute(0, 2, 3, 1).numpy()[rows], labels.numpy()[rows], self.source.name)

    def feed(self, pipeline: str, backend: str, batch_size: int) -> feeds.Feed:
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

    def route(self, feed: feeds.Feed) -> Route:
        """Every epoch has a new order, so that no route reads just what another has left in the cache."""
        length = len(feed.loader)
        return Route(lambda: feed.batches(next(self._epochs) * length), length)

    def held(self, batch_size: int) -> Route:
        """One batch on the device, under ever new ids, since what is drawn changes the work."""
        with closing(self.feed(MEMORY, self.backend, batch_size).batches(0)) as batches:
            images, labels, ids = next(batches)

        numbers = count()

        def epoch() -> Generator[feeds.Batch, None, None]:
            for number in numbers:
                yield images, labels, ids + number * len(ids)

        return Route(epoch)

    def learner(self, backend: str) -> Learner:
        """At a rate of 0, which is the same work and cannot diverge."""
        own = None if self._model is None else copied(self._model)
        settings = _changed(self.settings, backend=backend, lr=0.0)
        return Learner(settings, self._classes, self.loader.image_shape, len(self.loader), own)

    def views(
        self, backend: str, device: torch.device, precision: str, graphs: bool
    ) -> Callable[..., Tensors] | None:
        """The method's `prepare` without its attack and its model, or None if it augments nothing."""
        _, height, width = self.loader.image_shape
        settings, model = _changed(self.settings, backend=backend, scorer=None), _NoModel()
        method = self._task.build(settings, self._classes, (height, width)).to(device)
        if not any(isinstance(module, Transform | Mixer) for module in method.modules()):
            return None
        for name, module in list(method.named_children()):
            if isinstance(module, PGD):
                setattr(method, name, _NoAttack())

        def prepare(images: Tensor, labels: Tensor, ids: Tensor) -> Tensors:
            with autocast(device, precision):
                return method.prepare(model, images, labels, Draws(0, ids))

        return Graphed(prepare, device) if graphs else prepare
