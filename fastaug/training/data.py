"""The data of a run: its loaders, and the facts by which it is known again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastaug.common.ranks import from_first_rank
from fastaug.methods.base import DataShape
from fastaug.pipelines import Loader, summary
from fastaug.pipelines.holding_out import Pool, digest, held_out, usual_share
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.presets import evaluation_loader, has_held_out_split, open_data
from fastaug.training import batches
from fastaug.training.registry import row_of
from fastaug.training.settings.options import RunSpec

_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out


@dataclass(frozen=True)
class OwnData:
    """Objects that take the place of what the options name."""

    data: Any = None
    validation: Any = None
    transform: BatchTransform | None = None


class RunData:
    """`classes` are those of a run that resumes, whose ids they must keep."""

    def __init__(self, spec: RunSpec, own: OwnData, classes: Sequence[str] | None = None) -> None:
        data = spec.data.data if own.data is None else own.data
        self._own, train = own, open_data(data, "train", classes)
        train.set_pixel_range(spec.data.pixel_range)
        self.sources, self.classes = {"train": train}, train.classes
        if len(self.classes) < 2:
            raise ValueError(f"{train.name} has only one class; a classifier needs at least two")
        self._train, self._held_back, share = Pool(train), 0.0, spec.data.hold_out
        other = data if own.validation is None else own.validation
        if share and own.validation is not None:
            raise ValueError("give validation or hold_out, not both")
        if not share and ((is_split := has_held_out_split(other)) or own.validation is not None):
            self.sources["test"] = open_data(other, "test" if is_split else None, self.classes)
            self.sources["test"].set_pixel_range(spec.data.pixel_range)
            self._validation = Pool(self.sources["test"])
        elif share == 0:
            self._validation = self._train
        else:
            self._held_back = share or usual_share(train)
            self._train, self._validation = held_out(train, self._held_back)
        self.held_out = self._validation is not self._train
        self.make_loaders(spec)

    def make_loaders(self, spec: RunSpec) -> None:
        train, feed = self._train, row_of(spec.task.method).feed
        if self._own.transform is not None and feed not in batches.ONE_VIEW:
            raise ValueError(f"the {spec.task.method} method makes its own crops, so it takes no transform")
        transform = self._own.transform
        self.feed = feed(spec, train) if transform is None else batches.transformed(spec, train, transform)
        self.loader = self.feed.loader
        self.validation = evaluation_loader(
            self._validation.source,
            batch_size=spec.optimizer.batch_size,
            limit=self._validation.subset(
                spec.data.limit or (None if self.held_out else _STAND_IN_SAMPLES)
            ).indices,
            size=spec.data.preprocessing,
            **batches.reading(spec),
        )
        self.shape = DataShape(len(self.loader.source), len(self.classes), self.loader.image_shape)

    @property
    def loaders(self) -> list[Loader]:
        return [*self.feed.loaders.values(), self.validation]

    def describe(self) -> list[str]:
        """What was found, for the log."""
        held = f"Holding out {self._validation.size:,} of those images, {self._held_back:.0%} of each class"
        return summary(self.sources) + [held] * bool(self._held_back)

    def facts(self) -> dict[str, Any]:
        """For config.json. All ranks call it."""
        return from_first_rank(self._facts)

    def _facts(self) -> dict[str, Any]:
        read = dict.fromkeys([next(iter(self.feed.loaders.values())), self.loader])
        whole = self._held_back and digest([self._train])
        return {
            "classes": self.classes,
            "channels": self.shape.image[0],
            "sides": [*self.shape.image[1:]],
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
            "data_digest": digest(Pool(loader.source, loader.job.samples) for loader in read),
            "held_out_digest": digest([Pool(self.validation.source, self.validation.job.samples)]),
            # Evaluation holds out the same images again, which it can only while the source is unchanged.
            "held_back": {"share": self._held_back, "of": whole} if self._held_back else None,
        }


def change_in(stored: Mapping[str, Any], facts: Mapping[str, Any]) -> str | None:
    """How the training data differs from that of a stored run. Runs of format 1 have no digest."""
    for name, value in facts.items():
        if name != "held_out_digest" and stored.get(name) not in (None, value):
            return (
                "its images or labels differ"
                if name in ("data_digest", "held_back")
                else f"{name} was {stored[name]}, not {value}"
            )
    return None
