"""From the options that were given to a value for every option, and to what defines a run."""

import hashlib
import json
import os
from collections import ChainMap
from pathlib import Path
from typing import Any

from fastaug.attacks.pgd import default_step_size
from fastaug.common import checks, extras
from fastaug.models.builtin import check_model_name
from fastaug.pipelines.presets import stored_name
from fastaug.runs.folder import Run, is_built_in, is_placeholder
from fastaug.training.options import FIELDS, Options, RunSpec, Runtime, checked, names
from fastaug.training.policies import POLICIES
from fastaug.training.recipes import RECIPES
from fastaug.training.registry import METHODS, row_of, unread

DEFINING = tuple(name for name in FIELDS if name not in names(Runtime))
SYNTHETIC: Options = {"model": "wrn-10-1", "epochs": 6, "probe_epochs": 6}


def _with_whole_paths(options: Options) -> dict[str, Any]:
    """So that they find the same files from any working directory."""
    is_file = options.get("policy", "none") not in POLICIES and os.path.isfile(options["policy"])
    paths = ("data", "unlabelled", "scorer", "backbone", *["policy"] * is_file)
    return {
        name: stored_name(value) if name in paths and not is_placeholder(value) else value
        for name, value in options.items()
    }


def spelt_out(given: Options) -> dict[str, Any]:
    """The options that were given, "recipe" among them, in the one spelling that a run stores."""
    options = dict(given)
    recipe = options.pop("recipe", None)
    named = {} if recipe is None else {"recipe": checks.choice("recipe", recipe, RECIPES)}
    return named | _with_whole_paths(checked(options))


def _recipe(given: Options) -> Options:
    if "recipe" not in given:
        return {}
    options = _with_whole_paths(checked(RECIPES[given["recipe"]].options))
    if "data" not in {**options, **given}:
        raise ValueError(f"the {given['recipe']} recipe needs --data, since its images cannot be downloaded")
    return options


def _backbone(given: Options) -> Options:
    if "backbone" not in given:
        return {}
    stored = Run(given["backbone"], together=True).settings()
    if not is_built_in(stored["model"]):  # a run folder is never trusted to name code
        raise ValueError(f"the backbone {given['backbone']} is not one of the built-in models")
    return {name: stored[name] for name in ("data", "model", "size")}


def method_defaults(method: str, data: str | None = "") -> Options:
    """Where the defaults for this method and data are not the options' own."""
    row = row_of(method)
    recipe = "tiny-imagenet" if (row.recipe, data) == ("cifar10", "tiny-imagenet") else row.recipe
    usual = {name: value for name, value in RECIPES[recipe].options.items() if name not in ("data", "method")}
    return {**row.defaults, **usual, **(SYNTHETIC if data is None else {})}


def filled_in(given: Options, defaults: Options | None = None) -> RunSpec:
    """An option comes from the first that has it: `given`, its backbone, its recipe, and its method's.

    `defaults` are those of an earlier release, where they differ from today's.
    """
    chosen = ChainMap(dict(given), dict(_backbone(given)), dict(_recipe(given)))
    method = chosen.get("method", FIELDS["method"].default)
    implied = {"labels": None} if "unlabelled" in given else {}
    spec = RunSpec.of(
        {**(defaults or {}), **method_defaults(method, chosen.get("data")), **implied, **chosen}
    )
    return spec.changed(
        step_size=spec.attack.step_size or default_step_size(spec.attack.eps, spec.attack.steps)
    )


def resolve(**options: Any) -> RunSpec:
    """Raises for an option that is wrong, or that the run would not read."""
    given = spelt_out(options)
    spec = filled_in(given)
    if not is_placeholder(spec.task.method):
        checks.choice("method", spec.task.method, METHODS)
    for name, reason in unread(spec.options()).items():
        if name in given:
            raise ValueError(reason)
    if is_built_in(spec.task.model):
        check_model_name(spec.task.model)
    if spec.runtime.tensorboard:
        extras.check("tensorboard")
    row_of(spec.task.method).build(spec, 2, (32, 32))  # the method checks its own
    return spec


def as_read(settings: Options) -> dict[str, Any]:
    """The settings, with None for each option that their run does not read."""
    return {**settings, **dict.fromkeys(unread(settings))}


def identity(spec: RunSpec) -> dict[str, Any]:
    """The settings that define what is learnt, as config.json holds them."""
    options = as_read(spec.options())
    defining = {name: options[name] for name in DEFINING}
    if options["policy"] not in (None, *POLICIES):
        defining["policy_sha256"] = hashlib.sha256(Path(options["policy"]).read_bytes()).hexdigest()
    return json.loads(json.dumps(defining))
