"""`python -m bench --tiny`: a few images in the place of each suite's sizes, to see that it runs."""

import importlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from bench.harness.timing import Setting
from bench.wide.loader import Case
from fastaug.pipelines.sources.folders import images_under

_MODEL, _BATCH, _SIZE, _CIFAR = "wrn-10-1", 4, (32, 32), "cifar10-jpeg/test"
_FILES_PER_CLASS = {"cifar10-jpeg/train": 13, _CIFAR: 26}  # the suites for FFCV drop a batch under 256
_PHOTOS = 4


def _anywhere(value: Any) -> dict[str, Any]:
    return {"cpu": value, "cuda": value}


# For each module, the constants that are replaced.
_SIZES: dict[str, dict[str, Any]] = {
    "harness.ceilings": {"_COPIED_BYTES": 2**12, "_MATRIX_SIDES": _anywhere([32]), "_SECONDS": 0},
    "harness.corpora": {"_CUT_OUTS": _BATCH},
    "peers.training": {"COMPILE_MODES": {"cpu": [], "cuda": ["reduce-overhead"]}},
    "headline.augment": {"SIZES": [(_CIFAR, 32, _BATCH, _BATCH, 1.0, 1)]},
    "headline.policies": {"SIZES": [(_CIFAR, 32, _BATCH, _BATCH, (1.0, 1.0))]},
    "headline.mixers": {"SIZES": [(_CIFAR, 32, _BATCH, _BATCH)]},
    "headline.step": {"CASES": _anywhere([(_MODEL, _BATCH, 1.0)])},
    "headline.loading": {"_PHOTO_BATCH": _BATCH, "_SMALL_BATCH": 16, "_BATCHES_PER_THREAD": 1},
    "headline.dali": {"_BATCH": _BATCH, "_BATCHES": _anywhere(2)},
    "headline.ffcv": {"_PHOTOS": 64},
    "headline.scaling": {"_BATCH_SIZE": _BATCH, "_CASES": _anywhere((_MODEL, 1)), "_MOST_RANKS": 2},
    "wide.transforms": {
        "_SIZES": [_SIZE],
        "_COUNTS": [2],
        "_FORMS": importlib.import_module("bench.wide.transforms")._FORMS[::3],
        "_SCALED": _anywhere([(_SIZE, 1)]),
        "_DISTINCT": _BATCH,
    },
    "wide.mixers_matrix": {
        "_CASES": [(_SIZE, _BATCH, form) for form in ("float32", "uint8, planar", "float32, three views")],
        "_SCALED": [(_SIZE, 1)],
        "_DISTINCT": _BATCH,
    },
    "wide.launches": {"_SIDES": [32]},
    "wide.loader": {
        "CASES": [Case("arrays", 32, _BATCH, 16), Case("folder", 64, _BATCH, 16, torch.float32, photos=True)],
        "BACK_END_CASES": [Case("arrays", 32, _BATCH, 16, torch.float32, augmix=True)],
        "THREAD_CASES": [(Case("folder", 64, _BATCH, 16), ["stream"])],
        "GROWTH_CASES": [(Case("raw_beton", 32, _BATCH, 16), ["resident", "ffcv"])],
        "PACKING_CASES": [("raw", 32, 16, "raw")],
    },
    "wide.startup": {
        "_SAMPLES": 16,
        "_PHOTOS": _PHOTOS,
        "_CASES": [("Arrays", "arrays", 32, "torchvision")],
        "_CACHES": ["TRITON_CACHE_DIR"],  # Numba would compile for a minute
        "_OPTIONS": ["--version"],
    },
    "wide.formats": {"_PHOTOS": 10, "_BATCH": _BATCH, "_GROWN": ()},
    "wide.swap": {
        "_BATCH": 16,
        "_BATCHES_PER_THREAD": 1,
        "_LARGE_SIZE": (1500, 1500),
        "_LARGE_FILES": 1,
        "_PRETRAINED": False,
    },
    "wide.memory": {"_PHOTOS": _PHOTOS},
    "wide.methods": {"_USUAL": _anywhere((_MODEL, 8)), "_OTHERS": _anywhere([]), "METHODS": ["rmix"]},
    "wide.attacks": {
        "_USUAL": _anywhere((_MODEL, _BATCH)),
        "_OTHERS": _anywhere([]),
        "_LEAST_STEPS": _anywhere(1),
        "PAPER_ATTACKS": {"fgsm": (1, "ce")},
    },
    "wide.resnets": {"_CASES": _anywhere(("resnet18", 2, _SIZE))},
    "wide.commands": {
        "_BATCH_SIZE": _BATCH,
        "_CASES": _anywhere([("standard", _MODEL, 2)]),
        "_EPOCHS": 2,
        "_EVALUATED": _BATCH,
    },
}


def _link(files: list[Path], data: Path, scratch: Path) -> None:
    for file in files:
        (link := scratch / file.relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)


def shrink(setting: Setting, scratch: Path) -> Setting:
    """Make the suites tiny for the rest of this process. The result has some of the data, in `scratch`."""
    for name, sizes in _SIZES.items():
        constants = vars(importlib.import_module(f"bench.{name}"))
        if missing := sizes.keys() - constants.keys():
            raise AttributeError(f"bench/tiny.py replaces {', '.join(missing)}, which bench.{name} lacks")
        constants.update(sizes)
    for split, count in _FILES_PER_CLASS.items():
        for folder in (setting.data / split).glob("*/"):
            _link(sorted(folder.iterdir())[:count], setting.data, scratch)
    if (photos := setting.data / "photos").is_dir():
        _link([Path(file) for file in images_under(photos)][:_PHOTOS], setting.data, scratch)
    return replace(setting, data=scratch, seconds=0)
