"""Reading what earlier releases stored as if this one had."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

# For each key that an older config.json lacks, the value that runs without it behaved as. Never edit one.
ADDED_SETTINGS: Mapping[str, Any] = {
    "commands": [],
    "norm": "linf",
    "pixel_range": None,
    "skip_unreadable": False,
    **{"pretrained": False, "weights": None, "init": None, "optimizer": "sgd", "lr_warm_up": 0.0},
    **{"resize": None, "interpolation": "bilinear", "squash": False, "least_area": None, "sides": None},
    **{"hold_out": 0.0, "held_back": None, "balance": False},
    **{
        "fast": False,
        "choose_on": 0,
        "extra_data": None,
        "extra_share": 0.5,
        "accumulate": 1,
        "average": None,
    },
    **{"attack_loss": None, "clean_until": 0.0, "grow_until": 0.0, "small_until": 0.0},
    **{"augmix_every": 1, "label_smoothing": 0.0, "padding": 4},
    "recover": True,  # it acts only after a collapse, so an old run may gain it
}
# Where they are not today's. Format 1 did not store its command, so its runs are recognised by these.
DEFAULTS_OF_FORMAT_1: Mapping[str, Any] = {"step_size": 0.007, "hold_out": 0.0}


def checkpoint_of_format_1(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> dict[str, Any]:
    parts: dict[str, dict[str, Tensor]] = {"model": {}, "momentum": {}, "average": {}}
    for key, tensor in tensors.items():
        part, _, name = key.partition(".")
        parts[part][name] = tensor
    momenta = {name: {"momentum_buffer": tensor} for name, tensor in parts.pop("momentum").items()}
    progress = {name: notes[name] for name in ("metrics", "tally", "scaler")}
    return {**parts, "method": {}, "optimizer": {"state": momenta}, **progress}
