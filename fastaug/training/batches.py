"""What each method is fed: the batches of one loader, or of several side by side, as named views."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import WeightedRandomSampler

from fastaug.augment.base import Compose, Transform
from fastaug.augment.crops import RandomCrop, RandomHorizontalFlip, RandomResizedCrop
from fastaug.common.ranks import world_size
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.methods.base import Batch
from fastaug.pipelines import Loader
from fastaug.pipelines.holding_out import Pool
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.order import index_of
from fastaug.pipelines.presets import every_image_of
from fastaug.training.settings.options import RunSpec

_UNLABELLED_PER_LABELLED = 7


def _from_step(loader: Loader, step: int, endless: bool) -> Generator[tuple[Tensor, Tensor, Draws]]:
    loader.seek(step)
    yield from loader.with_draws()
    while endless:
        yield from loader.with_draws()


class Feed:
    """`views` give the same samples in one order, and make the epoch. `labelled` goes round beside them."""

    def __init__(self, *, labelled: Loader | None = None, **views: Loader) -> None:
        self.loader, self._labelled = next(iter(views.values())), labelled
        self.loaders = ({} if labelled is None else {"labelled": labelled}) | views

    def batches(self, step: int) -> Generator[Batch]:
        """From this step of the whole training to the end of its epoch."""
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(_from_step(loader, step, endless=loader is self._labelled)))
                for loader in self.loaders.values()
            ]
            for parts in zip(*streams, strict=self._labelled is None):
                images, labels, draws = zip(*parts, strict=True)
                views = dict(zip(self.loaders, images, strict=True))
                yield Batch(views, labels[0], draws[-1], index_of(draws[-1].ids))

    @property
    def batch_size(self) -> int:
        return self.loader.batch_size

    @property
    def samples(self) -> int:
        """Every index of a batch is below this."""
        return len(self.loader.source)

    def first_batch(self) -> Batch:
        with closing(self.batches(0)) as batches:
            return next(batches)


class WithExtra(Feed):
    """The data's own images make the epoch, and each of a batch's `parts` is filled up with extra ones."""

    def __init__(self, own: Loader, extra: Loader, parts: int) -> None:
        super().__init__(images=own)
        self.loaders["extra"], self._extra, self._parts = extra, extra, parts

    @property
    def batch_size(self) -> int:
        return self.loader.batch_size + self._extra.batch_size

    @property
    def samples(self) -> int:
        return len(self.loader.source) + len(self._extra.source)

    def _joined(self, own: Tensor, extra: Tensor) -> Tensor:
        pairs = zip(own.chunk(self._parts), extra.chunk(self._parts), strict=True)
        return torch.cat([part for pair in pairs for part in pair])

    def batches(self, step: int) -> Generator[Batch]:
        with (
            closing(_from_step(self.loader, step, endless=False)) as own,
            closing(_from_step(self._extra, step, endless=True)) as extra,
        ):
            for (images, labels, draws), (more, more_labels, more_draws) in zip(own, extra, strict=False):
                ids = self._joined(draws.ids, more_draws.ids + len(self.loader.source))
                views = {"images": self._joined(images, more)}
                yield Batch(views, self._joined(labels, more_labels), Draws(draws.seed, ids), index_of(ids))


def crop_and_flip(spec: RunSpec, sides: Sequence[int], least_area: float | None = None) -> list[Transform]:
    """CIFAR's padded crop; or a resized one, for photographs or with a `least_area`."""
    crop: Transform = RandomCrop(sides, padding=min(spec.data.padding, min(sides) // 8))
    if least_area or spec.data.is_photographic:
        scale = (spec.data.least_area or least_area or 0.08, 1.0)
        crop = RandomResizedCrop(sides, scale, interpolation=spec.data.interpolation)
    return [crop, RandomHorizontalFlip()] if spec.data.flip else [crop]


def reading(spec: RunSpec) -> dict[str, Any]:
    """The arguments that all of a run's loaders share."""
    return {
        "device": spec.device,
        "dtype": torch.float32,
        "memory_format": torch.channels_last,
        "pipeline": spec.runtime.pipeline,
        "skip_unreadable": spec.data.skip_unreadable,
    }


def _evenly(labels: np.ndarray) -> WeightedRandomSampler:
    """As many draws as there are samples, each class being equally likely."""
    return WeightedRandomSampler((1 / np.bincount(labels)[labels]).tolist(), len(labels))


def _loader(
    spec: RunSpec, pool: Pool, *, batch_size: int | None = None, labelled: bool = False, **options: Any
) -> Loader:
    """Shuffled batches, all of one size so that one graph serves them."""
    data = spec.data
    pool = pool.subset(min(data.limit or pool.size, (labelled and data.labels) or pool.size))
    parts = spec.optimizer.accumulate
    if not (most := pool.size // (world_size() * parts)):
        passes = f", times --accumulate {parts}" * (parts > 1)
        raise ValueError(f"there are fewer training images than the {world_size()} ranks{passes}")
    options.setdefault("size", None if data.is_photographic else data.size)
    return Loader(
        pool.source,
        parts * min(batch_size or spec.optimizer.batch_size, most),
        limit=pool.indices,
        drop_last=True,
        seed=spec.task.seed,
        **({"sampler": _evenly(pool.labels)} if labelled and data.balance else {"shuffle": True}) | options,
        **reading(spec),
    )


def _cropping(spec: RunSpec, pool: Pool, least_area: float | None = None, view: str | None = None) -> Compose:
    """A named `view` has its own draws."""
    size = spec.data.size
    sides = (size, size) if size else _loader(spec.changed(pipeline="stream"), pool).image_shape[1:]
    seed = None if view is None else derive_seed(spec.task.seed, view)
    return Compose(crop_and_flip(spec, sides, least_area), seed=seed, backend=spec.runtime.backend)


def cropped(spec: RunSpec, pool: Pool, least_area: float | None = None) -> Feed:
    transform = _cropping(spec, pool, least_area)
    return Feed(images=_loader(spec, pool, labelled=True, transform=transform))


def uncropped(spec: RunSpec, pool: Pool) -> Feed:
    """For a policy that comes before the crop. Photographs are cropped all the same, to share a batch."""
    if spec.data.is_photographic:
        return cropped(spec, pool)
    return Feed(images=_loader(spec, pool, labelled=True))


def for_probe(spec: RunSpec, pool: Pool) -> Feed:
    return cropped(spec, pool, None if spec.data.is_photographic else 0.8)


def transformed(spec: RunSpec, pool: Pool, transform: BatchTransform) -> Feed:
    """With a user's own transform in place of the crop and flip."""
    if isinstance(transform, Transform):
        transform = Compose([transform], backend=spec.runtime.backend)
    return Feed(images=_loader(spec, pool, labelled=True, transform=transform, size=spec.data.size))


def two_crops(spec: RunSpec, pool: Pool) -> Feed:
    views = ("first", "second")
    feed = Feed(**{view: _loader(spec, pool, transform=_cropping(spec, pool, 0.2, view)) for view in views})
    if feed.loader.batch_size < 2 * spec.optimizer.accumulate:
        raise ValueError("the projector's BN needs at least two images in a batch")
    return feed


def semi_supervised(spec: RunSpec, pool: Pool) -> Feed:
    labelled, others = cropped(spec, pool).loader, pool
    if spec.data.unlabelled is not None:
        others = Pool(every_image_of(spec.data.unlabelled))
        others.source.set_pixel_range(spec.data.pixel_range)
    batch_size = _UNLABELLED_PER_LABELLED * spec.optimizer.batch_size
    weak, strong = (
        _loader(spec, others, batch_size=batch_size, transform=_cropping(spec, others, view=view))
        for view in ("weak", "strong")
    )
    if weak.image_shape != labelled.image_shape:
        raise ValueError(
            f"the unlabelled images have shape {weak.image_shape} and the labelled ones "
            f"{labelled.image_shape}; --size makes their sides equal"
        )
    return Feed(labelled=labelled, weak=weak, strong=strong)


def with_extra(make: Callable[[RunSpec, Pool], Feed], spec: RunSpec, own: Pool, extra: Pool) -> Feed:
    """`make` feeds both kinds of image alike. If one kind cannot fill its share, the batch is smaller."""
    share, parts = spec.data.extra_share, spec.optimizer.accumulate
    own_count = own.subset(spec.data.limit).subset(spec.data.labels).size
    fitting = min(own_count / max(1 - share, 1e-9), extra.size / max(share, 1e-9)) / (parts * world_size())
    total = min(spec.optimizer.batch_size, int(fitting))
    if not 0 < (count := round(share * total)) < total:
        raise ValueError(
            f"--extra-share {share:g} of a batch of {total} leaves no room for both kinds of image"
        )
    seed = derive_seed(spec.task.seed, "extra")
    first = make(spec.changed(batch_size=total - count), own).loader
    second = make(spec.changed(batch_size=count, seed=seed, limit=None, labels=None), extra).loader
    if first.image_shape != second.image_shape:
        raise ValueError(
            f"the extra images have shape {second.image_shape} and the others {first.image_shape}; "
            "--size makes their sides equal"
        )
    return WithExtra(first, second, parts)


ONE_VIEW = (cropped, uncropped, for_probe)
