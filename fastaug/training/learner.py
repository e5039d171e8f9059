"""From a run's settings to its model, its method and its step, whatever feeds them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace as Settings

import torch
from torch import Tensor, nn

from fastaug.common.precision import default_precision
from fastaug.common.ranks import rank_and_world_size, world_size
from fastaug.kernels.draws import derive_seed
from fastaug.models.builtin import create_model
from fastaug.models.custom import choose_layout, import_model, is_import_path
from fastaug.training.averaging import Average
from fastaug.training.optimizer import SCHEDULES
from fastaug.training.registry import METHODS
from fastaug.training.step import TrainStep, prefixed

_STEPS_WORTH_COMPILING = 5000  # compiling takes a minute or more
_STEP_SETTINGS = ("lr", "momentum", "nesterov", "weight_decay", "clip", "seed")


def seed_torch(seed: int, device: torch.device) -> None:
    """Torch's own generators, which initialisation and dropout use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def training_on(device: torch.device) -> Iterator[None]:
    gpus = [device.index] if device.type == "cuda" else []
    with (
        torch.cuda.device(gpus[0] if gpus else -1),
        torch.random.fork_rng(gpus),
        torch.backends.cudnn.flags(enabled=True, benchmark=True),
    ):
        yield


def _compiling_pays(device: torch.device, steps: int) -> bool:
    """On a CPU it gains nothing, and below sm_80 its Triton kernels are unsupported."""
    modern_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return modern_gpu and steps >= _STEPS_WORTH_COMPILING


def _switch(setting: str, automatic: bool) -> bool:
    return automatic if setting == "auto" else setting == "on"


def _ready_model(
    settings: Settings, classes: int, image_shape: Sequence[int], own: nn.Module | None
) -> nn.Module:
    if own is None and not is_import_path(settings.model):
        return create_model(settings.model, classes, channels=image_shape[0]).to(settings.device)
    model = (import_model(settings.model, classes) if own is None else own).to(settings.device).train()
    blank = torch.zeros(2, *image_shape, device=settings.device)
    choose_layout(model, blank.contiguous(memory_format=torch.channels_last), classes)
    return model


class Learner:
    """Trains the model that the settings name, or `own`, on batches of (C, H, W) images."""

    def __init__(
        self,
        settings: Settings,
        classes: int,
        image_shape: Sequence[int],
        steps_per_epoch: int,
        own: nn.Module | None = None,
    ) -> None:
        self.settings, self.device = settings, settings.device
        self.total_steps = settings.epochs * steps_per_epoch
        self.method = METHODS[settings.method].build(settings, classes, (image_shape[1], image_shape[2]))
        seed_torch(derive_seed(settings.seed, "weights"), self.device)
        model = _ready_model(settings, classes, image_shape, own)
        self.precision = (
            default_precision(self.device) if settings.precision == "auto" else settings.precision
        )
        # A graph would freeze what another model decides in Python, and DALI takes its plans from the host.
        built_in = own is None and not is_import_path(settings.model)
        graphs = _switch(settings.graphs, built_in and settings.backend != "dali")
        self.compile = _switch(settings.compile, built_in and _compiling_pays(self.device, self.total_steps))
        self.network = self.method.network(model).to(self.device)  # the one that is trained
        self.step = TrainStep(
            self.network,
            self.method,
            precision=self.precision,
            graphs=graphs,
            compile=self.compile,
            data_parallel=world_size() > 1,
            **{name: getattr(settings, name) for name in _STEP_SETTINGS},
        )
        self.average = Average(model, self.method.average_decay) if self.method.average_decay else None
        self.model = self.average.model if self.average else model  # the one that is measured and kept

    def take_step(self, images: Tensor, labels: Tensor, ids: Tensor, number: int) -> Tensor:
        """The step that follows `number` others. Returns its loss without waiting for it."""
        settings = self.settings
        seed_torch(derive_seed(settings.seed, rank_and_world_size()[0], number), self.device)
        self.method.progress = done = number / self.total_steps
        loss = self.step(images, labels, ids, settings.lr * SCHEDULES[settings.schedule](done))
        if self.average:
            self.average.update(number)
        return loss

    def state(self) -> dict[str, Tensor]:
        return self.step.state() | (prefixed("average", self.model.state_dict()) if self.average else {})
