"""Fused image augmentation and adversarial training for PyTorch."""

from fastaug.augment.augmix import AugMix
from fastaug.augment.basic import Cutout, Normalize, Op, RandomCrop, RandomHorizontalFlip
from fastaug.augment.color import ColorJitter, GaussianBlur, RandomGrayscale
from fastaug.augment.framing import CenterCrop, RandomResizedCrop, Resize
from fastaug.augment.mixers import CutMix, FMix, Mixup, ResizeMix, RMix
from fastaug.augment.policies import (
    AutoAugment,
    FixMatchAugment,
    HeavyAugment,
    RandAugment,
    TrivialAugmentWide,
)
from fastaug.augment.policy_files import load_policy
from fastaug.augment.random_apply import RandomApply
from fastaug.augment.transform import Compose
from fastaug.evaluation import evaluate
from fastaug.pipelines import Loader
from fastaug.training.attacks import PGD
from fastaug.training.baselines import IAT, PGDAT, TRADES, AugMixJSD
from fastaug.training.dualaug import DualAug
from fastaug.training.losses import js_divergence, soft_cross_entropy
from fastaug.training.methods import AugRmixAT
from fastaug.training.models import create_model
from fastaug.training.runs import load_model

__version__ = "0.1.0"
__all__ = [
    "IAT",
    "PGD",
    "PGDAT",
    "TRADES",
    "AugMix",
    "AugMixJSD",
    "AugRmixAT",
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Cutout",
    "DualAug",
    "FMix",
    "FixMatchAugment",
    "GaussianBlur",
    "HeavyAugment",
    "Loader",
    "Mixup",
    "Normalize",
    "Op",
    "RMix",
    "RandAugment",
    "RandomApply",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ResizeMix",
    "TrivialAugmentWide",
    "create_model",
    "evaluate",
    "js_divergence",
    "load_model",
    "load_policy",
    "soft_cross_entropy",
]
