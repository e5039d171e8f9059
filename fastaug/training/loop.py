"""The loop over epochs, for any method and any number of ranks."""

import logging
import math
import signal
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from fastaug.common.precision import autocast
from fastaug.common.progress import progress, time_left
from fastaug.common.ranks import barrier, is_main, on_any_rank, summed, world_size
from fastaug.methods.base import Batch
from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import logits_of
from fastaug.runs.folder import Run, check_fit
from fastaug.training.data import RunData
from fastaug.training.learner import Learner
from fastaug.training.metrics import Meter, Tally, log_to_tensorboard
from fastaug.training.signals import Stopped

_SCORED_STEPS = 16
logger = logging.getLogger("fastaug")


class Loop:
    def __init__(
        self, learner: Learner, data: RunData, run: Run, on_epoch: Callable[[dict[str, float]], object] | None
    ) -> None:
        self._learner, self._data, self._run, self._on_epoch = learner, data, run, on_epoch
        self._epochs, self._steps = learner.spec.optimizer.epochs, len(data.loader)
        self._metrics: list[dict[str, Any]] = []  # a line for each finished epoch
        self._tally = Tally()  # of the epoch after those
        self._scores: dict[str, list[Tensor]] = defaultdict(list)  # of that epoch's last steps
        self._images_per_step = data.loader.batch_size * world_size()

    @property
    def _steps_done(self) -> int:
        return len(self._metrics) * self._steps + self._tally.steps

    @property
    def finished(self) -> bool:
        return len(self._metrics) >= self._epochs

    def resume(self) -> None:
        state, live = self._run.load_checkpoint(), self._learner.state()
        for part in ("model", "method", "average"):
            check_fit(state[part], live[part], self._run.checkpoint)
        self._learner.load(state)
        self._metrics, self._tally = state["metrics"], Tally(**state["tally"])
        if not self._tally.steps:  # a crash may have come between the checkpoint and these
            self._run.save_results(self._learner.model, self._metrics)
        logger.info(f"Resuming: {self._steps_done:,} of {self._learner.total_steps:,} steps are done")

    def fit(self, stop_signal: Callable[[], int]) -> None:
        while not self.finished:
            epoch = len(self._metrics) + 1
            if self._tally.steps < self._steps:
                self._train_epoch(epoch, stop_signal)
            self._tally = self._tally.over_ranks()
            self._check_finite(epoch)
            self._learner.step.merge_per_sample()
            accuracy = self._validate(stop_signal) if self._tally.steps == self._steps else math.nan
            if on_any_rank(stop_signal() != 0):
                self._save_checkpoint()
                message = f"stopped after step {self._tally.steps} of epoch {epoch}; the same command resumes"
                raise Stopped(message, stop_signal() or signal.SIGTERM)
            self._finish_epoch(epoch, accuracy)

    def _train_epoch(self, epoch: int, stop_signal: Callable[[], int]) -> None:
        """To the end of the epoch, or until some rank is asked to stop or has a loss that is not finite."""
        tally, meter = self._tally, Meter(self._tally, self._learner.device)
        with (
            progress(f"Epoch {epoch}/{self._epochs}", self._steps) as show,
            closing(self._data.feed.batches(self._steps_done)) as batches,
        ):
            for batch in meter.timing(batches):
                if meter.add(self._take_step(batch)):
                    meter.read()
                    show(tally.steps, self._status(**tally.figures(self._images_per_step)))
                if on_any_rank(stop_signal() != 0 or not tally.finite):
                    break
        meter.read()

    def _take_step(self, batch: Batch) -> dict[str, Tensor]:
        loss, method = self._learner.take_step(batch, self._steps_done), self._learner.method
        if self._steps - self._tally.steps <= _SCORED_STEPS:
            for name, values in method.recorded.items():
                if values.ndim:
                    self._scores[name].append(values.flatten())
        return {"loss": loss, **method.figures()}

    def _check_finite(self, epoch: int) -> None:
        weights = torch.stack([tensor.isfinite().all() for tensor in self._learner.model.parameters()])
        if not self._tally.finite or not weights.all():
            raise ValueError(
                f"the loss or a weight is not finite in epoch {epoch}, which was not saved; try a lower --lr"
            )

    def _validate(self, stop_signal: Callable[[], int]) -> float:
        """Clean accuracy. A request to stop cuts it short, and an error keeps the epoch that was trained."""
        learner, failure, count = self._learner, None, 0
        correct = torch.zeros((), dtype=torch.int64, device=learner.device)
        try:
            with frozen(learner.model), torch.no_grad(), autocast(learner.device, learner.precision):
                for images, labels in takewhile(lambda _: not stop_signal(), self._data.validation):
                    correct += (logits_of(learner.model(images)).argmax(1) == labels).sum()
                    count += len(labels)
        except Exception as error:
            failure = error
        if on_any_rank(failure is not None):
            self._save_checkpoint()
            failure = failure or ValueError("another rank could not read the held-out images")
            failure.add_note("The epoch is saved, and the same command goes on from there.")
            raise failure
        right, total = summed(torch.tensor([int(correct), count])).tolist()
        return right / max(total, 1)

    def _finish_epoch(self, epoch: int, accuracy: float) -> None:
        run, figures = self._run, self._tally.figures(self._images_per_step)
        self._metrics.append({"epoch": epoch, "loss": figures["loss"], "accuracy": accuracy, **figures})
        self._tally = Tally()
        if self._scores:
            run.save_scores({"epoch": epoch, **{k: torch.cat(v).tolist() for k, v in self._scores.items()}})
            self._scores.clear()
        run.discard_evaluation()
        self._save_checkpoint()
        run.save_results(self._learner.model, self._metrics)
        kind = "accuracy" if self._data.held_out else "training accuracy"
        logger.info(f"Epoch {epoch}/{self._epochs}: {kind} {accuracy:.1%}, {self._status(**figures)}")
        if is_main() and self._learner.spec.runtime.tensorboard:
            log_to_tensorboard(run.folder / "tensorboard", self._metrics[-1])
        if is_main() and self._on_epoch:
            self._on_epoch(dict(self._metrics[-1]))

    def _save_checkpoint(self) -> None:
        self._run.save_checkpoint(
            self._learner.state() | {"metrics": self._metrics, "tally": asdict(self._tally)}
        )
        barrier()  # a rank that left early would have torchrun end the one that is writing

    def _status(self, loss: float, images_per_s: float, data_wait: float, **others: float) -> str:
        left = time_left(
            (self._learner.total_steps - self._steps_done) * self._images_per_step / images_per_s
        )
        more = "".join(f"{name.replace('_', ' ')} {value:.2f}, " for name, value in others.items())
        return (
            f"loss {loss:.3f}, {more}{images_per_s:,.0f} images/s, {data_wait:.0%} waiting for data, {left}"
        )
