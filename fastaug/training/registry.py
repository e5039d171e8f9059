"""The methods by name: how each is built and fed, and which options it reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import fastaug as fa
from fastaug.augment.mixers import Mixer
from fastaug.common.ranks import world_size
from fastaug.kernels.plan import Size
from fastaug.methods.base import Method
from fastaug.methods.baselines import Mixed, Standard
from fastaug.methods.dualaug import DualAugTraining
from fastaug.methods.fixmatch import FixMatch
from fastaug.methods.simsiam import LinearProbe, SimSiam
from fastaug.pipelines.holding_out import Pool
from fastaug.pipelines.presets import Preprocessing
from fastaug.training import batches
from fastaug.training.policies import cutout, dualaug
from fastaug.training.settings import options
from fastaug.training.settings.options import Options, RunSpec, names

_SUPERVISED = ("label_smoothing", "extra_data", "extra_share")  # of all that learn from one labelled view
_ATTACK = ("steps", "step_size", "attack_loss", "recover", *names(options.Lessons), *_SUPERVISED)
_POLICY = ("policy", "num_ops", "magnitude", *names(options.DualAug))
_AUGRMIXAT = ("lambda1", "lambda2", "alpha", "augmix_every")
_PROBE_BATCH = 256


@dataclass(frozen=True)
class MethodRow:
    build: Callable[[RunSpec, int, Size], Method]  # also of the number of classes and the image size
    reads: tuple[str, ...] = ()  # beyond the options that every method reads
    feed: Callable[[RunSpec, Pool], batches.Feed] = batches.cropped
    recipe: str = "cifar10"  # gives the defaults, except for the data
    defaults: Options = field(default_factory=dict)  # where that is silent
    sequel: Callable[[RunSpec, Path], Options] | None = None  # of the run that follows the one in this folder


def _smoothing(spec: RunSpec) -> dict[str, Any]:
    return {"label_smoothing": spec.loss.label_smoothing}


def _attack(spec: RunSpec, papers_loss: str) -> dict[str, Any]:
    given = spec.attack
    attack = fa.PGD(
        given.eps, given.step_size, given.steps, given.attack_loss or papers_loss, norm=given.norm
    )
    return {"attack": attack, "curriculum": fa.Curriculum(**vars(spec.lessons)), **_smoothing(spec)}


def _mixed(mixer: Callable[..., Mixer], *reads: str) -> MethodRow:
    def build(spec: RunSpec, classes: int, sides: Size) -> Method:
        settings = {name: getattr(spec.loss, name) for name in reads}
        return Mixed(mixer(classes, **settings, backend=spec.runtime.backend), **_smoothing(spec))

    return MethodRow(build, (*reads, *_SUPERVISED))


def _augrmixat(spec: RunSpec, classes: int, sides: Size) -> Method:
    dual = None if (spec.policy.policy, spec.dualaug.selection) == ("augmix", "basic") else dualaug(spec)
    own = {name: getattr(spec.loss, name) for name in _AUGRMIXAT}
    return fa.AugRmixAT(classes, dualaug=dual, backend=spec.runtime.backend, **own, **_attack(spec, "kl"))


def _iat(spec: RunSpec, classes: int, sides: Size) -> Method:
    return fa.IAT(classes, spec.loss.alpha, backend=spec.runtime.backend, **_attack(spec, "ce"))


def _dualaug(spec: RunSpec, classes: int, sides: Size) -> Method:
    large = spec.data.is_photographic
    then = [fa.ColorJitter(0.4, 0.4, 0.4)] if large else batches.crop_and_flip(spec, sides)
    return DualAugTraining(dualaug(spec, then=then, finish=cutout(spec, sides)), **_smoothing(spec))


def _simsiam(spec: RunSpec, classes: int, sides: Size) -> Method:
    large = spec.data.is_photographic
    blur = [fa.RandomApply([fa.GaussianBlur(13, (0.1, 2.0))], p=0.5)] if large else []
    return SimSiam(dualaug(spec, finish=[fa.RandomGrayscale(0.2), *blur]), large=large)


def _linear_probe(spec: RunSpec, folder: Path) -> Options:
    idle = unread(spec.options())
    return {
        **{name: value for name, value in vars(spec.data).items() if name not in idle},
        **vars(spec.runtime),
        "seed": spec.task.seed,
        "eps": spec.attack.eps,
        **({} if spec.attack.norm == "linf" else {"norm": spec.attack.norm}),
        "method": "linear",
        "backbone": folder,
        "out": folder / "linear-probe",
        "epochs": spec.probe.probe_epochs,
        "lr": spec.probe.probe_lr,
        "batch_size": max(_PROBE_BATCH // world_size(), 1),
    }


METHODS = {
    "augrmixat": MethodRow(_augrmixat, ("fast", *_AUGRMIXAT, *_ATTACK, *_POLICY)),
    "standard": MethodRow(lambda spec, *_: Standard(**_smoothing(spec)), _SUPERVISED),
    "mixup": _mixed(fa.Mixup, "alpha"),
    "cutmix": _mixed(fa.CutMix, "alpha"),
    "resizemix": _mixed(fa.ResizeMix),
    "fmix": _mixed(fa.FMix, "alpha"),
    "rmix": _mixed(fa.RMix, "alpha"),
    "augmix": MethodRow(
        lambda spec, *_: fa.AugMixJSD(backend=spec.runtime.backend, **_smoothing(spec)), _SUPERVISED
    ),
    "pgdat": MethodRow(lambda spec, *_: fa.PGDAT(**_attack(spec, "ce")), ("fast", *_ATTACK)),
    "trades": MethodRow(
        lambda spec, *_: fa.TRADES(spec.loss.beta, **_attack(spec, "kl")), ("fast", "beta", *_ATTACK)
    ),
    "iat": MethodRow(_iat, ("alpha", *_ATTACK)),
    "dualaug": MethodRow(
        _dualaug,
        (*_POLICY, "cutout", *_SUPERVISED),
        batches.uncropped,
        "dualaug-cifar10",
        {"policy": "autoaugment", "selection": "detector"},
    ),
    "fixmatch": MethodRow(
        lambda spec, classes, sides: FixMatch(dualaug(spec, finish=cutout(spec, sides))),
        (*_POLICY, "cutout", "unlabelled"),
        batches.semi_supervised,
        "fixmatch-4000",
        {"policy": "fixmatch"},
    ),
    "simsiam": MethodRow(
        _simsiam,
        (*_POLICY, "probe_epochs", "probe_lr"),
        batches.two_crops,
        "simsiam-cifar10",
        {"policy": "simsiam", "temperature": 1.0},
        _linear_probe,
    ),
    "linear": MethodRow(
        lambda spec, *_: LinearProbe(spec.probe.backbone), ("backbone",), batches.for_probe, "linear"
    ),
}


def row_of(method: str) -> MethodRow:
    """A user's own method is fed, and has the defaults, of the standard one."""
    return METHODS.get(method) or replace(METHODS["standard"], reads=("extra_data", "extra_share"))


