"""The run folder: what it holds, and how that is written and read."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from fastaug.common.files import replacing
from fastaug.common.ranks import from_first_rank, is_main
from fastaug.models.by_name import is_import_path, model_named
from fastaug.pipelines.presets import Preprocessing
from fastaug.runs import tensor_files, upgrade

FORMAT_VERSION = 3
_NEEDED_SETTINGS = ("model", "classes", "channels", "data", "size", "eps")


def placeholder(value: object) -> str:
    """What a run stores for an object that was given in Python, in place of a name."""
    return f"<{type(value).__name__}>"


def is_placeholder(name: str | None) -> bool:
    return name is not None and name.startswith("<")


def _write(path: Path, content: Callable[[], bytes]) -> None:
    if is_main():
        try:
            with replacing(path) as partial:
                partial.write_bytes(content())
        except OSError as error:
            raise OSError(f"cannot write {path}, which is left as it was: {error.strerror}") from error


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    _write(path, lambda: json.dumps(content, indent=2).encode() + b"\n")


def check_fit(stored: Mapping[str, Any], live: Mapping[str, Any], path: Path) -> None:
    for name in sorted(stored.keys() | live.keys()):
        shapes = {getattr(each.get(name), "shape", None) for each in (stored, live)}
        if name not in stored or name not in live or len(shapes) > 1:
            raise ValueError(f"{path} does not fit the model or the method: they differ in {name}")


class Run:
    """A run folder. Only the first rank writes, a file is replaced in one step, and reading runs no code.

    With `together`, all ranks make each reading call and the first one reads for them, so that the other
    nodes need not see the folder.
    """

    def __init__(self, folder: str | os.PathLike[str], *, together: bool = False) -> None:
        self.folder, self._together = Path(folder).expanduser(), together
        self.config = self.folder / "config.json"
        self.options = self.folder / "config.toml"
        self.metrics = self.folder / "metrics.jsonl"
        self.checkpoint = self.folder / "checkpoint.safetensors"
        self.weights = self.folder / "model.safetensors"
        self.scores = self.folder / "scores.json"
        self.evaluation = self.folder / "eval.json"

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __repr__(self) -> str:
        return f"Run({os.fspath(self)!r})"

    def _read[T](self, reader: Callable[[], T]) -> T:
        return from_first_rank(reader) if self._together else reader()

    def settings(self) -> dict[str, Any]:
        """All that config.json holds."""
        return self._read(self._settings)

    def _settings(self) -> dict[str, Any]:
        if not self.config.is_file():
            problem = "has no config.json" if self.folder.exists() else "does not exist"
            raise FileNotFoundError(f"{self.folder} is not a run folder: it {problem}")
        try:
            settings = json.loads(self.config.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.config} is damaged: {error}") from None
        if not isinstance(settings, dict) or "format_version" not in settings:
            raise ValueError(f"{self.folder} is not a run folder: its config.json is not fastaug's")
        if settings["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"{self.config} has format {settings['format_version']!r}; upgrade fastaug")
        if missing := [name for name in _NEEDED_SETTINGS if name not in settings]:
            raise ValueError(f"{self.config} is damaged: it lacks {', '.join(missing)}")
        return {**upgrade.ADDED_SETTINGS, **settings}

    def is_resumable(self) -> bool:
        """False for a folder that a new run may take. Raises for one that holds anything else."""
        if not self.config.exists():
            is_free = not self.folder.exists() or (
                self.folder.is_dir() and all(path.name.startswith(".") for path in self.folder.iterdir())
            )
            if not is_free:
                raise FileExistsError(
                    f"{self.folder} is in use and is not a run folder; choose another --out"
                )
            return False
        self._settings()
        if self.weights.exists() and not self.checkpoint.exists():
            raise FileExistsError(f"{self.folder} has a model but no checkpoint; choose another --out")
        return self.checkpoint.exists()

    @contextmanager
    def locked(self, *, resuming: bool) -> Iterator[None]:
        """Take the folder for training. All ranks call it."""

        def take() -> None:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(self.folder / ".lock").acquire(blocking=False))
            except Timeout:
                raise OSError(f"another process is training in {self.folder}") from None
            if self.is_resumable() != resuming:
                raise OSError(f"another process has just changed {self.folder}")
            for left_by_a_crash in self.folder.glob(".*.partial"):
                left_by_a_crash.unlink()

        with ExitStack() as stack:
            from_first_rank(take)
            yield

    def save_settings(self, settings: Mapping[str, Any], as_toml: str) -> None:
        _write_json(self.config, {"format_version": FORMAT_VERSION, **settings})
        _write(self.options, lambda: as_toml.encode(errors="backslashreplace"))

    def save_checkpoint(self, state: Mapping[str, Any]) -> None:
        tensors: dict[str, torch.Tensor] = {}
        skeleton = tensor_files.taken_apart(state, tensors)
        _write(self.checkpoint, lambda: tensor_files.encoded(tensors, {"state": skeleton}))

    def load_checkpoint(self) -> dict[str, Any]:
        return self._read(self._checkpoint)

    def _checkpoint(self) -> dict[str, Any]:
        tensors, notes = tensor_files.read(self.checkpoint)
        if "state" in notes:
            return tensor_files.put_together(notes["state"], tensors)
        try:
            state = upgrade.checkpoint_of_format_1(tensors, notes)
            at_an_epochs_end, epochs = not state["tally"]["steps"], len(state["metrics"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"{self.checkpoint} is damaged: {error!r}") from None
        # With no checksum, the model that was saved with it is the only witness.
        whole = all(tensor.isfinite().all() for name, tensor in tensors.items() if "running_" not in name)
        if at_an_epochs_end and self.metrics.exists() and self.metrics.read_bytes().count(b"\n") == epochs:
            kept, model = state["average"] or state["model"], self._weights()
            whole &= kept.keys() == model.keys() and all(
                map(torch.equal, map(kept.get, model), model.values())
            )
        if not whole:
            raise ValueError(f"{self.checkpoint} is damaged, or {self.weights.name} is: they should agree")
        return state

    def _weights(self) -> dict[str, torch.Tensor]:
        if not self.weights.is_file():
            raise FileNotFoundError(f"{self.weights} does not exist: the run has not finished an epoch")
        return tensor_files.read(self.weights)[0]

    def read_weights(self) -> dict[str, torch.Tensor]:
        return self._read(self._weights)

    def load_weights(self, model: nn.Module) -> None:
        check_fit(stored := self.read_weights(), model.state_dict(), self.weights)
        model.load_state_dict(stored)

    def save_results(self, model: nn.Module, metrics: list[dict[str, Any]]) -> None:
        _write(self.weights, lambda: tensor_files.encoded(model.state_dict(), {}))
        _write(self.metrics, lambda: "".join(json.dumps(line) + "\n" for line in metrics).encode())

    @property
    def best(self) -> "Run":
        """The run as it was after its best epoch, if it chose one. It has all but a checkpoint."""
        return Run(self.folder / "best", together=self._together)

    def save_best(self, model: nn.Module, metrics: list[dict[str, Any]]) -> None:
        """The epoch that has just ended."""
        if is_main():
            (best := self.best).folder.mkdir(exist_ok=True)
            if best.metrics.exists() and best.metrics.read_bytes().count(b"\n") == len(metrics):
                return  # this file is written last, so the others are there
            best.discard_evaluation()
            _write_json(best.config, self._settings() | {"chosen_epoch": len(metrics)})
            best.save_results(model, metrics)

    def save_scores(self, scores: Mapping[str, Any]) -> None:
        _write(self.scores, lambda: json.dumps(scores).encode())

    def discard_evaluation(self) -> None:
        """For when the weights are about to change."""
        if is_main():
            self.evaluation.unlink(missing_ok=True)

    def set_evaluation_aside(self, name: str) -> None:
        if is_main() and self.evaluation.exists():
            self.evaluation.replace(self.folder / f"eval-{name}.json")

    def save_evaluation(self, results: Mapping[str, Any]) -> None:
        _write_json(self.evaluation, results)


def load_model(run: str | os.PathLike[str], model: str | nn.Module | None = None) -> nn.Module:
    """The model of a run folder as of its last finished epoch, in eval mode; on the CPU unless it is given.

    It takes pixels in [0, 1]. Its `classes` names each logit, and its `preprocessing` says how to frame an
    image. A folder is never trusted to name code, so for your own model give its import path or an instance.
    """
    run = run if isinstance(run, Run) else Run(run)
    settings = run.settings()
    if not isinstance(model, nn.Module):
        if model is None and (is_placeholder(name := settings["model"]) or is_import_path(name)):
            whose = (
                f"the code of its {name[1:-1]}; so"
                if is_placeholder(name)
                else f"the code at {name!r}; if you trust that,"
            )
            raise ValueError(f"{run.folder} needs {whose} name it as --model (model= in Python)")
        shape = {name: settings[name] for name in ("channels", "size")}
        with torch.random.fork_rng(devices=[]):
            model = model_named(model or settings["model"], len(settings["classes"]), **shape)
    run.load_weights(model)
    for name, value in {
        "classes": list(settings["classes"]),
        "preprocessing": Preprocessing.of(settings),
    }.items():
        if not isinstance(getattr(model, name, None), nn.Module):  # a user's own layer keeps its name
            setattr(model, name, value)
    return model.eval()
