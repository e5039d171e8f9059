"""The data of a run: its loaders, and the facts by which it is known again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastaug.common.ranks import from_first_rank
from fastaug.methods.base import DataShape
from fastaug.pipelines import Loader, summary
from fastaug.pipelines.holding_out import Pool, digest, held_out, set_aside, usual_share
from fastaug.pipelines.job import BatchTransform
from fastaug.pipelines.presets import evaluation_loader, has_held_out_split, open_data
from fastaug.training import batches
from fastaug.training.registry import row_of
from fastaug.training.settings.options import RunSpec

_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
_ATTACKED_SHARE, _FEWEST_ATTACKED, _MOST_ATTACKED = 0.05, 100, 1000  # the share is of the training images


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
        if own.validation is not None and (share or spec.data.choose_on):
            raise ValueError(f"give validation or {'hold_out' if share else 'choose_on'}, not both")
        is_split = has_held_out_split(other)
        # Whether the images that measure each epoch are others than those of the final evaluation.
        self.chooses = bool(
            spec.data.choose_on or (share and is_split) or (own.validation is not None and not is_split)
        )
        if not share and (is_split or own.validation is not None):
            self.sources["test"] = open_data(other, "test" if is_split else None, self.classes)
            self.sources["test"].set_pixel_range(spec.data.pixel_range)
            self._validation = Pool(self.sources["test"])
        elif share == 0:
            self._validation = self._train
        else:
            self._held_back = share or usual_share(train)
            self._train, self._validation = held_out(train, self._held_back)
        self._not_held_back = self._train
        self._log = summary(self.sources) + [
            f"Holding out {self._validation.size:,} of those images, {self._held_back:.0%} of each class"
        ] * bool(self._held_back)
        if spec.data.choose_on:
            self._train, self._validation = set_aside(self._train, spec.data.choose_on)
            self._log.append(
                f"Setting {self._validation.size:,} training images aside, to measure each epoch on"
            )
        self.held_out = self._validation is not self._train
        self._extra = self._open_extra(spec)
        self.make_loaders(spec)

    def _open_extra(self, spec: RunSpec) -> Pool | None:
        if spec.data.extra_data is None or "extra_data" not in row_of(spec.task.method).reads:
            return None
        source = open_data(spec.data.extra_data, "train", self.classes)
        source.set_pixel_range(spec.data.pixel_range)
        self._log.append(f"{spec.data.extra_share:.0%} of each batch comes from {len(source):,} extra images")
        return Pool(source)

    def make_loaders(self, spec: RunSpec) -> None:
        self._spec, make = spec, row_of(spec.task.method).feed
        if (transform := self._own.transform) is not None:
            if make not in batches.ONE_VIEW:
                raise ValueError(
                    f"the {spec.task.method} method makes its own crops, so it takes no transform"
                )
            make = partial(batches.transformed, transform=transform)
        train, extra = self._train, self._extra
        self.feed = make(spec, train) if extra is None else batches.with_extra(make, spec, train, extra)
        self.loader = self.feed.loader
        self.validation = self._measuring(spec.data.limit or (None if self.held_out else _STAND_IN_SAMPLES))
        self.shape = DataShape(self.feed.samples, len(self.classes), self.loader.image_shape)

    def _measuring(self, most: int | None) -> Loader:
        return evaluation_loader(
            self._validation.source,
            batch_size=self._spec.optimizer.batch_size,
            limit=self._validation.subset(most).indices,
            size=self._spec.data.preprocessing,
            **batches.reading(self._spec),
        )

    def for_attack(self) -> Loader:
        """Of the validation images, few enough that attacking them adds little to an epoch."""
        most = min(max(round(_ATTACKED_SHARE * self.loader.num_samples), _FEWEST_ATTACKED), _MOST_ATTACKED)
        wanted = self._spec.data.choose_on or self.validation.num_samples <= most
        return self.validation if wanted else self._measuring(most)

    @property
    def measured(self) -> Pool:
        """The samples that `validation` reads."""
        return Pool(self.validation.source, self.validation.job.samples)

    @property
    def loaders(self) -> list[Loader]:
        return [*self.feed.loaders.values(), self.validation]

    def describe(self) -> list[str]:
        """What was found, for the log."""
        return self._log

    def facts(self) -> dict[str, Any]:
        """For config.json. All ranks call it."""
        return from_first_rank(self._facts)

    def _facts(self) -> dict[str, Any]:
        read = dict.fromkeys([next(iter(self.feed.loaders.values())), self.loader])
        read |= dict.fromkeys(self.feed.loaders.values() if self._extra else ())
        whole = self._held_back and digest([self._not_held_back])
        return {
            "classes": self.classes,
            "channels": self.shape.image[0],
            "sides": [*self.shape.image[1:]],
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
            "data_digest": digest(Pool(loader.source, loader.job.samples) for loader in read),
            "held_out_digest": digest([self.measured]),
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
