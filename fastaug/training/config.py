"""The settings of a training run, which are also the options of `fastaug train`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from fastaug.augment import checks
from fastaug.augment.mixers import CutMix, FMix, Mixer, Mixup, ResizeMix, RMix
from fastaug.kernels.backends import check_backend
from fastaug.pipelines.choosing import PIPELINES
from fastaug.training.baselines import IAT, PGDAT, TRADES, AugMixJSD, Mixed, Standard
from fastaug.training.data import stored_name
from fastaug.training.methods import AugRmixAT, Method
from fastaug.training.models import check_model_name
from fastaug.training.own_models import is_import_path
from fastaug.training.precision import PRECISIONS
from fastaug.training.recipes import RECIPES
from fastaug.training.tensorboard import require_tensorboard

# These say where and how a run is computed, so they may change when it resumes.
EXECUTION = ("out", "device", "pipeline", "backend", "precision", "graphs", "compile", "tensorboard")
_SYNTHETIC_SCALE = ("wrn-10-1", 6)
Switch = Literal["auto", "on", "off"]


@dataclass(frozen=True)
class TrainConfig:
    """Train a classifier. On real data the defaults are the AugRmixAT paper's recipe."""

    recipe: str | None = None
    """The paper's data, model and epochs: cifar10, cifar100, tiny-imagenet or lambda-sweep; or small."""
    data: str | None = None
    """A path, cifar10, cifar100 or tiny-imagenet. Without it, a small synthetic data set."""
    method: str = "augrmixat"
    """augrmixat, standard, mixup, cutmix, resizemix, fmix, rmix, augmix, pgdat, trades or iat."""
    model: str | None = None
    """wrn-D-K, preact-resnet18, resnet18, resnet50, or your own as package.module:function, which is called
    with num_classes=. By default wrn-34-10; on synthetic data wrn-10-1."""
    epochs: int | None = None
    """By default 200; on synthetic data 6."""
    batch_size: int = 128
    """Images in each step of each rank. What is left over at the end of an epoch is skipped."""
    lr: float = 0.1
    """SGD's first learning rate. It falls to 0 along a cosine."""
    momentum: float = 0.9
    """SGD's momentum."""
    weight_decay: float = 5e-4
    """Applies to all parameters."""
    lambda1: float = 1.0
    """AugRmixAT's weight of the JS loss on the AugMix view."""
    lambda2: float = 1.0
    """AugRmixAT's weight of the JS loss on the adversarial view."""
    beta: float = 6.0
    """TRADES's weight of the KL loss, which its paper calls 1/lambda."""
    alpha: float = 1.0
    """Mixers draw their share from Beta(alpha, alpha)."""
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
    graphs: Switch = "auto"
    """On a GPU, replay the attack and the update as CUDA graphs. auto does so for the built-in models."""
    compile: Switch = "auto"
    """Use torch.compile. auto does so for long runs of the built-in models on sm_80 and newer."""
    tensorboard: bool = False
    """Also log each epoch to the run's tensorboard folder."""

    def resolved(self) -> "TrainConfig":
        """Checked, and with the defaults that depend on the recipe or the data filled in."""
        data = None if self.data is None else os.fspath(self.data)
        model, epochs = _SYNTHETIC_SCALE
        if self.recipe is not None or data is not None:
            named = self.recipe or ("tiny-imagenet" if data == "tiny-imagenet" else "cifar10")
            recipe = RECIPES[checks.choice("recipe", named, RECIPES)]
            data, model, epochs = (
                stored_name(recipe.data if data is None else data),
                recipe.model,
                recipe.epochs,
            )
        if self.model is not None:
            model = self.model if is_import_path(self.model) else check_model_name(self.model)
        self._check()
        epochs = epochs if self.epochs is None else checks.integer("epochs", self.epochs)
        return replace(self, data=data, model=model, epochs=epochs)

    def _check(self) -> None:
        checks.choice("precision", self.precision, ("auto", *PRECISIONS))
        checks.choice("pipeline", self.pipeline, PIPELINES)
        checks.number("momentum", checks.positive("momentum", self.momentum), 0, 1)
        checks.number("weight_decay", self.weight_decay, low=0)
        checks.number("eps, in units of pixels in [0, 1],", self.eps, 0, 1)
        checks.positive("lr", self.lr)
        for name in ("batch_size", "size", "limit"):
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name))
        for name in ("graphs", "compile"):
            checks.choice(name, getattr(self, name), get_args(Switch))
        check_backend(self.backend)
        self.create_method(num_classes=2)
        if self.tensorboard:
            require_tensorboard()

    def create_method(self, num_classes: int) -> Method:
        return METHODS[checks.choice("method", self.method, METHODS)](self, num_classes)

    def identity(self) -> dict[str, Any]:
        """The resolved settings that define what is learnt."""
        names = [field.name for field in fields(TrainConfig) if field.name not in ("recipe", *EXECUTION)]
        return {name: getattr(self, name) for name in names}


def _attack(config: TrainConfig) -> dict[str, Any]:
    return {"eps": config.eps, "step_size": config.step_size, "steps": config.steps}


def _mixed(mixer: Callable[..., Mixer]) -> Callable[[TrainConfig, int], Method]:
    return lambda config, classes: Mixed(mixer(classes, config.alpha, backend=config.backend))


METHODS: dict[str, Callable[[TrainConfig, int], Method]] = {
    "augrmixat": lambda config, classes: AugRmixAT(
        classes, config.lambda1, config.lambda2, alpha=config.alpha, backend=config.backend, **_attack(config)
    ),
    "standard": lambda config, classes: Standard(),
    "mixup": _mixed(Mixup),
    "cutmix": _mixed(CutMix),
    "resizemix": lambda config, classes: Mixed(ResizeMix(classes, backend=config.backend)),
    "fmix": _mixed(FMix),
    "rmix": _mixed(RMix),
    "augmix": lambda config, classes: AugMixJSD(backend=config.backend),
    "pgdat": lambda config, classes: PGDAT(**_attack(config)),
    "trades": lambda config, classes: TRADES(config.beta, **_attack(config)),
    "iat": lambda config, classes: IAT(classes, config.alpha, backend=config.backend, **_attack(config)),
}
