"""Named settings: a data set, a model and a budget, with the runs that a study of them compares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Rows = Mapping[str, Mapping[str, Any]]  # a run's name, and the settings that set it apart


def _augrmixat_rows(*weights: tuple[int, int]) -> Rows:
    return {
        f"AugRmixAT-{first}-{second}": {
            "method": "augrmixat",
            "lambda1": float(first),
            "lambda2": float(second),
        }
        for first, second in weights
    }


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


@dataclass(frozen=True)
class Recipe:
    data: str
    model: str
    epochs: int
    rows: Rows
    evaluated: int | None = None  # held-out images; all of them by default
    corrupted: int | None = None  # images for each corruption and severity


RECIPES = {
    "cifar10": Recipe("cifar10", "wrn-34-10", 200, _COMPARISON),
    "cifar100": Recipe("cifar100", "wrn-34-10", 200, _COMPARISON),
    "tiny-imagenet": Recipe("tiny-imagenet", "preact-resnet18", 200, _COMPARISON),
    "lambda-sweep": Recipe("cifar10", "preact-resnet18", 200, _SWEEP),
    "small": Recipe("cifar10", "wrn-10-1", 5, _SHORTER_COMPARISON, evaluated=1000, corrupted=500),
}
