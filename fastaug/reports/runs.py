"""What a report knows of each run. It comes from its JSON files; weights are never opened."""

import json
import math
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastaug.common import checks
from fastaug.evaluation.results import Evaluation, read_evaluations
from fastaug.reports import labels
from fastaug.reports.text import grouped, without_folders
from fastaug.runs.folder import Run
from fastaug.training.registry import unread
from fastaug.training.settings.options import Runtime, names

CURVES = ("accuracy", "loss", "images_per_s")
_OWN_FIGURES = ("robust_accuracy", "heavy_kept", "confident", "similarity")  # which only some methods log
_NOT_CONDITIONS = {
    *(
        "format_version",
        "commands",
        "seed",
        "classes",
        "channels",
        "held_out",
        "held_back",
        "held_out_digest",
        "sides",
    ),
    *(*names(Runtime), *labels.OF_THE_METHOD),
}
_SHARED_WITH_A_PROBE = {"data", "data_digest", "model", "size", "limit", "labels", "samples"}


@dataclass(frozen=True)
class Scores:
    """What DualAug's detector made of the last batches of an epoch."""

    epoch: int
    basic: list[float]
    heavy: list[float]
    threshold: list[float]  # one for each batch


@dataclass(frozen=True, eq=False)
class Entry:
    number: int  # from 1; it stands for the run in plots
    name: str
    settings: dict[str, Any]
    curves: dict[str, list[float]]  # a value for each finished epoch; NaN where one did not log it
    evaluation: Evaluation | None  # the latest
    scores: Scores | None
    pretraining: "Entry | None"  # of a linear probe that lies in its backbone's folder

    @property
    def label(self) -> str:
        return f"#{self.number} {self.name}"

    @property
    def heading(self) -> str:
        return self.label if self.finished else f"{self.label} (unfinished)"

    @property
    def epochs_done(self) -> int:
        return len(self.curves["loss"])

    @property
    def finished(self) -> bool:
        return self.epochs_done >= self.settings.get("chosen_epoch", self.settings["epochs"])

    @property
    def method(self) -> str:
        method = labels.described(self.settings, self.pretraining.settings if self.pretraining else None)
        return f"{method}, {self.settings['labels']} labels" if self.settings.get("labels") else method

    @property
    def conditions(self) -> dict[str, Any]:
        """What should be equal between runs for a gap to be due to the method."""
        idle = _NOT_CONDITIONS | unread(self.settings).keys()
        own = {name: value for name, value in self.settings.items() if name not in idle}
        earlier = self.pretraining.conditions if self.pretraining else {}
        return own | {f"pre-training {k}": v for k, v in earlier.items() if k not in _SHARED_WITH_A_PROBE}

    @property
    def recipe(self) -> Hashable:
        """Equal for runs of one method that differ at most in their seeds and the weights of their loss."""
        sources = [(self.pretraining or self).settings.get(name) for name in labels.SOURCES]
        return repr(
            [
                sorted(each for each in self.conditions.items() if each[0] != "data_digest"),
                sources,
                *labels.variant(self.settings),
            ]
        )

    def setting(self, name: str) -> str:
        value = (self.settings | self.conditions).get(name)
        return "\N{EN DASH}" if value is None else labels.shown(value)


def _settings(run: Run) -> dict[str, Any]:
    settings = run.settings()
    try:
        checks.integer("epochs", settings["epochs"])
        checks.integer("chosen_epoch", settings.get("chosen_epoch", 1))
        if not isinstance(settings["method"], str):
            raise TypeError("method must be a name")
        for name in labels.WEIGHTS.get(settings["method"], {}).keys() & settings.keys():
            checks.number(name, settings[name])
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(run.config, error) from None
    return settings


def _curves(path: Path) -> dict[str, list[float]]:
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        epochs = [json.loads(line) for line in lines if line.strip()]
        curves = {name: [checks.number(name, epoch[name]) for epoch in epochs] for name in CURVES}
        return curves | {
            name: [checks.number(name, epoch[name]) if name in epoch else math.nan for epoch in epochs]
            for name in _OWN_FIGURES
            if any(name in epoch for epoch in epochs)
        }
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise _damaged(path, error) from None


def _finite(name: str, values: Any) -> list[float]:
    """An overflow in fp16 spoils a score but not the run."""
    if not (found := [value for value in values if math.isfinite(value)]):
        raise ValueError(f"{name} holds no score")
    return found


def _scores(path: Path) -> Scores | None:
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        lists = (_finite(name, stored[name]) for name in ("basic", "heavy", "threshold"))
        return Scores(checks.integer("epoch", stored["epoch"]), *lists)
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is damaged: {f'it lacks {error}' if isinstance(error, KeyError) else error}")


def _name(folder: Path, folders: Sequence[Path]) -> str:
    """The folder's name, after the nearest enclosing one that tells it from a namesake."""
    namesakes = [other for other in folders if other.name == folder.name]
    for depth, above in enumerate(reversed(folder.parts[1:-1]), 2):
        if any(other.parts[-depth : 1 - depth] != (above,) for other in namesakes):
            return f"{above}/{folder.name}" if depth == 2 else f"{above}/…/{folder.name}"
    return folder.name


def _is_run(folder: Path) -> bool:
    try:
        Run(folder).settings()
    except (OSError, ValueError):
        return False
    return True


def _entry(number: int, name: str, run: Run, around: Path | None = None) -> Entry:
    """`around` is the run folder that this one lies in."""
    settings, pretraining = _settings(run), None
    if around and without_folders(settings.get("backbone") or "") == around.name:
        pretraining = _entry(number, name, Run(around))
    evaluation = next(iter(read_evaluations(run.evaluation)), None)
    return Entry(number, name, settings, _curves(run.metrics), evaluation, _scores(run.scores), pretraining)


def read_entries(folders: Sequence[str | os.PathLike[str]]) -> list[Entry]:
    """One entry for each folder, however often it is named."""
    if isinstance(folders, str | os.PathLike):
        raise TypeError(f"runs must be a list of folders, such as [{os.fspath(folders)!r}]")
    runs = [same[0] for same in grouped(map(Run, folders), lambda run: os.path.realpath(run.folder))]
    if not runs:
        raise ValueError("a report needs at least one run folder")
    paths = [Path(os.path.abspath(run.folder)) for run in runs]
    outer = [path.parent if _is_run(path.parent) else path for path in paths]
    return [
        _entry(number, _name(path, outer), run)
        if around == path
        else _entry(number, f"{_name(around, outer)}/{path.name}", run, around)
        for number, (run, path, around) in enumerate(zip(runs, paths, outer, strict=True), 1)
    ]
