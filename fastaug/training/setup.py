"""From a run's settings to its loaders, its model and its step."""

import logging
from typing import Any

import torch

from fastaug.kernels.backends import check_backend, default_backend
from fastaug.kernels.draws import derive_seed
from fastaug.training.config import TrainConfig
from fastaug.training.data import evaluation_loader, has_held_out_split, open_data, training_loader
from fastaug.training.distributed import world_size
from fastaug.training.models import create_model
from fastaug.training.own_models import choose_layout, import_model, is_import_path
from fastaug.training.precision import default_precision
from fastaug.training.step import TrainStep

_STEPS_WORTH_COMPILING = 5000  # compiling takes a minute or more
_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
logger = logging.getLogger("fastaug")


def seed_torch(seed: int, device: torch.device) -> None:
    """Torch's own generators, which initialisation and dropout use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _compiling_pays(device: torch.device, steps: int) -> bool:
    """On a CPU it gains nothing, and below sm_80 its Triton kernels are unsupported."""
    modern_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return modern_gpu and steps >= _STEPS_WORTH_COMPILING


def _switch(setting: str, automatic: bool) -> bool:
    return automatic if setting == "auto" else setting == "on"


class Setup:
    """What a resolved configuration comes to on this device."""

    def __init__(self, config: TrainConfig, device: torch.device) -> None:
        assert config.model is not None and config.epochs is not None
        self.config, self.device, self.epochs = config, device, config.epochs
        self._open_data()
        classes, shape = self.loader.classes, self.loader.image_shape
        self.data_facts = {
            "classes": classes,
            "channels": shape[0],
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
        }
        self.total_steps = self.epochs * len(self.loader)

        seed_torch(derive_seed(config.seed, "weights"), device)
        # A graph would freeze whatever a user's model decides in Python.
        built_in = not is_import_path(config.model)
        if built_in:
            self.model: torch.nn.Module = create_model(config.model, len(classes), channels=shape[0]).to(
                device
            )
        else:
            self.model = import_model(config.model, len(classes)).to(device).train()
            blank = torch.zeros(2, *shape, device=device).contiguous(memory_format=torch.channels_last)
            choose_layout(self.model, blank, len(classes))
        self.precision = default_precision(device) if config.precision == "auto" else config.precision
        compile = _switch(config.compile, built_in and _compiling_pays(device, self.total_steps))
        self.step = TrainStep(
            self.model,
            config.create_method(len(classes)),
            precision=self.precision,
            momentum=config.momentum,
            weight_decay=config.weight_decay,
            seed=config.seed,
            graphs=_switch(config.graphs, built_in),
            compile=compile,
            data_parallel=world_size() > 1,
        )
        self.execution = {
            "device": str(device),
            "pipeline": self.loader.pipeline,
            "backend": check_backend(config.backend) or default_backend(device),
            "precision": self.precision,
            "graphs": self.step.graphs,
            "compile": compile,
        }

    def _open_data(self) -> None:
        config = self.config
        source = open_data(config.data)
        if len(source.classes) < 2:
            raise ValueError(f"{source.name} has only one class; a classifier needs at least two")
        share = min(len(source), config.limit or len(source)) // world_size()
        if not share:
            raise ValueError(f"there are fewer training images than the {world_size()} ranks")
        common: dict[str, Any] = {"size": config.size, "device": self.device, "pipeline": config.pipeline}
        self.loader = training_loader(
            source,
            batch_size=min(config.batch_size, share),
            flip=config.flip,
            backend=config.backend,
            limit=config.limit,
            seed=config.seed,
            **common,
        )
        self.held_out = has_held_out_split(config.data)
        self.validation = evaluation_loader(
            open_data(config.data, "test", source.classes) if self.held_out else source,
            batch_size=config.batch_size,
            limit=config.limit or (None if self.held_out else _STAND_IN_SAMPLES),
            **common,
        )

    def announce(self) -> None:
        config, loader, how = self.config, self.loader, self.execution
        _, height, width = loader.image_shape
        logger.info(
            f"Training {config.model} with {config.method} on {config.data or 'synthetic data'}: "
            f"{loader.num_samples:,} images of {height}x{width} in {len(loader.classes)} classes"
        )
        where = how["device"] if world_size() == 1 else f"{world_size()} {self.device.type} ranks"
        extras = ", CUDA graphs" * self.step.graphs + ", torch.compile" * bool(how["compile"])
        logger.info(
            f"On {where} in {self.precision}, with the {how['backend']} back end "
            f"and the {how['pipeline']} pipeline{extras}"
        )
