"""Fused image augmentation and adversarial training for PyTorch."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported at its first use, so that a program waits only for what it needs.
_EXPORTS = {
    "augment.augmix": ("AugMix",),
    "augment.basic": ("Cutout", "Normalize", "Op", "RandomCrop", "RandomHorizontalFlip"),
    "augment.color": ("ColorJitter", "GaussianBlur", "RandomGrayscale"),
    "augment.framing": ("CenterCrop", "RandomResizedCrop", "Resize"),
    "augment.mixers": ("CutMix", "FMix", "Mixup", "ResizeMix", "RMix"),
    "augment.policies": (
        "AutoAugment",
        "FixMatchAugment",
        "HeavyAugment",
        "RandAugment",
        "TrivialAugmentWide",
    ),
    "augment.policy_files": ("load_policy",),
    "augment.random_apply": ("RandomApply",),
    "augment.transform": ("Compose",),
    "benchmarking.running": ("benchmark",),
    "evaluation": ("evaluate",),
    "pipelines": ("Loader",),
    "training.attacks": ("PGD",),
    "training.baselines": ("IAT", "PGDAT", "TRADES", "AugMixJSD"),
    "training.dualaug": ("DualAug",),
    "training.losses": ("js_divergence", "soft_cross_entropy"),
    "training.methods": ("AugRmixAT",),
    "training.models": ("create_model",),
    "training.runs": ("load_model",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBPACKAGES = ("augment", "evaluation", "kernels", "pipelines", "training")

if TYPE_CHECKING:  # the same names, for type checkers and editors
    from fastaug.augment.augmix import AugMix as AugMix
    from fastaug.augment.basic import Cutout as Cutout
    from fastaug.augment.basic import Normalize as Normalize
    from fastaug.augment.basic import Op as Op
    from fastaug.augment.basic import RandomCrop as RandomCrop
    from fastaug.augment.basic import RandomHorizontalFlip as RandomHorizontalFlip
    from fastaug.augment.color import ColorJitter as ColorJitter
    from fastaug.augment.color import GaussianBlur as GaussianBlur
    from fastaug.augment.color import RandomGrayscale as RandomGrayscale
    from fastaug.augment.framing import CenterCrop as CenterCrop
    from fastaug.augment.framing import RandomResizedCrop as RandomResizedCrop
    from fastaug.augment.framing import Resize as Resize
    from fastaug.augment.mixers import CutMix as CutMix
    from fastaug.augment.mixers import FMix as FMix
    from fastaug.augment.mixers import Mixup as Mixup
    from fastaug.augment.mixers import ResizeMix as ResizeMix
    from fastaug.augment.mixers import RMix as RMix
    from fastaug.augment.policies import AutoAugment as AutoAugment
    from fastaug.augment.policies import FixMatchAugment as FixMatchAugment
    from fastaug.augment.policies import HeavyAugment as HeavyAugment
    from fastaug.augment.policies import RandAugment as RandAugment
    from fastaug.augment.policies import TrivialAugmentWide as TrivialAugmentWide
    from fastaug.augment.policy_files import load_policy as load_policy
    from fastaug.augment.random_apply import RandomApply as RandomApply
    from fastaug.augment.transform import Compose as Compose
    from fastaug.benchmarking.running import benchmark as benchmark
    from fastaug.evaluation import evaluate as evaluate
    from fastaug.pipelines import Loader as Loader
    from fastaug.training.attacks import PGD as PGD
    from fastaug.training.baselines import IAT as IAT
    from fastaug.training.baselines import PGDAT as PGDAT
    from fastaug.training.baselines import TRADES as TRADES
    from fastaug.training.baselines import AugMixJSD as AugMixJSD
    from fastaug.training.dualaug import DualAug as DualAug
    from fastaug.training.losses import js_divergence as js_divergence
    from fastaug.training.losses import soft_cross_entropy as soft_cross_entropy
    from fastaug.training.methods import AugRmixAT as AugRmixAT
    from fastaug.training.models import create_model as create_model
    from fastaug.training.runs import load_model as load_model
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
