"""Fused image augmentation and adversarial training for PyTorch."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported at its first use, so that a program waits only for what it needs.
_EXPORTS = {
    "augment.augmix": ("AugMix",),
    "augment.pointwise": ("Cutout", "Normalize", "Op"),
    "augment.color": ("Grayscale", "ColorJitter", "GaussianBlur", "RandomGrayscale"),
    "augment.crops": (
        "Pad",
        "RandomVerticalFlip",
        "CenterCrop",
        "RandomCrop",
        "RandomHorizontalFlip",
        "RandomResizedCrop",
        "Resize",
    ),
    "augment.mixers": ("CutMix", "FMix", "Mixup", "ResizeMix", "RMix"),
    "augment.policies.published": (
        "AutoAugment",
        "FixMatchAugment",
        "HeavyAugment",
        "RandAugment",
        "TrivialAugmentWide",
    ),
    "augment.policies.files": ("load_policy",),
    "augment.random_apply": (
        "RandomChoice",
        "RandomApply",
    ),
    "augment.convert": ("convert",),
    "augment.erasing": ("RandomErasing",),
    "augment.geometry": (
        "RandomAffine",
        "RandomRotation",
    ),
    "augment.convert.timm_recipe": ("create_transform",),
    "augment.base": ("Compose", "Transform"),
    "profiler.api": ("benchmark",),
    "evaluation": ("evaluate",),
    "pipelines": ("Loader",),
    "attacks.base": ("Attack",),
    "pipelines.sources.base": ("Source",),
    "attacks.pgd": ("PGD",),
    "attacks.apgd": ("APGD",),
    "attacks.square": ("Square",),
    "methods.adversarial": ("IAT", "PGDAT", "TRADES"),
    "methods.base": ("Batch", "Method"),
    "methods.baselines": ("AugMixJSD",),
    "pipelines.presets": ("Preprocessing",),
    "training.trainer": ("train",),
    "training.muon": ("Muon",),
    "training.averaging": ("WeightAverage",),
    "methods.curriculum": ("Curriculum",),
    "methods.dualaug": ("DualAug",),
    "methods.losses": ("js_divergence", "soft_cross_entropy"),
    "methods.augrmixat": ("AugRmixAT",),
    "models.builtin": ("create_model",),
    "runs.folder": ("load_model",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = ("augment", "evaluation", "kernels", "pipelines", "training")

if TYPE_CHECKING:  # the same names, for type checkers and editors
    from fastaug.attacks.apgd import APGD as APGD
    from fastaug.attacks.base import Attack as Attack
    from fastaug.attacks.pgd import PGD as PGD
    from fastaug.attacks.square import Square as Square
    from fastaug.augment.augmix import AugMix as AugMix
    from fastaug.augment.base import Compose as Compose
    from fastaug.augment.base import Transform as Transform
    from fastaug.augment.color import ColorJitter as ColorJitter
    from fastaug.augment.color import GaussianBlur as GaussianBlur
    from fastaug.augment.color import Grayscale as Grayscale
    from fastaug.augment.color import RandomGrayscale as RandomGrayscale
    from fastaug.augment.convert import convert as convert
    from fastaug.augment.convert.timm_recipe import create_transform as create_transform
    from fastaug.augment.crops import CenterCrop as CenterCrop
    from fastaug.augment.crops import Pad as Pad
    from fastaug.augment.crops import RandomCrop as RandomCrop
    from fastaug.augment.crops import RandomHorizontalFlip as RandomHorizontalFlip
    from fastaug.augment.crops import RandomResizedCrop as RandomResizedCrop
    from fastaug.augment.crops import RandomVerticalFlip as RandomVerticalFlip
    from fastaug.augment.crops import Resize as Resize
    from fastaug.augment.erasing import RandomErasing as RandomErasing
    from fastaug.augment.geometry import RandomAffine as RandomAffine
    from fastaug.augment.geometry import RandomRotation as RandomRotation
    from fastaug.augment.mixers import CutMix as CutMix
    from fastaug.augment.mixers import FMix as FMix
    from fastaug.augment.mixers import Mixup as Mixup
    from fastaug.augment.mixers import ResizeMix as ResizeMix
    from fastaug.augment.mixers import RMix as RMix
    from fastaug.augment.pointwise import Cutout as Cutout
    from fastaug.augment.pointwise import Normalize as Normalize
    from fastaug.augment.pointwise import Op as Op
    from fastaug.augment.policies.files import load_policy as load_policy
    from fastaug.augment.policies.published import AutoAugment as AutoAugment
    from fastaug.augment.policies.published import FixMatchAugment as FixMatchAugment
    from fastaug.augment.policies.published import HeavyAugment as HeavyAugment
    from fastaug.augment.policies.published import RandAugment as RandAugment
    from fastaug.augment.policies.published import TrivialAugmentWide as TrivialAugmentWide
    from fastaug.augment.random_apply import RandomApply as RandomApply
    from fastaug.augment.random_apply import RandomChoice as RandomChoice
    from fastaug.evaluation import evaluate as evaluate
    from fastaug.methods.adversarial import IAT as IAT
    from fastaug.methods.adversarial import PGDAT as PGDAT
    from fastaug.methods.adversarial import TRADES as TRADES
    from fastaug.methods.augrmixat import AugRmixAT as AugRmixAT
    from fastaug.methods.base import Batch as Batch
    from fastaug.methods.base import Method as Method
    from fastaug.methods.baselines import AugMixJSD as AugMixJSD
    from fastaug.methods.curriculum import Curriculum as Curriculum
    from fastaug.methods.dualaug import DualAug as DualAug
    from fastaug.methods.losses import js_divergence as js_divergence
    from fastaug.methods.losses import soft_cross_entropy as soft_cross_entropy
    from fastaug.models.builtin import create_model as create_model
    from fastaug.pipelines import Loader as Loader
    from fastaug.pipelines.presets import Preprocessing as Preprocessing
    from fastaug.pipelines.sources.base import Source as Source
    from fastaug.profiler.api import benchmark as benchmark
    from fastaug.runs.folder import load_model as load_model
    from fastaug.training.averaging import WeightAverage as WeightAverage
    from fastaug.training.muon import Muon as Muon
    from fastaug.training.trainer import train as train
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"fastaug.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'fastaug' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"fastaug.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
