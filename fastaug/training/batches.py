"""What each method is fed: the batches of one loader, or of several side by side."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace as Settings
from typing import Any

import torch
from torch import Tensor

from fastaug.augment.base import Compose, Transform
from fastaug.augment.crops import RandomCrop, RandomHorizontalFlip, RandomResizedCrop
from fastaug.common.ranks import world_size
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines import Loader, open_source
from fastaug.pipelines.presets import is_photographic
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.folders import FileSource, images_under

Batch = tuple[Tensor, Tensor, Tensor]  # images, labels, and the ids under which the method draws
_PADDING = 4
_UNLABELLED_PER_LABELLED = 7


def _from_step(loader: Loader, step: int) -> Generator[tuple[Tensor, Tensor, Draws], None, None]:
    """The rest of the epoch that this step of the whole training falls in."""
    epoch, done = divmod(step, len(loader))
    place = {"epoch": epoch, "position": done * loader.batch_size * world_size()}
    loader.load_state_dict(loader.state_dict() | place)
    return loader.with_draws()


def _endless(loader: Loader, step: int) -> Generator[tuple[Tensor, Tensor, Draws], None, None]:
    yield from _from_step(loader, step)
    while True:
        yield from loader.with_draws()


class Feed:
    """`views` give the same samples in one order, and make the epoch. `labelled` goes round beside them."""

    def __init__(self, *views: Loader, labelled: Loader | None = None) -> None:
        self.loader, self._views, self._labelled = views[0], views, labelled
        self.loaders = (*views, labelled) if labelled else views

    def batches(self, step: int) -> Generator[Batch, None, None]:
        """From this step of the whole training to the end of its epoch. The labelled images come first."""
        with ExitStack() as stack:
            streams: list[Iterator[tuple[Tensor, Tensor, Draws]]] = [
                stack.enter_context(closing(_from_step(view, step))) for view in self._views
            ]
            labelled = self._labelled and stack.enter_context(closing(_endless(self._labelled, step)))
            for views in zip(*streams, strict=True):
                parts = [next(labelled), *views] if labelled else views
                images = torch.cat([part[0] for part in parts]) if len(parts) > 1 else parts[0][0]
                yield images, parts[0][1], views[0][2].ids


def crop_and_flip(
    settings: Settings, sides: Sequence[int], least_area: float | None = None
) -> list[Transform]:
    """CIFAR's padded crop; or a resized one, for photographs or with a `least_area`."""
    crop: Transform = RandomCrop(sides, padding=min(_PADDING, min(sides) // 8))
    if least_area or is_photographic(settings.size):
        crop = RandomResizedCrop(sides, scale=(least_area or 0.08, 1.0))
    return [crop, RandomHorizontalFlip()] if settings.flip else [crop]


def _loader(
    settings: Settings,
    source: Source,
    *,
    batch_size: int | None = None,
    limit: int | None = None,
    least_area: float | None = None,
    cropped: bool = True,
    view: str | None = None,
) -> Loader:
    """Shuffled batches, all of one size so that one graph serves them. A named `view` has its own crops."""
    samples = min(len(source), settings.limit or len(source), limit or len(source))
    if samples < world_size():
        raise ValueError(f"there are fewer training images than the {world_size()} ranks")
    sides = source.pixels(0).shape[:2] if settings.size is None else (settings.size, settings.size)
    options: dict[str, Any] = {"size": None if is_photographic(settings.size) else settings.size}
    if cropped:
        seed = view and derive_seed(settings.seed, view)
        steps = crop_and_flip(settings, sides, least_area)
        options["transform"] = Compose(steps, seed=seed or None, backend=settings.backend)
    return Loader(
        source,
        min(batch_size or settings.batch_size, samples // world_size()),
        limit=samples if samples < len(source) else None,
        shuffle=True,
        drop_last=True,
        seed=settings.seed,
        device=settings.device,
        pipeline=settings.pipeline,
        **options,
    )


def cropped(settings: Settings, source: Source) -> Feed:
    return Feed(_loader(settings, source, limit=settings.labels))


def uncropped(settings: Settings, source: Source) -> Feed:
    """For a policy that comes before the crop. Photographs are cropped all the same, to share a batch."""
    return Feed(_loader(settings, source, limit=settings.labels, cropped=is_photographic(settings.size)))


def for_probe(settings: Settings, source: Source) -> Feed:
    least_area = None if is_photographic(settings.size) else 0.8
    return Feed(_loader(settings, source, limit=settings.labels, least_area=least_area))


def two_crops(settings: Settings, source: Source) -> Feed:
    feed = Feed(*(_loader(settings, source, least_area=0.2, view=view) for view in ("first", "second")))
    if feed.loader.batch_size < 2:
        raise ValueError("the projector's BN needs at least two images in a batch")
    return feed


def _unlabelled(path: str) -> Source:
    """Any source, or a folder of images at any depth."""
    if os.path.isdir(path) and (files := list(images_under(path))):
        return FileSource(Path(path), files, [0] * len(files), ["unlabelled"])
    return open_source(path)


def semi_supervised(settings: Settings, source: Source) -> Feed:
    labelled = _loader(settings, source, limit=settings.labels)
    others = source if settings.unlabelled is None else _unlabelled(settings.unlabelled)
    batch_size = _UNLABELLED_PER_LABELLED * settings.batch_size
    weak, strong = (
        _loader(settings, others, batch_size=batch_size, view=view) for view in ("weak", "strong")
    )
    if weak.image_shape != labelled.image_shape:
        raise ValueError(
            f"the unlabelled images have shape {weak.image_shape} and the labelled ones "
            f"{labelled.image_shape}; --size makes their sides equal"
        )
    return Feed(weak, strong, labelled=labelled)
