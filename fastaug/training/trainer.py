"""The training loop, for any method and any number of ranks."""

import logging
import math
import signal
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastaug.common.precision import autocast
from fastaug.common.progress import progress, time_left
from fastaug.common.ranks import barrier, on_any_rank, process_group, resolve_device, summed, world_size
from fastaug.kernels.draws import derive_seed
from fastaug.models.eval_mode import frozen
from fastaug.runs.folder import Run
from fastaug.training import tensorboard
from fastaug.training.learner import training_on
from fastaug.training.metrics import Meter, Tally
from fastaug.training.options import EXECUTION, TrainConfig
from fastaug.training.registry import METHODS
from fastaug.training.setup import Setup
from fastaug.training.signals import Stopped, stop_requests
from fastaug.training.spec import identity, resolve

_SCORED_STEPS = 16
logger = logging.getLogger("fastaug")


def train(config: TrainConfig) -> Path:
    """Train, or go on from where the same run stopped. Returns the folder of the final model."""
    settings = resolve(config)
    with process_group():
        defining = identity(settings) | {"ranks": world_size()}
        digest = derive_seed(repr(defining)) % 16**6
        run = Run(settings.out or f"runs/{settings.method}-{settings.model.split(':')[-1]}-{digest:06x}")
        run.check_free_for(defining)  # before the data, which may be slow to load
        settings.out, settings.device = run.folder, resolve_device(settings.device)
        with training_on(settings.device):
            setup = Setup(settings)
            with run.writing(defining | setup.data_facts, setup.execution), stop_requests() as stop_signal:
                setup.announce()
                logger.info("Run folder: %s", run.folder)
                _Trainer(setup, run, stop_signal).fit()
        barrier()  # the other ranks may want to read what the first has written
        if sequel := METHODS[settings.method].sequel:
            del setup
            return train(
                TrainConfig(**{**{name: getattr(config, name) for name in EXECUTION}, **sequel(settings)})
            )
    return run.folder


