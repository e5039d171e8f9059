"""Opening the data of a run, and reading it for evaluation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from fastaug.augment.base import Compose
from fastaug.augment.crops import CenterCrop, Resize
from fastaug.common import checks
from fastaug.pipelines import Loader, open_source, splits
from fastaug.pipelines.decode.picture import SUFFIXES
from fastaug.pipelines.sources import synthetic
from fastaug.pipelines.sources.arrays import ArraySource
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.downloads import DOWNLOADS
from fastaug.pipelines.sources.folders import FileSource, images_under
from fastaug.pipelines.sources.remote.urls import is_url, without_secrets
from fastaug.pipelines.sources.tables.columns import chosen_in

_LARGEST_PADDED_SIDE = 64  # CIFAR's recipe up to here, and ImageNet's above
_EVALUATION_ZOOM = 256 / 224


def stored_name(data: str) -> str:
    """What finds the same data from any working directory."""
    if not data or is_url(data) or (data in DOWNLOADS and not os.path.exists(data)):
        return data
    path = chosen_in(data)[0]  # a table's choices of columns may follow it
    parts = [path] if os.path.exists(path) else path.split("::")  # WebDataset's way to list shards
    return "::".join(os.path.abspath(os.path.expanduser(part)) for part in parts) + data[len(path) :]


def public_name(data: Any) -> Any:
    """What may be stored and shown: an address loses its credentials."""
    return without_secrets(data) if is_url(data) else data


def has_held_out_split(data: str | None) -> bool:
    return data is None or "test" in splits(data)


def open_data(data: str | None, split: str | None = "train", classes: Sequence[str] | None = None) -> Source:
    """One split of a path or a named data set, or of the synthetic one for None."""
    if data is not None:
        (source := open_source(data, split, classes)).require_classes("training or evaluation")
        return source
    source = ArraySource(*synthetic.synthetic(split or "train"))
    source.name, source.names = "synthetic data", list(synthetic.CLASSES)
    return source


def every_image_of(path: str) -> Source:
    """An image, a folder of images at any depth, or any other source. Its labels mean nothing."""
    is_image = os.path.isfile(path) and Path(path).suffix.lower() in SUFFIXES
    if files := [path] if is_image else images_under(path) if os.path.isdir(path) else []:
        return FileSource(Path(path), files, [0] * len(files), ["unlabelled"])
    return open_source(path)


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its images framed: resized to `resize`, and the middle cropped to a square of `size`.

    `resize` is for the shorter side or, with `squash`, for both. Without it, that side becomes `size` up to
    64 pixels, and 256/224 of it above.
    """

    size: int
    resize: int | None = None
    interpolation: str = "bilinear"
    squash: bool = False

    def __post_init__(self) -> None:
        size = checks.integer("size", self.size)
        usual = round(size * _EVALUATION_ZOOM) if size > _LARGEST_PADDED_SIDE else size
        object.__setattr__(self, "resize", checks.integer("resize", self.resize or usual, low=size))

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Preprocessing | None":
        """From a run's settings. None if it takes images as they are."""
        stated = {each.name: settings[each.name] for each in fields(cls) if settings.get(each.name)}
        return cls(**stated) if "size" in stated else None

    @property
    def is_photographic(self) -> bool:
        """Whether training takes ImageNet's resized crops, and not CIFAR's padded ones."""
        return self != Preprocessing(self.size, self.size) or self.size > _LARGEST_PADDED_SIDE

    def transform(self) -> Compose:
        """For `Loader`, or for a batch of images."""
        assert self.resize is not None
        resize = Resize([self.resize] * 2 if self.squash else self.resize, self.interpolation)
        return Compose([resize, CenterCrop(self.size)])


def evaluation_loader(source: Source, *, size: int | Preprocessing | None, **options: Any) -> Loader:
    """Every image once, at the scale that training showed it."""
    framing = size if isinstance(size, Preprocessing | None) else Preprocessing(size)
    return Loader(source, transform=framing.transform() if framing else None, seed=0, **options)
