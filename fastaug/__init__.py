"""Fused image augmentation and adversarial training for PyTorch."""

from fastaug.augment.augmix import AugMix
from fastaug.augment.basic import Cutout, Normalize, Op, RandomCrop, RandomHorizontalFlip
from fastaug.augment.framing import CenterCrop, RandomResizedCrop, Resize
from fastaug.augment.mixers import CutMix, FMix, Mixup, ResizeMix, RMix
from fastaug.augment.transform import Compose
from fastaug.evaluation import evaluate
from fastaug.pipelines import Loader
from fastaug.training.attacks import PGD
from fastaug.training.baselines import IAT, PGDAT, TRADES, AugMixJSD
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
    "CenterCrop",
    "Compose",
    "CutMix",
    "Cutout",
    "FMix",
    "Loader",
    "Mixup",
    "Normalize",
    "Op",
    "RMix",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "ResizeMix",
    "create_model",
    "evaluate",
    "js_divergence",
    "load_model",
    "soft_cross_entropy",
]
