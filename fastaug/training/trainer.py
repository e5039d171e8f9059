"""The training loop, for any method."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fastaug.augment.seeding import rank_and_world_size
from fastaug.kernels.backends import check_backend, default_backend
from fastaug.kernels.draws import derive_seed
from fastaug.pipelines.settings import resolve_device
from fastaug.training.config import TrainConfig
from fastaug.training.data import evaluation_loader, has_held_out_split, open_data, training_loader
from fastaug.training.evaluation import accuracy
from fastaug.training.meter import Meter
from fastaug.training.models import create_model
from fastaug.training.precision import autocast, default_precision
from fastaug.training.progress import progress, time_left
from fastaug.training.runs import Run
from fastaug.training.step import TrainStep

_STEPS_WORTH_COMPILING = 5000  # compiling takes a minute or more
_GPU_STEPS_BETWEEN_READINGS = 20  # a reading makes the host wait
_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
logger = logging.getLogger("fastaug")


def train(config: TrainConfig) -> Path:
    """Train, or go on from the last finished epoch of the same run. Returns the run folder."""
    if rank_and_world_size()[1] > 1:
        raise ValueError(
            "fastaug train runs on one device; for several, use fa.AugRmixAT in your own DDP loop"
        )
    config = config.resolved()
    recipe = config.recipe()
    digest = derive_seed(repr(recipe)) % 16**6
    run = Run(config.out or f"runs/{config.method}-{config.model}-{digest:06x}")
    run.check_free_for(recipe)  # before the data, which may be slow to load
    trainer = _Trainer(config, run)
    with run.writing(recipe | trainer.data_facts, trainer.execution), _tuned_for(trainer.device):
        trainer.fit()
    return run.folder


@contextmanager
def _tuned_for(device: torch.device) -> Iterator[None]:
    cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=True)
    with cudnn, torch.cuda.device(device if device.type == "cuda" else -1):
        yield


def _compiling_pays(device: torch.device, steps: int) -> bool:
    """On a CPU it gains nothing, and below sm_80 its Triton kernels are unsupported."""
    modern_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return modern_gpu and steps >= _STEPS_WORTH_COMPILING


class _Trainer:
    def __init__(self, config: TrainConfig, run: Run) -> None:
        assert config.model is not None and config.epochs is not None
        self._config, self._run, self._epochs = config, run, config.epochs
        self.device = device = resolve_device(config.device)
        self._open_data()
        classes, channels = self._loader.classes, self._loader.image_shape[0]
        self.data_facts = {"classes": classes, "channels": channels, "samples": self._loader.num_samples}

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(config.seed, "weights"))
            self._model = create_model(config.model, len(classes), channels=channels).to(device)
        self._precision = default_precision(device) if config.precision == "auto" else config.precision
        self._total_steps = self._epochs * len(self._loader)
        pays = config.compile == "auto" and _compiling_pays(device, self._total_steps)
        compile = pays or config.compile == "on"
        self._step = TrainStep(
            self._model,
            config.create_method(len(classes)),
            precision=self._precision,
            momentum=config.momentum,
            weight_decay=config.weight_decay,
            seed=config.seed,
            graphs=config.graphs,
            compile=compile,
        )
        self.execution = {
            "device": str(device),
            "pipeline": self._loader.pipeline,
            "backend": check_backend(config.backend) or default_backend(device),
            "precision": self._precision,
            "graphs": self._step.graphs,
            "compile": compile,
        }

    def _open_data(self) -> None:
        config = self._config
        source = open_data(config.data)
        if len(source.classes) < 2:
            raise ValueError(
                f"{source.name} has one class, and a classifier needs a folder for each of several"
            )
        common: dict[str, Any] = {"size": config.size, "device": self.device, "pipeline": config.pipeline}
        self._loader = training_loader(
            source,
            batch_size=min(config.batch_size, len(source), config.limit or len(source)),
            flip=config.flip,
            backend=config.backend,
            limit=config.limit,
            seed=config.seed,
            **common,
        )
        self._held_out = has_held_out_split(config.data)
        self._validation = evaluation_loader(
            open_data(config.data, "test", source.classes) if self._held_out else source,
            batch_size=config.batch_size,
            limit=config.limit or (None if self._held_out else _STAND_IN_SAMPLES),
            **common,
        )

    def fit(self) -> None:
        self._announce()
        metrics = self._resume() if self._run.checkpoint.exists() else []
        for epoch in range(len(metrics), self._epochs):
            loss, images_per_s, data_wait = self._train_epoch(epoch)
            with autocast(self.device, self._precision):
                correct = accuracy(self._model, self._validation)
            line = {"epoch": epoch + 1, "loss": loss, "accuracy": correct}
            metrics.append(line | {"images_per_s": images_per_s, "data_wait": data_wait})
            self._save(metrics)
            kind = "accuracy" if self._held_out else "training accuracy"
            status = self._status(loss, images_per_s, data_wait, (epoch + 1) * len(self._loader))
            logger.info("Epoch %d/%d: %s %.1f%%, %s", epoch + 1, self._epochs, kind, 100 * correct, status)

    def _announce(self) -> None:
        config, loader, how = self._config, self._loader, self.execution
        _, height, width = loader.image_shape
        logger.info(
            f"Training {config.model} with {config.method} on {config.data or 'synthetic data'}: "
            f"{loader.num_samples:,} images of {height}x{width} in {len(loader.classes)} classes"
        )
        extras = ", CUDA graphs" * self._step.graphs + ", torch.compile" * bool(how["compile"])
        logger.info(
            f"On {how['device']} in {how['precision']}, with the {how['backend']} back end "
            f"and the {how['pipeline']} pipeline{extras}"
        )
        logger.info(f"Run folder: {self._run.folder}")

    def _resume(self) -> list[dict[str, Any]]:
        notes = self._run.load_checkpoint(self._step.state())
        if notes["scaler"]:
            self._step.scaler.load_state_dict(notes["scaler"])
        self._run.save_results(self._model, notes["metrics"])  # a crash may have come between the two
        logger.info("%d of %d epochs are already done", len(notes["metrics"]), self._epochs)
        return notes["metrics"]

    def _save(self, metrics: list[dict[str, Any]]) -> None:
        state = self._step.state()
        if not torch.stack([tensor.isfinite().all() for tensor in state.values()]).all():
            raise self._diverged("a weight", len(metrics))
        self._run.evaluation.unlink(missing_ok=True)  # it was of the earlier weights
        self._run.save_checkpoint(state, {"metrics": metrics, "scaler": self._step.scaler.state_dict()})
        self._run.save_results(self._model, metrics)

    def _diverged(self, what: str, epoch: int) -> ValueError:
        return ValueError(f"{what} is not finite in epoch {epoch}, which was not saved; try a lower --lr")

    def _train_epoch(self, epoch: int) -> tuple[float, float, float]:
        """The mean loss, images per second, and the share of time spent waiting for data."""
        loader, meter = self._loader, Meter(self.device)
        loader.set_epoch(epoch)
        steps, earlier = len(loader), epoch * len(loader)
        interval = _GPU_STEPS_BETWEEN_READINGS if self.device.type == "cuda" else 1
        total = torch.zeros((), device=self.device)
        with progress(f"Epoch {epoch + 1}/{self._epochs}", steps) as show:
            for done, (images, labels, draws) in enumerate(meter.timing(loader.with_draws()), 1):
                lr = self._config.lr * (1 + math.cos(math.pi * (earlier + done - 1) / self._total_steps)) / 2
                total += self._step(images, labels, draws.ids, lr)
                if done % interval == 0 or done == steps:
                    elapsed, data_wait = meter.read()
                    figures = total.item() / done, done * loader.batch_size / elapsed, data_wait
                    if not math.isfinite(figures[0]):
                        raise self._diverged("the loss", epoch + 1)
                    show(done, self._status(*figures, earlier + done))
        return figures

    def _status(self, loss: float, images_per_s: float, data_wait: float, steps_done: int) -> str:
        left = time_left((self._total_steps - steps_done) * self._loader.batch_size / images_per_s)
        return f"loss {loss:.3f}, {images_per_s:,.0f} images/s, {data_wait:.0%} waiting for data, {left}"
