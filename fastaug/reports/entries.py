"""What a report knows of each run. It comes from three JSON files; weights are never opened."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastaug.augment import checks
from fastaug.evaluation.results import Evaluation, read_evaluations
from fastaug.reports.text import grouped, without_folders
from fastaug.training.config import EXECUTION
from fastaug.training.runs import Run

CURVES = ("accuracy", "loss", "images_per_s")
_METHOD_OPTIONS = {"augrmixat": {"lambda1": "λ₁", "lambda2": "λ₂"}, "trades": {"beta": "1/λ"}}
_NOT_CONDITIONS = {
    "method",
    "lambda1",
    "lambda2",
    "beta",
    "seed",
    "classes",
    "channels",
    "held_out",
    *EXECUTION,
}


@dataclass(frozen=True, eq=False)
class Entry:
    number: int  # from 1; it stands for the run in plots
    name: str
    settings: dict[str, Any]
    curves: dict[str, list[float]]  # under each name in CURVES, a value for each finished epoch
    evaluation: Evaluation | None  # the latest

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
        return self.epochs_done >= self.settings["epochs"]

    @property
    def method(self) -> str:
        method = str(self.settings["method"])
        options = _METHOD_OPTIONS.get(method, {}).items()
        values = [f"{symbol}={self.setting(name)}" for name, symbol in options if name in self.settings]
        return " ".join([method, *values])

    @property
    def conditions(self) -> dict[str, str]:
        """What should be equal between runs for a gap to be due to the method. For comparing, not showing."""
        return {name: repr(value) for name, value in self.settings.items() if name not in _NOT_CONDITIONS}

    def setting(self, name: str) -> str:
        value = self.settings.get(name)
        return f"{value:g}" if isinstance(value, float) else without_folders(value)


def _settings(run: Run) -> dict[str, Any]:
    settings = run.settings()
    try:
        checks.integer("epochs", settings["epochs"])
        for name in _METHOD_OPTIONS.get(settings["method"], {}).keys() & settings.keys():
            checks.number(name, settings[name])
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(run.config, error) from None
    return settings


def _curves(path: Path) -> dict[str, list[float]]:
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        epochs = [json.loads(line) for line in lines if line.strip()]
        return {name: [checks.number(name, epoch[name]) for epoch in epochs] for name in CURVES}
    except (KeyError, RecursionError, TypeError, ValueError) as error:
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


def read_entries(folders: Sequence[str | os.PathLike[str]]) -> list[Entry]:
    """One entry for each folder, however often it is named."""
    if isinstance(folders, str | os.PathLike):
        raise TypeError(f"runs must be a list of folders, such as [{os.fspath(folders)!r}]")
    runs = [same[0] for same in grouped(map(Run, folders), lambda run: os.path.realpath(run.folder))]
    if not runs:
        raise ValueError("a report needs at least one run folder")
    paths = [Path(os.path.abspath(run.folder)) for run in runs]
    return [
        Entry(
            number,
            _name(path, paths),
            _settings(run),
            _curves(run.metrics),
            next(iter(read_evaluations(run.evaluation)), None),
        )
        for number, (run, path) in enumerate(zip(runs, paths, strict=True), 1)
    ]
