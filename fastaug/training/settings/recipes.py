"""Named settings, each with the runs that a study of it compares."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastaug.training.settings.options import Options

Rows = Mapping[str, Options]  # a run's name, and the options that set it apart


@dataclass(frozen=True)
class Recipe:
    options: Options
    rows: Rows
    robustness: bool = False  # whether a study measures more than clean accuracy
    evaluated: int | None = None  # held-out images; all of them by default
    corrupted: int | None = None  # images for each corruption and severity


def _augrmixat_rows(*weights: tuple[int, int]) -> Rows:
    return {
        f"AugRmixAT-{first}-{second}": {
            "method": "augrmixat",
            "lambda1": float(first),
            "lambda2": float(second),
        }
        for first, second in weights
    }


def _robust(data: str, model: str, rows: Rows, epochs: int = 200, **counts: int) -> Recipe:
    return Recipe({"data": data, "model": model, "epochs": epochs}, rows, robustness=True, **counts)


_COMPARISON: Rows = {
    "Standard": {"method": "standard"},
    "Mixup": {"method": "mixup"},
    "CutMix": {"method": "cutmix"},
    "AugMix": {"method": "augmix"},
    "PGD-AT": {"method": "pgdat"},
    "TRADES-1": {"method": "trades", "beta": 1.0},
    "TRADES-6": {"method": "trades", "beta": 6.0},
    "IAT": {"method": "iat"},
    **_augrmixat_rows((1, 1), (1, 32)),
}
_SHORTER_COMPARISON = {name: row for name, row in _COMPARISON.items() if name != "TRADES-1"}
_SWEEP = _augrmixat_rows(*((first, 1) for first in range(1, 6)), *((1, 2**power) for power in range(1, 6)))

_SELECTIONS: Rows = {
    "Basic": {"selection": "basic"},
    "Heavy-only": {"selection": "heavy"},
    "Random-choice": {"selection": "random"},
    "DualAug": {"selection": "detector"},
}
_ABLATION: Rows = {**_SELECTIONS, "DualAug-no-policy": {"selection": "detector", "policy": "none"}}
_DUALAUG: Options = {"method": "dualaug", "epochs": 200, "nesterov": True, "clip": 5.0}
_DUALAUG_IMAGENET: Options = {
    **_DUALAUG,
    "model": "resnet50",
    "size": 224,
    "epochs": 270,
    "policy": "autoaugment-imagenet",
    "cutout": 0.0,
    "lr": 0.8,
    "schedule": "imagenet",
    "weight_decay": 1e-4,
    "clip": 0.0,  # for 8 ranks of 128
}
_FIXMATCH: Options = {
    "method": "fixmatch",
    "data": "cifar10",
    "model": "wrn-28-2",
    "epochs": 9447,  # 2**20 steps
    "batch_size": 64,
    "lr": 0.03,
    "schedule": "fixmatch",
    "nesterov": True,
}
_SIMSIAM: Options = {
    "method": "simsiam",
    "data": "cifar10",
    "model": "resnet18-cifar",
    "epochs": 800,
    "probe_epochs": 100,
    "batch_size": 512,
    "lr": 0.06,
}
_SIMSIAM_IMAGENET: Options = {
    "method": "simsiam",
    "model": "resnet50",
    "size": 224,
    "epochs": 100,
    "probe_epochs": 90,
    "batch_size": 64,
    "lr": 0.1,
    "weight_decay": 1e-4,  # for 8 ranks
}
_LINEAR: Options = {
    "method": "linear",
    "data": "cifar10",
    "model": "resnet18-cifar",
    "epochs": 100,
    "batch_size": 256,
    "lr": 30.0,
    "schedule": "probe",
    "weight_decay": 0.0,
}


def _three_seeds(rows: Rows, **shared: object) -> Rows:
    return {
        f"{name}-seed{seed}": {**shared, "seed": seed, **row}
        for name, row in rows.items()
        for seed in range(3)
    }


# So few images that a small model fits them. Measuring each epoch on all test images would triple the time.
_FEW_IMAGES: Options = {
    **{**_DUALAUG, "data": "cifar10", "model": "wrn-10-1"},
    **{"labels": 1000, "epochs": 300, "batch_size": 32, "choose_on": 100},
}
_PAPER_AND_CODE: Rows = {
    **{name: _SELECTIONS[name] for name in ("Basic", "DualAug")},
    "DualAug-authors": {"selection": "detector", "temperature": 1.0, "warm_up": 0.0, "extra_ops": 6},
}
_SMALL_DUALAUG: Rows = {
    **_three_seeds(_SELECTIONS, method="dualaug", epochs=5),
    # About 1,000 steps each.
    "Labels-alone": {
        "method": "standard",
        "labels": 4000,
        "epochs": 16,
        "batch_size": 64,
        "lr": 0.03,
        "schedule": "fixmatch",
        "nesterov": True,
    },
    "FixMatch": {"method": "fixmatch", "labels": 4000, "epochs": 9},
    # On this model's 64 features, a probe at the usual rate of 30 does not settle.
    "Random-backbone": {"method": "linear", "epochs": 5, "lr": 1.0},
    "SimSiam": {"method": "simsiam", "epochs": 5, "probe_epochs": 5, "probe_lr": 1.0},
}


def _with_and_without_dualaug(name: str) -> Rows:
    return {name: {"selection": "basic"}, f"{name}-DualAug": {"selection": "detector"}}


RECIPES = {
    "cifar10": _robust("cifar10", "wrn-34-10", _COMPARISON),
    "cifar100": _robust("cifar100", "wrn-34-10", _COMPARISON),
    "tiny-imagenet": _robust("tiny-imagenet", "preact-resnet18", _COMPARISON),
    "lambda-sweep": _robust("cifar10", "preact-resnet18", _SWEEP),
    "small": _robust("cifar10", "wrn-10-1", _SHORTER_COMPARISON, epochs=5, evaluated=1000, corrupted=500),
    **{
        f"dualaug-{data}{suffix}": Recipe({**_DUALAUG, "data": data, "model": model}, _ABLATION)
        for data in ("cifar10", "cifar100")
        for suffix, model in (("", "wrn-28-10"), ("-narrow", "wrn-28-2"))
    },
    "dualaug-imagenet": Recipe(_DUALAUG_IMAGENET, _with_and_without_dualaug("AutoAugment")),
    **{
        f"fixmatch-{labels}": Recipe({**_FIXMATCH, "labels": labels}, _with_and_without_dualaug("FixMatch"))
        for labels in (250, 4000)
    },
    "simsiam-cifar10": Recipe(_SIMSIAM, _with_and_without_dualaug("SimSiam")),
    "simsiam-imagenet": Recipe(_SIMSIAM_IMAGENET, _with_and_without_dualaug("SimSiam")),
    "linear": Recipe(_LINEAR, {"Linear-probe": {}}),
    "dualaug-small": Recipe({"data": "cifar10", "model": "wrn-10-1"}, _SMALL_DUALAUG),
    "dualaug-few-images": Recipe(_FEW_IMAGES, _three_seeds(_PAPER_AND_CODE)),
}

# Where an optimiser's defaults are not SGD's.
OF_OPTIMIZERS: Rows = {
    "adamw": {"lr": 1e-3, "weight_decay": 0.05},
    "muon": {"lr": 0.03, "weight_decay": 0.05},
}
# For a model that has learnt from other images. Two steps at 4/255 are usual for photographs.
FINE_TUNING: Options = {
    **{"method": "pgdat", "eps": 4 / 255, "steps": 2, "epochs": 10, "batch_size": 32, "least_area": 0.35},
    **{"optimizer": "adamw", "lr_warm_up": 0.1},
}
FINE_TUNING_UNDER_ATTACK: Options = {**FINE_TUNING, "lr": 3e-3}  # the weights have further to go
FINE_TUNING_WITHOUT_BN: Options = {**FINE_TUNING, "lr": 1e-4, "clip": 1.0}  # transformers, above all

# --fast, which docs/fast-training.md explains and measures.
_CHEAP_STEPS: Options = {"attack_loss": "ce", "augmix_every": 4, "choose_on": 500}
FAST: Options = {
    **_CHEAP_STEPS,
    **{"optimizer": "muon", "batch_size": 64, "schedule": "plateau", "lr_warm_up": 0.01},
    **{"steps": 1, "epochs": 5, "clean_until": 0.5, "grow_until": 0.75, "small_until": 0.75},
}
MOST_UNSHIFTED_EPOCHS = 10  # so short a run does not overfit, and a padded crop only slows it
# Trained weights need no easy lessons. On photographs, one step for six epochs lost much of the robustness.
FAST_FINE_TUNING: Options = {**_CHEAP_STEPS, "steps": 2, "epochs": 10}
