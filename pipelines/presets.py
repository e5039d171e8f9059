"""Opening the data of a run, and reading it for evaluation."""

import os
from collections.abc import Sequence
from typing import Any

from fastaug.augment.base import Compose
from fastaug.augment.crops import CenterCrop, Resize
from fastaug.pipelines import Loader, open_source, splits
from fastaug.pipelines.sources import synthetic
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.downloads import DOWNLOADS

_LARGEST_PADDED_SIDE = 64  # CIFAR's recipe up to here, and ImageNet's above
_EVALUATION_ZOOM = 256 / 224


def stored_name(data: str) -> str:
    """What finds the same data from any working directory."""
    if not data or (data in DOWNLOADS and not os.path.exists(data)):
        return data
    parts = [data] if os.path.exists(data) else data.split("::")  # WebDataset's way to list shards
    return "::".join(os.path.abspath(os.path.expanduser(part)) for part in parts)


def has_held_out_split(data: str | None) -> bool:
    return data is None or "test" in splits(data)


def open_data(data: str | None, split: str | None = "train", classes: Sequence[str] | None = None) -> Source:
    """One split of a path or a named data set, or of the synthetic one for None."""
    if data is not None:
        return open_source(data, split, classes)
    source = ArraySource(*synthetic.synthetic(split or "train"))
    source.name, source.names = "synthetic data", list(synthetic.CLASSES)
    return source


def is_photographic(size: int | None) -> bool:
    return size is not None and size > _LARGEST_PADDED_SIDE


def evaluation_loader(source: Source, *, size: int | None, **options: Any) -> Loader:
    """Every image once, at the scale that training showed it."""
    if size is not None and is_photographic(size):
        transform = Compose([Resize(round(size * _EVALUATION_ZOOM)), CenterCrop(size)])
        return Loader(source, transform=transform, seed=0, **options)
    return Loader(source, size=size, seed=0, **options)
