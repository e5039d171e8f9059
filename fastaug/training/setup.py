"""From a run's settings to its loaders, its model and its step."""

import logging
from types import SimpleNamespace as Settings

from fastaug.common.ranks import world_size
from fastaug.kernels.dispatch import check_backend, default_backend
from fastaug.pipelines.presets import evaluation_loader, has_held_out_split, open_data
from fastaug.training.learner import Learner
from fastaug.training.registry import METHODS

_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
logger = logging.getLogger("fastaug")


class Setup(Learner):
    """What a run's settings come to on their device."""

    def __init__(self, settings: Settings) -> None:
        task, source = METHODS[settings.method], open_data(settings.data)
        if len(source.classes) < 2:
            raise ValueError(f"{source.name} has only one class; a classifier needs at least two")
        self.feed = task.feed(settings, source)
        self.loader, self.classes = self.feed.loader, source.classes
        self.held_out = has_held_out_split(settings.data)
        self.validation = evaluation_loader(
            open_data(settings.data, "test", source.classes) if self.held_out else source,
            batch_size=settings.batch_size,
            limit=settings.limit or (None if self.held_out else _STAND_IN_SAMPLES),
            size=settings.size,
            device=settings.device,
            pipeline=settings.pipeline,
        )
        for loader in (*self.feed.loaders, self.validation):
            loader.preload()  # so that a damaged file is named before it can cost an epoch
        self.data_facts = {
            "classes": self.classes,
            "channels": self.loader.image_shape[0],
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
        }
        super().__init__(settings, len(self.classes), self.loader.image_shape, len(self.loader))
        self.execution = {
            "device": str(self.device),
            "pipeline": self.loader.pipeline,
            "backend": check_backend(settings.backend) or default_backend(self.device),
            "precision": self.precision,
            "graphs": self.step.graphs,
            "compile": self.compile,
        }

    def announce(self) -> None:
        settings, loader, how = self.settings, self.loader, self.execution
        _, height, width = loader.image_shape
        logger.info(
            f"Training {settings.model} with {settings.method} on {settings.data or 'synthetic data'}: "
            f"{loader.num_samples:,} images of {height}x{width} in {len(self.classes)} classes"
        )
        where = how["device"] if world_size() == 1 else f"{world_size()} {self.device.type} ranks"
        extras = ", CUDA graphs" * self.step.graphs + ", torch.compile" * bool(how["compile"])
        logger.info(
            f"On {where} in {self.precision}, with the {how['backend']} back end "
            f"and the {how['pipeline']} pipeline{extras}"
        )
