"""The run folder: what it holds, and how that is written and read."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from fastaug.common.files import replacing
from fastaug.common.ranks import barrier, is_main
from fastaug.models.builtin import create_model
from fastaug.models.custom import import_model, is_import_path

FORMAT_VERSION = 1
_LOCK = ".lock"
_NEEDED_SETTINGS = ("model", "classes", "channels", "data", "size", "eps")


def _write(path: Path, content: bytes) -> None:
    if is_main():
        try:
            with replacing(path) as partial:
                partial.write_bytes(content)
        except OSError as error:
            raise OSError(f"cannot write {path}, which is left as it was: {error.strerror}") from error


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    _write(path, json.dumps(content, indent=2).encode() + b"\n")


def _write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    if is_main():
        layout = torch.contiguous_format  # and copies, because the format refuses tied weights
        dense = {
            name: each.detach().to("cpu", copy=True, memory_format=layout) for name, each in tensors.items()
        }
        _write(path, save(dense, {name: json.dumps(value) for name, value in notes.items()}))


def _read_into(tensors: Mapping[str, Tensor], path: Path) -> dict[str, Any]:
    """Fill `tensors` in place, and return the notes that were written with them."""
    try:
        with safe_open(path, "pt") as file:
            stored, notes = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    for name in sorted(tensors.keys() | stored.keys()):
        if name not in tensors or name not in stored or stored[name].shape != tensors[name].shape:
            raise ValueError(f"{path} does not fit the model in config.json: they differ in {name}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(stored[name])
    return dict(notes or {})


def _difference(name: str, stored: Any, wanted: Any) -> str:
    return "other classes" if name == "classes" else f"{name} {stored} (not {wanted})"


class Run:
    """A run folder. Only the first rank writes, a file is replaced in one step, and reading runs no code."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.config = self.folder / "config.json"
        self.metrics = self.folder / "metrics.jsonl"
        self.checkpoint = self.folder / "checkpoint.safetensors"
        self.weights = self.folder / "model.safetensors"
        self.scores = self.folder / "scores.json"
        self.evaluation = self.folder / "eval.json"

    def settings(self) -> dict[str, Any]:
        if not self.config.is_file():
            problem = "has no config.json" if self.folder.exists() else "does not exist"
            raise FileNotFoundError(f"{self.folder} is not a run folder: it {problem}")
        try:
            settings = json.loads(self.config.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.config} is damaged: {error}") from None
        if not isinstance(settings, dict) or "format_version" not in settings:
            raise ValueError(f"{self.folder} is not a run folder: its config.json is not fastaug's")
        if settings["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{self.config} has format {settings['format_version']!r}; upgrade fastaug")
        if missing := [name for name in _NEEDED_SETTINGS if name not in settings]:
            raise ValueError(f"{self.config} is damaged: it lacks {', '.join(missing)}")
        return settings

    def check_free_for(self, identity: Mapping[str, Any]) -> None:
        """Raise unless the folder is new, has no results yet, or holds a run of this identity."""
        advice = "choose another --out"
        if not self.config.exists():
            if self._holds_other_files():
                raise FileExistsError(f"{self.folder} is in use and is not a run folder; {advice}")
            return
        stored = self.settings()
        if not self.checkpoint.exists():
            if self.weights.exists():
                raise FileExistsError(f"{self.folder} has a model but no checkpoint; {advice}")
            return
        if changes := [_difference(k, stored.get(k), v) for k, v in identity.items() if stored.get(k) != v]:
            raise ValueError(f"{self.folder} holds a run with {', '.join(changes)}; {advice}")

    def _holds_other_files(self) -> bool:
        if not self.folder.is_dir():
            return self.folder.exists()
        return any(not path.name.startswith(".") for path in self.folder.iterdir())

    @contextmanager
    def writing(self, identity: Mapping[str, Any], execution: Mapping[str, Any]) -> Iterator[None]:
        """Take the folder for a new or resumed run of `identity`."""
        self.check_free_for(identity)
        barrier()  # or a rank that is still looking would take the first one's new folder for a stranger's
        if not is_main():
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / _LOCK).acquire(blocking=False)
        except Timeout:
            raise OSError(f"another process is training in {self.folder}") from None
        with lock:
            for left_by_a_crash in self.folder.glob(".*.partial"):
                left_by_a_crash.unlink()
            _write_json(self.config, {"format_version": FORMAT_VERSION, **identity, **execution})
            yield

    def save_checkpoint(self, state: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        _write_tensors(self.checkpoint, state, notes)

    def load_checkpoint(self, state: Mapping[str, Tensor]) -> dict[str, Any]:
        """Restore `state` in place, and return the notes."""
        return {name: json.loads(text) for name, text in _read_into(state, self.checkpoint).items()}

    def save_results(self, model: nn.Module, metrics: list[dict[str, Any]]) -> None:
        _write_tensors(self.weights, model.state_dict(), {})
        _write(self.metrics, "".join(json.dumps(line) + "\n" for line in metrics).encode())

    def save_scores(self, scores: Mapping[str, Any]) -> None:
        _write(self.scores, json.dumps(scores).encode())

    def discard_evaluation(self) -> None:
        """For when the weights are about to change."""
        if is_main():
            self.evaluation.unlink(missing_ok=True)

    def save_evaluation(self, results: Mapping[str, Any]) -> None:
        _write_json(self.evaluation, results)


def load_model(run: str | os.PathLike[str], model: str | nn.Module | None = None) -> nn.Module:
    """The model of a run folder as of its last finished epoch, in eval mode; on the CPU unless it is given.

    A folder is never trusted to name code. For your own model, give its import path again, or an instance.
    """
    folder = Run(run)
    settings = folder.settings()
    if not folder.weights.is_file():
        raise FileNotFoundError(f"{folder.weights} does not exist: the run has not finished an epoch")
    if not isinstance(model, nn.Module):
        if model is None and is_import_path(settings["model"]):
            raise ValueError(
                f"{folder.folder} needs the code at {settings['model']!r}; "
                "if you trust that, name it as --model (model= in Python)"
            )
        name, classes = model or settings["model"], len(settings["classes"])
        with torch.random.fork_rng(devices=[]):
            if is_import_path(name):
                model = import_model(name, classes)
            else:
                model = create_model(name, classes, channels=settings["channels"])
    _read_into(model.state_dict(), folder.weights)
    return model.eval()
