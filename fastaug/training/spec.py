"""From the options that were given to the whole, checked settings of a run."""

import hashlib
import os
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace as Settings
from typing import Any, get_args

from fastaug.common import checks, extras
from fastaug.common.precision import PRECISIONS
from fastaug.kernels.dispatch import check_backend
from fastaug.models.builtin import check_model_name
from fastaug.models.custom import is_import_path
from fastaug.pipelines.engines.select import PIPELINES
from fastaug.pipelines.presets import stored_name
from fastaug.runs.folder import Run
from fastaug.training.augmentations import HEAVY_KINDS, POLICIES
from fastaug.training.optimizer import SCHEDULES
from fastaug.training.options import EXECUTION, Switch, TrainConfig
from fastaug.training.recipes import RECIPES, Options
from fastaug.training.registry import METHODS, PARTICULAR

DEFAULTS = {
    "batch_size": 128,
    "lr": 0.1,
    "weight_decay": 5e-4,
    "schedule": "cosine",
    "nesterov": False,
    "clip": 0.0,
    "temperature": 1000.0,
}
_SYNTHETIC = {"model": "wrn-10-1", "epochs": 6, "probe_epochs": 6}


def _named_recipe(given: Options) -> Options:
    if "recipe" not in given:
        return {}
    options = RECIPES[checks.choice("recipe", given["recipe"], RECIPES)].options
    if "data" not in {**options, **given}:
        raise ValueError(f"the {given['recipe']} recipe needs --data, since its images cannot be downloaded")
    return options


def _backbone(given: Options) -> Options:
    stored = Run(given["backbone"]).settings() if "backbone" in given else {}
    if is_import_path(stored.get("model", "")):  # a run folder is never trusted to name code
        raise ValueError(f"the backbone {given['backbone']} is not one of the built-in models")
    return {name: stored[name] for name in ("data", "model", "size") if name in stored}


def resolve(config: TrainConfig) -> Settings:
    """An option comes from the first that has it: `config`, its backbone, its recipe, its method's recipe."""
    names = [field.name for field in fields(TrainConfig)]
    given = {name: value for name in names if (value := getattr(config, name)) is not None}
    chosen = {**_named_recipe(given), **_backbone(given), **given}
    method = checks.choice("method", chosen.get("method", "augrmixat"), METHODS)
    task, data = METHODS[method], chosen.get("data")
    if idle := [name for name in PARTICULAR if name in given and name not in task.takes]:
        raise ValueError(f"the {method} method has no use for --{idle[0].replace('_', '-')}")
    usual = RECIPES["tiny-imagenet" if (task.recipe, data) == ("cifar10", "tiny-imagenet") else task.recipe]
    implied = {**DEFAULTS, **task.defaults, **usual.options, **(_SYNTHETIC if data is None else {})}
    if "unlabelled" in given:
        implied["labels"] = None
    options = {**dict.fromkeys(names), **implied, **chosen, "method": method, "data": data}
    options |= {name: None for name in PARTICULAR if name not in task.takes}
    is_policy_file = options["policy"] not in (None, *POLICIES) and os.path.isfile(options["policy"])
    for name in ("data", "unlabelled", "scorer", "backbone", *["policy"] * is_policy_file):
        if options[name] is not None:
            options[name] = stored_name(os.fspath(options[name]))
    settings = Settings(**options)
    _check(settings)
    task.build(settings, 2, (32, 32))  # the method checks its own
    return settings


def _check(settings: Settings) -> None:
    if not is_import_path(settings.model):
        check_model_name(settings.model)
    for name, choices in (
        ("precision", ("auto", *PRECISIONS)),
        ("pipeline", PIPELINES),
        ("schedule", SCHEDULES),
        ("heavy", HEAVY_KINDS),
        ("graphs", get_args(Switch)),
        ("compile", get_args(Switch)),
    ):
        checks.choice(name, getattr(settings, name), choices)
    for name in ("epochs", "probe_epochs", "batch_size", "size", "limit", "labels", "extra_ops"):
        if getattr(settings, name) is not None:
            checks.integer(name, getattr(settings, name))
    checks.positive("lr", settings.lr)
    if settings.probe_lr is not None:
        checks.positive("probe_lr", settings.probe_lr)
    checks.number("momentum", checks.positive("momentum", settings.momentum), 0, 1)
    checks.number("weight_decay", settings.weight_decay, low=0)
    checks.number("clip", settings.clip, low=0)
    checks.number("cutout, a share of the side,", settings.cutout or 0, 0, 1)
    checks.pixel_distance("eps", settings.eps)
    check_backend(settings.backend)
    if settings.scorer is not None and settings.selection != "detector":
        raise ValueError("--scorer needs --selection detector")
    if settings.tensorboard:
        extras.check("tensorboard")


def identity(settings: Settings) -> dict[str, Any]:
    """The settings that define what is learnt."""
    defining = {name: value for name, value in vars(settings).items() if name not in ("recipe", *EXECUTION)}
    if settings.policy is not None and settings.policy not in POLICIES:
        defining["policy_sha256"] = hashlib.sha256(Path(settings.policy).read_bytes()).hexdigest()
    return defining
