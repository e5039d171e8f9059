"""The data of a run: its loaders, and the facts by which it is known again."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastaug.common.ranks import from_first_rank
from fastaug.methods.base import DataShape
from fastaug.pipelines import Loader
from fastaug.pipelines.decode.picture import Unreadable
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.presets import evaluation_loader, has_held_out_split, open_data
from fastaug.training import batches
from fastaug.training.options import RunSpec
from fastaug.training.registry import row_of

_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
_DIGESTED_FILES, _DIGESTED_ROWS, _DIGESTED_PIXELS = 1 << 13, 1 << 17, 1 << 28


@dataclass(frozen=True)
class OwnData:
    """Objects that take the place of what the options name."""

    data: Any = None
    validation: Any = None
    transform: BatchTransform | None = None


def _digest(loaders: Sequence[Loader]) -> str:
    """Of every label, and of every image of a small set or an even spread of a large one. Runs store it."""
    digest = hashlib.blake2b(digest_size=16)
    for loader in loaders:
        source, samples = loader.source, loader.job.samples
        digest.update(source.labels[samples].astype("<i8").data)
        if not source.repeatable:
            continue  # its pixels may be new at every read
        most = _DIGESTED_FILES if source.encoded else _DIGESTED_ROWS
        most = max(min(most, int(_DIGESTED_PIXELS // loader.job.source_pixels)), 1)
        for index in samples[:: -(-len(samples) // most)].tolist():
            with suppress(Unreadable):  # which the loader names, or skips
                stored = source.read(index)
                digest.update(stored if isinstance(stored, bytes) else np.ascontiguousarray(stored).data)
    return digest.hexdigest()


class RunData:
    """`classes` are those of a run that resumes, whose ids they must keep."""

    def __init__(self, spec: RunSpec, own: OwnData, classes: Sequence[str] | None = None) -> None:
        data = spec.data.data if own.data is None else own.data
        self._own, train = own, open_data(data, "train", classes)
        train.set_pixel_range(spec.data.pixel_range)
        self.sources, self.classes = {"train": train}, train.classes
        if len(self.classes) < 2:
            raise ValueError(f"{train.name} has only one class; a classifier needs at least two")
        held_out = data if own.validation is None else own.validation
        if (is_split := has_held_out_split(held_out)) or own.validation is not None:
            self.sources["test"] = open_data(held_out, "test" if is_split else None, self.classes)
            self.sources["test"].set_pixel_range(spec.data.pixel_range)
        self.held_out = "test" in self.sources
        self.make_loaders(spec)

    def make_loaders(self, spec: RunSpec) -> None:
        train, feed = self.sources["train"], row_of(spec.task.method).feed
        if self._own.transform is not None and feed not in batches.ONE_VIEW:
            raise ValueError(f"the {spec.task.method} method makes its own crops, so it takes no transform")
        transform = self._own.transform
        self.feed = feed(spec, train) if transform is None else batches.transformed(spec, train, transform)
        self.loader = self.feed.loader
        self.validation = evaluation_loader(
            self.sources.get("test", train),
            batch_size=spec.optimizer.batch_size,
            limit=spec.data.limit or (None if self.held_out else _STAND_IN_SAMPLES),
            size=spec.data.size,
            **batches.reading(spec),
        )
        self.shape = DataShape(len(self.loader.source), len(self.classes), self.loader.image_shape)

    @property
    def loaders(self) -> list[Loader]:
        return [*self.feed.loaders.values(), self.validation]

    def facts(self) -> dict[str, Any]:
        """For config.json. All ranks call it."""
        read = [next(iter(self.feed.loaders.values())), self.loader, self.validation]
        return {
            "classes": self.classes,
            "channels": self.shape.image[0],
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
            "data_digest": from_first_rank(lambda: _digest([*dict.fromkeys(read)])),
        }


def change_in(stored: Mapping[str, Any], facts: Mapping[str, Any]) -> str | None:
    """How the data differs from that of a stored run. Runs of format 1 have no digest."""
    for name, value in facts.items():
        if stored.get(name, value) != value:
            return (
                "its images or labels differ"
                if name == "data_digest"
                else f"{name} was {stored[name]}, not {value}"
            )
    return None
