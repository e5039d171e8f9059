"""From a run's settings to its model, its method and its step, whatever feeds them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.attacks.base import Attack
from fastaug.common.precision import default_precision, without_tf32
from fastaug.common.ranks import rank, world_size
from fastaug.kernels.dispatch import default_backend
from fastaug.kernels.draws import derive_seed
from fastaug.methods.base import Batch, DataShape, Method
from fastaug.models.by_name import is_built_in, model_named
from fastaug.models.custom import choose_layout
from fastaug.models.timm_models import is_timm
from fastaug.models.weight_files import load_weights
from fastaug.runs.folder import Run, check_fit
from fastaug.training.averaging import WeightAverage
from fastaug.training.optimizer import OPTIMIZERS, SCHEDULES, OptimizerFactory
from fastaug.training.registry import row_of
from fastaug.training.settings.options import RunSpec
from fastaug.training.step import TrainStep

_STEPS_WORTH_COMPILING = 5000  # compiling takes a minute or more


@dataclass(frozen=True)
class OwnParts:
    """Objects that take the place of what the options name."""

    model: nn.Module | None = None
    method: Method | None = None
    optimizer: OptimizerFactory | None = None


def attack_of(method: Method | None) -> Attack | None:
    return next((each for each in method.modules() if isinstance(each, Attack)), None) if method else None


def seed_torch(seed: int, device: torch.device) -> None:
    """Torch's own generators, which initialisation and dropout use."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def cudnn_set(**choices: bool) -> Iterator[None]:
    """Unlike `cudnn.flags`, this leaves alone what it does not name."""
    with ExitStack() as restore:
        for name, choice in choices.items():
            restore.callback(setattr, torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
            setattr(torch.backends.cudnn, name, choice)
        yield


@contextmanager
def training_on(device: torch.device, precision: str = "auto") -> Iterator[None]:
    """Torch's settings and generators are put back afterwards."""
    gpus = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(torch.cuda.device(gpus[0] if gpus else -1))
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if not (torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()):
            stack.enter_context(cudnn_set(benchmark=True))  # its choice may differ from run to run
        if precision == "fp32":
            stack.enter_context(without_tf32())
        yield


def _compiling_may_pay(device: torch.device, steps: int) -> bool:
    """On a CPU it gains nothing. It makes Triton kernels, so it needs a card and a C compiler for those."""
    modern_gpu = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return modern_gpu and steps >= _STEPS_WORTH_COMPILING and default_backend(device) == "triton"


def _switch(setting: str, automatic: bool) -> bool:
    return automatic if setting == "auto" else setting == "on"


def _start_from(run: Run, model: nn.Module, classes: int) -> None:
    """With another number of classes, the layers whose size depends on it start afresh."""
    stored, live, before = run.read_weights(), model.state_dict(), len(run.settings()["classes"])
    for name, tensor in live.items():
        if (
            tensor.ndim
            and name in stored
            and (len(stored[name]), len(tensor)) == (before, classes) != (classes, classes)
        ):
            stored[name] = tensor
    check_fit(stored, live, run.weights)
    model.load_state_dict(stored)


def _ready_model(spec: RunSpec, data: DataShape, model: nn.Module | None) -> nn.Module:
    task = spec.task
    if model is None:
        shape: dict[str, Any] = {"channels": data.image[0], "size": spec.data.size}
        model = model_named(
            task.model, data.classes, pretrained=task.pretrained, weights=task.weights, **shape
        )
    elif task.weights is not None:
        load_weights(model, task.weights)
    if task.init is not None:
        _start_from(Run(task.init, together=True), model, data.classes)
    model.to(spec.device).train()
    if not is_built_in(task.model):
        blank = torch.zeros(2, *data.image, device=spec.device)
        choose_layout(model, blank.contiguous(memory_format=torch.channels_last), data.classes)
    return model


class Learner:
    """Trains the model that `spec` names by the method that it names, or else those of `own`."""

    def __init__(
        self, spec: RunSpec, data: DataShape, steps_per_epoch: int, own: OwnParts | None = None
    ) -> None:
        own, runtime, update = own or OwnParts(), spec.runtime, spec.optimizer
        self.spec, self.device, self.total_steps = spec, spec.device, update.epochs * steps_per_epoch
        self.method = own.method or row_of(spec.task.method).build(
            spec, data.classes, (data.image[1], data.image[2])
        )
        seed_torch(derive_seed(spec.task.seed, "weights"), self.device)
        model = _ready_model(spec, data, own.model)
        self.network = self.method.network(model).to(self.device)  # the one that is trained
        self.method.setup(data)
        self.precision = default_precision(self.device) if runtime.precision == "auto" else runtime.precision
        # A graph would freeze what a user's code decides in Python, and DALI takes its plans from the host.
        known = own.method is None and (is_built_in(spec.task.model) or is_timm(spec.task.model))
        one_size = not spec.lessons.small_until  # each size would be compiled anew
        make, reads = OPTIMIZERS[update.optimizer]
        self.step = TrainStep(
            self.network,
            self.method,
            own.optimizer or partial(make, **{name: getattr(update, name) for name in reads}),
            precision=self.precision,
            clip=update.clip,
            accumulate=update.accumulate,
            seed=spec.task.seed,
            graphs=_switch(runtime.graphs, known and runtime.backend != "dali"),
            compile=_switch(
                runtime.compile, known and one_size and _compiling_may_pay(self.device, self.total_steps)
            ),
            data_parallel=world_size() > 1,
            unused_weights=own.method is not None or not is_built_in(spec.task.model),
        )
        decay = self.method.average_decay if update.average is None else update.average
        self.average = WeightAverage(model, decay) if decay else None
        self.model = self.average.model if self.average else model  # the one that is measured and kept

    @property
    def attack(self) -> Attack | None:
        return attack_of(self.method)

    def take_step(self, batch: Batch, number: int) -> Tensor:
        """The step that follows `number` others. Returns its loss without waiting for it."""
        seed_torch(derive_seed(self.spec.task.seed, rank(), number), self.device)
        self.method.progress = done = number / self.total_steps
        update = self.spec.optimizer
        risen = min((number + 1) / max(update.lr_warm_up * self.total_steps, 1), 1)
        loss = self.step(batch, risen * SCHEDULES[update.schedule](done))
        if self.average:
            self.average.update(number)
        return loss

    def state(self) -> dict[str, Any]:
        return self.step.state() | {"average": self.model.state_dict() if self.average else {}}

    def load(self, state: Mapping[str, Any]) -> None:
        self.step.load(state)
        if self.average:
            self.model.load_state_dict(state["average"])
