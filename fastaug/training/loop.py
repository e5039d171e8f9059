"""The loop over epochs, for any method and any number of ranks."""

import logging
import signal
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from fastaug.common.progress import progress, time_left
from fastaug.common.ranks import barrier, is_main, on_any_rank, world_size
from fastaug.methods.base import Batch
from fastaug.runs.folder import Run, check_fit
from fastaug.training.data import RunData
from fastaug.training.forecast import Forecast
from fastaug.training.learner import Learner
from fastaug.training.metrics import Meter, Tally, log_to_tensorboard
from fastaug.training.recovery import CollapseGuard
from fastaug.training.signals import Stopped
from fastaug.training.validation import Validator, accuracy_beyond_guessing, best_epoch, share_on_all_ranks

_SCORED_STEPS = 16
_SECONDS_BEFORE_A_FORECAST = 5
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
        self._images_per_step = data.feed.batch_size * world_size()
        self._validator, self._guard = Validator(learner, data), CollapseGuard(learner, data.feed)
        self._forecast = Forecast(learner)

    @property
    def _steps_done(self) -> int:
        return len(self._metrics) * self._steps + self._tally.steps

    @property
    def steps_left(self) -> int:
        return self._learner.total_steps - self._steps_done

    @property
    def finished(self) -> bool:
        return len(self._metrics) >= self._epochs

    def resume(self) -> None:
        state, live = self._run.load_checkpoint(), self._learner.state()
        for part in ("model", "method", "average"):
            check_fit(state[part], live[part], self._run.checkpoint)
        self._learner.load(state)
        self._metrics, self._tally = state["metrics"], Tally(**state["tally"])
        self._guard.load(state.get("guard", {}))
        if not self._tally.steps:  # a crash may have come between the checkpoint and these
            self._save_results()
        logger.info(f"Resuming: {self._steps_done:,} of {self._learner.total_steps:,} steps are done")

    def fit(self, stop_signal: Callable[[], int]) -> None:
        while not self.finished:
            epoch = len(self._metrics) + 1
            self._guard.begin_epoch()
            if self._tally.steps < self._steps:
                self._train_epoch(epoch, stop_signal)
            self._tally = self._tally.over_ranks()
            self._check_finite(epoch)
            self._learner.step.merge_per_sample()
            accuracies = self._validate(stop_signal) if self._tally.steps == self._steps else {}
            if on_any_rank(stop_signal() != 0):
                self._save_checkpoint()
                message = f"stopped after step {self._tally.steps} of epoch {epoch}; the same command resumes"
                raise Stopped(message, stop_signal() or signal.SIGTERM)
            if self._validator.attacks and self._guard.undoes(epoch, self._steps_done):
                self._tally = Tally()
                self._scores.clear()
            else:
                self._finish_epoch(epoch, accuracies)

    def _train_epoch(self, epoch: int, stop_signal: Callable[[], int]) -> None:
        """To the end of the epoch, or until some rank is asked to stop or has a loss that is not finite."""
        tally, meter, warm = self._tally, Meter(self._tally, self._learner.device), None
        with (
            progress(f"Epoch {epoch}/{self._epochs}", self._steps) as show,
            closing(self._data.feed.batches(self._steps_done)) as batches,
        ):
            for batch in meter.timing(batches):
                if meter.add(self._take_step(batch)):
                    meter.read()
                    warm = warm or replace(tally)  # the first reading includes what happens only once
                    if (seconds := tally.seconds - warm.seconds) > _SECONDS_BEFORE_A_FORECAST:
                        self._forecast.announce(self._steps_done, tally.steps - warm.steps, seconds)
                    show(tally.steps, self._status())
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

    def _validate(self, stop_signal: Callable[[], int]) -> dict[str, float]:
        """A request to stop cuts it short, and an error keeps the epoch that was trained."""
        failure = None
        try:
            counts = self._validator.count(stop_signal)
        except Exception as error:
            failure = error
        if on_any_rank(failure is not None):
            self._save_checkpoint()
            failure = failure or ValueError("another rank could not read the held-out images")
            failure.add_note("The epoch is saved, and the same command goes on from there.")
            raise failure
        return {name: share_on_all_ranks(*each) for name, each in counts.items()}

    def _finish_epoch(self, epoch: int, accuracies: dict[str, float]) -> None:
        run, figures, status = self._run, self._tally.figures(self._images_per_step), self._status()
        self._forecast.announce(self._steps_done, self._tally.steps, self._tally.seconds)
        line = {"epoch": epoch, "loss": figures["loss"], **accuracies, **figures, **self._guard.figures()}
        self._metrics.append(line)
        self._tally = Tally()
        self._guard.end_epoch()
        if self._scores:
            run.save_scores({"epoch": epoch, **{k: torch.cat(v).tolist() for k, v in self._scores.items()}})
            self._scores.clear()
        run.discard_evaluation()
        self._save_checkpoint()
        self._save_results()
        kind = "accuracy" if self._data.held_out else "training accuracy"
        robust = f"under attack {line['robust_accuracy']:.1%}, " if "robust_accuracy" in accuracies else ""
        logger.info(f"Epoch {epoch}/{self._epochs}: {kind} {line['accuracy']:.1%}, {robust}{status}")
        if self.finished and is_main() and run.best.weights.exists():
            chosen = Run(run.best).settings()["chosen_epoch"]  # read by this rank alone
            logger.info("The best epoch was %d, and is kept as the run %s", chosen, run.best.folder)
        if is_main() and self._learner.spec.runtime.tensorboard:
            log_to_tensorboard(run.folder / "tensorboard", self._metrics[-1])
        if is_main() and self._on_epoch:
            self._on_epoch(dict(self._metrics[-1]))

    def _save_results(self) -> None:
        self._run.save_results(self._learner.model, self._metrics)
        if self._data.chooses and self._metrics:
            least = accuracy_beyond_guessing(self._data.measured.labels)
            if best_epoch(self._metrics, least) == len(self._metrics):
                self._run.save_best(self._learner.model, self._metrics)

    def _save_checkpoint(self) -> None:
        progress = {"metrics": self._metrics, "tally": asdict(self._tally)}
        guard = self._guard.state(in_an_epoch=self._tally.steps > 0)
        self._run.save_checkpoint(self._learner.state() | progress | {"guard": guard})
        barrier()  # a rank that left early would have torchrun end the one that is writing

    def _status(self) -> str:
        others = self._tally.figures(self._images_per_step)
        loss, images_per_s, data_wait = map(others.pop, ("loss", "images_per_s", "data_wait"))
        left = self._forecast.seconds_left(self._steps_done, self._tally.steps, self._tally.seconds)
        more = "".join(f"{name.replace('_', ' ')} {value:.2f}, " for name, value in others.items())
        speed = f"{images_per_s:,.0f} images/s, {data_wait:.0%} waiting for data"
        return f"loss {loss:.3f}, {more}{speed}, {time_left(left)}"