def unread(settings: Options) -> dict[str, str]:
    """The options that a run with these settings does not read, and why not."""
    method, selection = settings["method"], settings.get("selection")
    particular = {name for row in METHODS.values() for name in row.reads} - set(row_of(method).reads)
    needs: dict[str, str] = {}
    if settings.get("policy") != "randaugment":
        needs |= dict.fromkeys(("num_ops", "magnitude"), "--policy randaugment")
    if settings.get("optimizer", "sgd") != "sgd":
        needs["nesterov"] = "--optimizer sgd"
    if settings.get("optimizer") == "adamw":
        needs["momentum"] = "--optimizer sgd or muon"
    if settings.get("extra_data") is None:
        needs["extra_share"] = "--extra-data"
    if settings.get("size") is None:
        needs |= dict.fromkeys(("resize", "squash", "interpolation"), "--size")
    if not (framing := Preprocessing.of(settings)) or not framing.is_photographic:
        needs["least_area"] = "photographs, with a --size above 64"
    else:
        needs["padding"] = "small images; photographs get a resized crop"
    if row_of(method).feed in (batches.two_crops, batches.for_probe):
        particular.add("padding")
    if settings.get("heavy") != "ops":
        needs["extra_ops"] = "--heavy ops"
    if selection != "detector":
        needs |= dict.fromkeys(("sigmas", "temperature", "scorer"), "--selection detector")
    if selection == "basic":
        needs |= dict.fromkeys(("heavy", "extra_ops", "warm_up"), "a --selection other than basic")
    return {name: f"{options.flag(name)} needs {needed}" for name, needed in needs.items()} | {
        name: f"the {method} method has no use for {options.flag(name)}" for name in particular
    }
