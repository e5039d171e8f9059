"""From a run's settings to its loaders, its model and its step."""

import logging
from types import SimpleNamespace as Settings

import torch
from torch import Tensor, nn

from fastaug.kernels.backends import check_backend, default_backend
from fastaug.kernels.draws import derive_seed
from fastaug.training.averaging import Average
from fastaug.training.data import evaluation_loader, has_held_out_split, open_data
from fastaug.training.distributed import world_size
from fastaug.training.models import create_model
from fastaug.training.own_models import choose_layout, import_model, is_import_path
from fastaug.training.precision import default_precision
from fastaug.training.step import TrainStep, prefixed
from fastaug.training.tasks import METHODS

_STEPS_WORTH_COMPILING = 5000  # compiling takes a minute or more
_STAND_IN_SAMPLES = 5000  # training images that measure accuracy where none are held out
_STEP_SETTINGS = ("lr", "momentum", "nesterov", "weight_decay", "clip", "seed")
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
    """What a run's settings come to on their device."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.device = settings, settings.device
        task, source = METHODS[settings.method], open_data(settings.data)
        if len(source.classes) < 2:
            raise ValueError(f"{source.name} has only one class; a classifier needs at least two")
        self.feed = task.feed(settings, source)
        self.loader, self.classes = self.feed.loader, source.classes
        self.total_steps = settings.epochs * len(self.loader)
        self.held_out = has_held_out_split(settings.data)
        self.validation = evaluation_loader(
            open_data(settings.data, "test", source.classes) if self.held_out else source,
            batch_size=settings.batch_size,
            limit=settings.limit or (None if self.held_out else _STAND_IN_SAMPLES),
            size=settings.size,
            device=self.device,
            pipeline=settings.pipeline,
        )
        channels, height, width = self.loader.image_shape
        self.data_facts = {
            "classes": self.classes,
            "channels": channels,
            "samples": self.loader.num_samples,
            "held_out": self.held_out,
        }
        self.method = task.build(settings, len(self.classes), (height, width))
        seed_torch(derive_seed(settings.seed, "weights"), self.device)
        self._build_step(self._new_model())

    def _new_model(self) -> nn.Module:
        name, shape = self.settings.model, self.loader.image_shape
        if not is_import_path(name):
            return create_model(name, len(self.classes), channels=shape[0]).to(self.device)
        model = import_model(name, len(self.classes)).to(self.device).train()
        blank = torch.zeros(2, *shape, device=self.device).contiguous(memory_format=torch.channels_last)
        choose_layout(model, blank, len(self.classes))
        return model

    def _build_step(self, model: nn.Module) -> None:
        settings, device = self.settings, self.device
        self.precision = default_precision(device) if settings.precision == "auto" else settings.precision
        built_in = not is_import_path(settings.model)  # a graph would freeze what another decides in Python
        compile = _switch(settings.compile, built_in and _compiling_pays(device, self.total_steps))
        self.step = TrainStep(
            self.method.network(model).to(device),
            self.method,
            precision=self.precision,
            graphs=_switch(settings.graphs, built_in),
            compile=compile,
            data_parallel=world_size() > 1,
            **{name: getattr(settings, name) for name in _STEP_SETTINGS},
        )
        self.average = Average(model, self.method.average_decay) if self.method.average_decay else None
        self.model = self.average.model if self.average else model  # the one that is measured and kept
        self.execution = {
            "device": str(device),
            "pipeline": self.loader.pipeline,
            "backend": check_backend(settings.backend) or default_backend(device),
            "precision": self.precision,
            "graphs": self.step.graphs,
            "compile": compile,
        }

    def state(self) -> dict[str, Tensor]:
        return self.step.state() | (prefixed("average", self.model.state_dict()) if self.average else {})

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