class _Trainer:
    def __init__(self, setup: Setup, run: Run, stop_signal: Callable[[], int]) -> None:
        self._setup, self._run, self._stop_signal = setup, run, stop_signal
        self._metrics: list[dict[str, Any]] = []  # a line for each finished epoch
        self._tally = Tally()  # of the epoch after those
        self._scores: dict[str, list[Tensor]] = defaultdict(list)  # of that epoch's last steps
        self._images_per_step = setup.loader.batch_size * world_size()

    @property
    def _steps_done(self) -> int:
        return len(self._metrics) * len(self._setup.loader) + self._tally.steps

    def fit(self) -> None:
        setup = self._setup
        if self._run.checkpoint.exists():
            self._resume()
        if on_any_rank(int(summed(torch.tensor(self._steps_done))) != self._steps_done * world_size()):
            raise ValueError(
                f"the ranks see different checkpoints; {self._run.folder} must be shared by them"
            )
        while (epoch := len(self._metrics) + 1) <= setup.settings.epochs:
            if self._tally.steps < len(setup.loader):
                self._train_epoch(epoch)
            self._tally = self._tally.over_ranks()
            self._check_finite(epoch)
            accuracy = self._validate() if self._tally.steps == len(setup.loader) else math.nan
            if on_any_rank(self._stop_signal() != 0):
                self._save_checkpoint()
                message = f"stopped after step {self._tally.steps} of epoch {epoch}; the same command resumes"
                raise Stopped(message, self._stop_signal() or signal.SIGTERM)
            self._finish_epoch(epoch, accuracy)

    def _train_epoch(self, epoch: int) -> None:
        """To the end of the epoch, or until some rank is asked to stop or has a loss that is not finite."""
        setup, tally = self._setup, self._tally
        meter, title = Meter(tally, setup.device), f"Epoch {epoch}/{setup.settings.epochs}"
        with (
            progress(title, len(setup.loader)) as show,
            closing(setup.feed.batches(self._steps_done)) as batches,
        ):
            for batch in meter.timing(batches):
                if meter.add(self._take_step(*batch)):
                    meter.read()
                    show(tally.steps, self._status(**tally.figures(self._images_per_step)))
                if on_any_rank(self._stop_signal() != 0 or not tally.finite):
                    break
        meter.read()

    def _take_step(self, images: Tensor, labels: Tensor, ids: Tensor) -> dict[str, Tensor]:
        setup = self._setup
        loss = setup.take_step(images, labels, ids, self._steps_done)
        if len(setup.loader) - self._tally.steps <= _SCORED_STEPS:
            for name, scores in setup.method.scores().items():
                self._scores[name].append(scores.clone())
        return {"loss": loss, **setup.method.figures()}

    def _check_finite(self, epoch: int) -> None:
        weights = torch.stack([tensor.isfinite().all() for tensor in self._setup.model.parameters()])
        if not self._tally.finite or not weights.all():
            raise ValueError(
                f"the loss or a weight is not finite in epoch {epoch}, which was not saved; try a lower --lr"
            )

    def _validate(self) -> float:
        """Clean accuracy. A request to stop cuts it short."""
        setup = self._setup
        correct = torch.zeros((), dtype=torch.int64, device=setup.device)
        with frozen(setup.model), torch.no_grad(), autocast(setup.device, setup.precision):
            for images, labels in takewhile(lambda _: not self._stop_signal(), setup.validation):
                correct += (setup.model(images).argmax(1) == labels).sum()
        return int(summed(correct.cpu())) / setup.validation.num_samples

    def _finish_epoch(self, epoch: int, accuracy: float) -> None:
        setup, figures = self._setup, self._tally.figures(self._images_per_step)
        self._metrics.append({"epoch": epoch, "loss": figures["loss"], "accuracy": accuracy, **figures})
        self._tally = Tally()
        if self._scores:
            scores = {name: torch.cat(parts).tolist() for name, parts in self._scores.items()}
            self._run.save_scores({"epoch": epoch, **scores})
            self._scores.clear()
        self._run.discard_evaluation()
        self._save_checkpoint()
        self._run.save_results(setup.model, self._metrics)
        if setup.settings.tensorboard:
            tensorboard.log_epoch(self._run.folder / "tensorboard", self._metrics[-1])
        kind = "accuracy" if setup.held_out else "training accuracy"
        logger.info(
            f"Epoch {epoch}/{setup.settings.epochs}: {kind} {accuracy:.1%}, {self._status(**figures)}"
        )

    def _save_checkpoint(self) -> None:
        scaler = self._setup.step.scaler.state_dict()
        notes = {"metrics": self._metrics, "tally": asdict(self._tally), "scaler": scaler}
        self._run.save_checkpoint(self._setup.state(), notes)
        barrier()  # a rank that left early would have torchrun end the one that is writing

    def _resume(self) -> None:
        setup = self._setup
        notes = self._run.load_checkpoint(setup.state())
        self._metrics, self._tally = notes["metrics"], Tally(**notes["tally"])
        if notes["scaler"]:
            setup.step.scaler.load_state_dict(notes["scaler"])
        if not self._tally.steps:  # a crash may have come between the checkpoint and these
            self._run.save_results(setup.model, self._metrics)
        logger.info(f"Resuming: {self._steps_done:,} of {setup.total_steps:,} steps are done")

    def _status(self, loss: float, images_per_s: float, data_wait: float, **others: float) -> str:
        left = time_left((self._setup.total_steps - self._steps_done) * self._images_per_step / images_per_s)
        more = "".join(f"{name.replace('_', ' ')} {value:.2f}, " for name, value in others.items())
        return (
            f"loss {loss:.3f}, {more}{images_per_s:,.0f} images/s, {data_wait:.0%} waiting for data, {left}"
        )
