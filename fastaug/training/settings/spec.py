"""From the options that were given to a value for every option, and to what defines a run."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from fastaug.attacks.ball import checked_radius
from fastaug.attacks.pgd import default_step_size
from fastaug.common import checks, extras
from fastaug.models.by_name import check_name, is_built_in, is_import_path
from fastaug.models.timm_models import framing_of, has_batch_norm, is_timm, published_settings
from fastaug.pipelines.presets import public_name, stored_name
from fastaug.runs.folder import Run, is_placeholder
from fastaug.training.policies import POLICIES
from fastaug.training.registry import METHODS, row_of, unread
from fastaug.training.settings.options import (
    FIELDS,
    DualAug,
    Lessons,
    Options,
    Policy,
    RunSpec,
    Runtime,
    checked,
    flag,
    names,
)
from fastaug.training.settings.recipes import (
    FAST,
    FAST_FINE_TUNING,
    FINE_TUNING,
    FINE_TUNING_UNDER_ATTACK,
    FINE_TUNING_WITHOUT_BN,
    MOST_UNSHIFTED_EPOCHS,
    OF_OPTIMIZERS,
    RECIPES,
)

DEFINING = tuple(name for name in FIELDS if name not in names(Runtime))
SYNTHETIC: Options = {"model": "wrn-10-1", "epochs": 6, "probe_epochs": 6}
_FRAMING = ("size", "resize", "squash", "interpolation")
# What stops making sense when an option changes.
_GOING_WITH = {
    "data": ("limit", "labels", "unlabelled", "pixel_range", "hold_out", "extra_data"),
    "size": ("resize",),
    "optimizer": ("lr", "weight_decay"),
    "eps": ("step_size",),
    "norm": ("eps", "step_size"),
    "steps": ("step_size",),
    "method": (*names(Policy, DualAug), "attack_loss"),
}


def _with_whole_paths(options: Options) -> dict[str, Any]:
    """So that they find the same files from any working directory."""
    is_file = options.get("policy", "none") not in POLICIES and os.path.isfile(options["policy"])
    paths = (
        "data",
        "extra_data",
        "unlabelled",
        "scorer",
        "backbone",
        "weights",
        "init",
        *["policy"] * is_file,
    )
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
    return {name: stored[name] for name in ("data", "model", *_FRAMING)}


def _earlier_run(given: Options) -> Options:
    """All of its options, but for those that go with something that is now given anew."""
    if "init" not in given:
        return {}
    stored = Run(given["init"], together=True).settings()
    for name in ("data", "model", "method"):
        is_own = is_placeholder(stored[name]) or (name == "model" and is_import_path(stored[name]))
        if is_own and name not in given:
            raise ValueError(
                f"{given['init']} had its own {name}, {stored[name]}; give that again as {flag(name)}"
            )
    stale = {"pretrained", "weights", "init", *names(Lessons)}  # its weights are past those lessons
    stale |= {"padding"} if stored["fast"] and "epochs" in given else set()  # which followed the length
    for name, dependents in _GOING_WITH.items():
        if given.get(name, stored[name]) != stored[name]:
            stale |= {*dependents}
    return {name: stored[name] for name in DEFINING if name not in stale and stored.get(name) is not None}


def _model_defaults(chosen: Options) -> Options:
    """A timm model's own framing, and the recipe for fine-tuning."""
    model = chosen.get("model", "")
    framing = framing_of(published_settings(model), chosen.get("size")) if is_timm(model) else {}
    if not (chosen.get("pretrained") or chosen.get("weights")):
        return framing
    if is_timm(model) and not has_batch_norm(model):
        return {**FINE_TUNING_WITHOUT_BN, **framing}
    attacks = "steps" in row_of(chosen.get("method", FINE_TUNING["method"])).reads
    return {**(FINE_TUNING_UNDER_ATTACK if attacks else FINE_TUNING), **framing}


def _made_fast(chosen: Options, given: Options) -> dict[str, Any]:
    """Only what was given stands against the tuned options."""
    is_trained = any(chosen.get(name) for name in ("pretrained", "weights", "init"))
    tuned = dict(FAST_FINE_TUNING if is_trained else FAST)
    if not is_built_in(chosen.get("model", "")):
        tuned.pop("small_until", None)  # it may take only one size
    if not is_trained and given.get("epochs", tuned["epochs"]) <= MOST_UNSHIFTED_EPOCHS:
        tuned["padding"] = 0
    if given.get("hold_out") == 0:
        del tuned["choose_on"]
    stale = {name for changed in tuned for name in _GOING_WITH.get(changed, ())}
    return {name: value for name, value in chosen.items() if name not in stale} | tuned | dict(given)


def method_defaults(method: str, data: str | None = "") -> Options:
    """Where the defaults for this method and data are not the options' own."""
    row = row_of(method)
    recipe = "tiny-imagenet" if (row.recipe, data) == ("cifar10", "tiny-imagenet") else row.recipe
    usual = {name: value for name, value in RECIPES[recipe].options.items() if name not in ("data", "method")}
    return {**row.defaults, **usual, **(SYNTHETIC if data is None else {})}


def filled_in(given: Options, defaults: Options | None = None) -> RunSpec:
    """An option comes from the first that has it: `given`, --fast, its backbone, its recipe, the run that it
    starts from, its model, its optimiser and its method.

    `defaults` are those of an earlier release, where they differ from today's.
    """
    chosen = {**_earlier_run(given), **_recipe(given), **_backbone(given), **given}
    of_model = dict(_model_defaults(chosen))
    if chosen.get("optimizer", of_model.get("optimizer")) != of_model.get("optimizer"):
        of_model = {name: value for name, value in of_model.items() if name not in _GOING_WITH["optimizer"]}
    if chosen.get("norm") == "l2" and "eps" not in chosen:
        raise ValueError("the L2 norm has no default radius; give --eps, such as 0.5 for CIFAR-10")
    chosen = _made_fast(of_model | chosen, given) if given.get("fast") else of_model | chosen
    of_method = method_defaults(chosen.get("method", FIELDS["method"].default), chosen.get("data"))
    implied = {
        **OF_OPTIMIZERS.get(chosen.get("optimizer", ""), {}),
        **({"labels": None} if "unlabelled" in given else {}),
    }
    spec = RunSpec.of({**(defaults or {}), **of_method, **implied, **chosen})
    attack = spec.attack
    for name in ("eps", "step_size"):
        checked_radius(name, getattr(attack, name) or 0, attack.norm)
    return spec.changed(
        step_size=attack.step_size or default_step_size(attack.eps, attack.steps, attack.norm)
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
    check_name(spec.task.model, pretrained=spec.task.pretrained)
    if spec.task.init and (spec.task.pretrained or spec.task.weights):
        raise ValueError("--init gives the first weights, so leave out --pretrained and --weights")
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
    defining = {name: public_name(options[name]) for name in DEFINING}
    if options["policy"] not in (None, *POLICIES):
        defining["policy_sha256"] = hashlib.sha256(Path(options["policy"]).read_bytes()).hexdigest()
    return json.loads(json.dumps(defining))
