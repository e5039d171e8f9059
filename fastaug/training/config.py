"""The settings of a training run, which are also the options of `fastaug train`."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fastaug.augment import checks
from fastaug.kernels.backends import check_backend
from fastaug.training.data import stored_name
from fastaug.training.methods import AugRmixAT, Method, Standard
from fastaug.training.models import check_model_name
from fastaug.training.precision import PRECISIONS

# These say where and how a run is computed, so they may change when it resumes.
EXECUTION = ("out", "device", "pipeline", "backend", "precision", "graphs", "compile")
_PAPER_SCALE, _SYNTHETIC_SCALE = ("wrn-34-10", 200), ("wrn-10-1", 8)


@dataclass(frozen=True)
class TrainConfig:
    """Train a classifier. On real data the defaults are the AugRmixAT paper's recipe."""

    data: str | None = None
    """A path, cifar10, cifar100 or tiny-imagenet. Without it, a small synthetic data set."""
    method: str = "augrmixat"
    """augrmixat or standard."""
    model: str | None = None
    """wrn-D-K, preact-resnet18, resnet18 or resnet50. By default wrn-34-10; on synthetic data wrn-10-1."""
    epochs: int | None = None
    """By default 200; on synthetic data 8."""
    batch_size: int = 128
    """Images in each step. What is left over at the end of an epoch is skipped."""
    lr: float = 0.1
    """SGD's first learning rate. It falls to 0 along a cosine."""
    momentum: float = 0.9
    """SGD's momentum."""
    weight_decay: float = 5e-4
    """Applies to all parameters."""
    lambda1: float = 1.0
    """Weight of the JS loss on the AugMix view."""
    lambda2: float = 1.0
    """Weight of the JS loss on the adversarial view."""
    eps: float = 0.031
    """Radius of the attack, for pixels in [0, 1]."""
    step_size: float = 0.007
    """Size of each step of the training attack."""
    steps: int = 10
    """Number of steps of the training attack."""
    size: int | None = None
    """Train at this side length. Needed if the images differ in size."""
    flip: bool = True
    """Mirror half of the images. Switch it off for digits and text."""
    limit: int | None = None
    """Use a class-balanced subset of this many images from each split."""
    seed: int = 0
    """Fixes the first weights, the order and every draw."""
    out: Path | None = None
    """The run folder. By default one under runs/, named after these settings."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""
    pipeline: str = "auto"
    """auto, resident, stream, dali or ffcv."""
    backend: str = "auto"
    """What runs the augmentation: auto, triton, numba, kornia or dali."""
    precision: str = "auto"
    """auto, bf16, fp16 or fp32."""
    graphs: bool = True
    """On a GPU, replay the attack and the update as CUDA graphs."""
    compile: Literal["auto", "on", "off"] = "auto"
    """Whether to torch.compile the model. auto does so for long runs on sm_80 and newer."""

    def resolved(self) -> "TrainConfig":
        """Checked, and with the defaults that depend on the data filled in."""
        model, epochs = _SYNTHETIC_SCALE if self.data is None else _PAPER_SCALE
        checks.choice("precision", self.precision, ("auto", *PRECISIONS))
        checks.choice("compile", self.compile, ("auto", "on", "off"))
        checks.number("momentum", checks.positive("momentum", self.momentum), 0, 1)
        checks.number("weight_decay", self.weight_decay, low=0)
        checks.positive("lr", self.lr)
        checks.integer("batch_size", self.batch_size)
        for name in ("size", "limit"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name))
        checks.number("eps, in units of pixels in [0, 1],", self.eps, 0, 1)
        check_backend(self.backend)
        self.create_method(num_classes=2)
        return replace(
            self,
            data=None if self.data is None else stored_name(os.fspath(self.data)),
            model=model if self.model is None else check_model_name(self.model),
            epochs=epochs if self.epochs is None else checks.integer("epochs", self.epochs),
        )

    def create_method(self, num_classes: int) -> Method:
        return METHODS[checks.choice("method", self.method, METHODS)](self, num_classes)

    def recipe(self) -> dict[str, Any]:
        """The settings that define what is learnt."""
        return {name: value for name, value in asdict(self).items() if name not in EXECUTION}


def _augrmixat(config: TrainConfig, num_classes: int) -> Method:
    return AugRmixAT(
        num_classes,
        config.lambda1,
        config.lambda2,
        eps=config.eps,
        step_size=config.step_size,
        steps=config.steps,
        backend=config.backend,
    )


METHODS: dict[str, Callable[[TrainConfig, int], Method]] = {
    "augrmixat": _augrmixat,
    "standard": lambda config, num_classes: Standard(),
}
