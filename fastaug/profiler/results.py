"""What `benchmark` returns, and its JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from fastaug.profiler.timing import Speed

FORMAT_VERSION = 1
OWN = "own"  # stands for the pipeline where the batches come from the user's loader
# "transform" is the part of the augmentation that the loader does.
Stage = Literal["loader", "augmentation", "transform", "step", "whole"]


@dataclass(frozen=True)
class Row:
    stage: Stage
    pipeline: str | None = None
    backend: str | None = None
    speed: Speed | None = None  # its `first_call_s` is the start-up time
    reason: str | None = None  # why there is no speed


@dataclass(frozen=True)
class Bottleneck:
    stage: str  # "loader", "augmentation" or "step"
    level_with: list[str]  # the stages that are within the noise of it
    seconds_per_image: dict[str, float]  # of each stage, with no work counted twice


@dataclass(frozen=True)
class Recommendation:
    pipeline: str
    backend: str
    gain: float | None  # over what training picks by itself; None if it is that

    @property
    def flags(self) -> list[str]:
        """For `fastaug train`."""
        return ["--pipeline", self.pipeline, "--backend", self.backend]

    @property
    def loader_arguments(self) -> dict[str, str]:
        return {"pipeline": self.pipeline}

    @property
    def transform_arguments(self) -> dict[str, str]:
        """For `Compose`, a mixer or a method."""
        return {"backend": self.backend}


@dataclass(frozen=True)
class Subject:
    """What was timed, and how training would run it."""

    data: str
    samples: int
    image_shape: tuple[int, ...]
    batch_size: int  # on each rank
    model: str
    method: str
    device: str
    ranks: int
    pipeline: str
    backend: str
    precision: str
    graphs: bool
    compile: bool


@dataclass(frozen=True)
class Result:
    folder: Path | None  # None on all ranks but the first
    bottleneck: Bottleneck
    recommendation: Recommendation
    subject: Subject = field(repr=False)
    rows: list[Row] = field(repr=False)
    notes: list[str] = field(repr=False)  # what was sampled or left out
    date: str = field(repr=False)
    hardware: str = field(repr=False)
    versions: dict[str, str] = field(repr=False)
    options: dict[str, Any] = field(repr=False)  # those that were given

    def to_json(self) -> str:
        advice = self.recommendation
        forms = {name: getattr(advice, name) for name in ("flags", "loader_arguments", "transform_arguments")}
        stored = {"format_version": FORMAT_VERSION, **asdict(self), "rows": list(map(_stored, self.rows))}
        stored["recommendation"] |= forms
        del stored["folder"]
        return json.dumps(stored, indent=1, default=str) + "\n"


def _stored(row: Row) -> dict[str, Any]:
    stored = asdict(row)
    speed = stored.pop("speed") or {}
    return stored | {"start_up_s" if name == "first_call_s" else name: each for name, each in speed.items()}


def timed_rows(rows: Iterable[Row], stage: Stage) -> list[tuple[Row, Speed]]:
    return [(row, row.speed) for row in rows if row.stage == stage and row.speed]


def speed_of(
    rows: Iterable[Row], stage: Stage, pipeline: str | None = None, backend: str | None = None
) -> Speed | None:
    """Of the first timed row that has whichever of these are given."""
    for row, speed in timed_rows(rows, stage):
        if pipeline in (None, row.pipeline) and backend in (None, row.backend):
            return speed
    return None
