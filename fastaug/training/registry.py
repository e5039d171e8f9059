"""The methods by name: how each is built from a run's settings, and how it is fed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace as Settings
from typing import Any

import fastaug as fa
from fastaug.augment.mixers import Mixer
from fastaug.common.ranks import world_size
from fastaug.kernels.plan import Size
from fastaug.methods.augrmixat import AugRmixAT, Method
from fastaug.methods.baselines import IAT, PGDAT, TRADES, AugMixJSD, Mixed, Standard
from fastaug.methods.fixmatch import FixMatch
from fastaug.methods.simsiam import LinearProbe, SimSiam
from fastaug.pipelines.presets import is_photographic
from fastaug.pipelines.sources.base import Source
from fastaug.training import batches
from fastaug.training.augmentations import cutout, dualaug

Builder = Callable[[Settings, int, Size], Method]  # of the settings, the number of classes and the image size
# Each is an error for a method that would ignore it.
PARTICULAR = (
    "policy",
    "selection",
    "scorer",
    "cutout",
    "labels",
    "unlabelled",
    "backbone",
    "probe_epochs",
    "probe_lr",
)
_DUAL = ("policy", "selection", "scorer")
_PROBE_BATCH = 256


@dataclass(frozen=True)
class Task:
    build: Builder
    feed: Callable[[Settings, Source], batches.Feed] = batches.cropped
    recipe: str = "cifar10"  # gives the defaults, except for the data
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where that is silent
    takes: tuple[str, ...] = ("labels",)  # among PARTICULAR
    sequel: Callable[[Settings], Mapping[str, Any]] | None = None  # the options of the run that follows


def _attack(settings: Settings) -> dict[str, Any]:
    return {"eps": settings.eps, "step_size": settings.step_size, "steps": settings.steps}


def _mixed(mixer: Callable[..., Mixer]) -> Task:
    return Task(lambda s, classes, sides: Mixed(mixer(classes, s.alpha, backend=s.backend)))


def _augrmixat(s: Settings, classes: int, sides: Size) -> Method:
    dual = None if (s.policy, s.selection) == ("augmix", "basic") else dualaug(s)
    return AugRmixAT(
        classes, s.lambda1, s.lambda2, dualaug=dual, alpha=s.alpha, backend=s.backend, **_attack(s)
    )


def _dualaug(s: Settings, classes: int, sides: Size) -> Method:
    then = [fa.ColorJitter(0.4, 0.4, 0.4)] if is_photographic(s.size) else batches.crop_and_flip(s, sides)
    return Standard(dualaug(s, then=then, finish=cutout(s, sides)))


def _simsiam(s: Settings, classes: int, sides: Size) -> Method:
    large = is_photographic(s.size)
    blur = [fa.RandomApply([fa.GaussianBlur(13, (0.1, 2.0))], p=0.5)] if large else []
    return SimSiam(dualaug(s, finish=[fa.RandomGrayscale(0.2), *blur]), large=large)


def _linear_probe(s: Settings) -> Mapping[str, Any]:
    shared = {name: getattr(s, name) for name in ("data", "limit", "labels", "flip", "seed")}
    return shared | {
        "method": "linear",
        "backbone": s.out,
        "out": s.out / "linear-probe",
        "epochs": s.probe_epochs,
        "lr": s.probe_lr,
        "batch_size": max(_PROBE_BATCH // world_size(), 1),
    }


METHODS = {
    "augrmixat": Task(
        _augrmixat, defaults={"policy": "augmix", "selection": "basic"}, takes=(*_DUAL, "labels")
    ),
    "standard": Task(lambda s, classes, sides: Standard()),
    "mixup": _mixed(fa.Mixup),
    "cutmix": _mixed(fa.CutMix),
    "resizemix": Task(lambda s, classes, sides: Mixed(fa.ResizeMix(classes, backend=s.backend))),
    "fmix": _mixed(fa.FMix),
    "rmix": _mixed(fa.RMix),
    "augmix": Task(lambda s, classes, sides: AugMixJSD(backend=s.backend)),
    "pgdat": Task(lambda s, classes, sides: PGDAT(**_attack(s))),
    "trades": Task(lambda s, classes, sides: TRADES(s.beta, **_attack(s))),
    "iat": Task(lambda s, classes, sides: IAT(classes, s.alpha, backend=s.backend, **_attack(s))),
    "dualaug": Task(
        _dualaug,
        batches.uncropped,
        "dualaug-cifar10",
        {"policy": "autoaugment", "selection": "detector", "cutout": 0.5},
        takes=(*_DUAL, "cutout", "labels"),
    ),
    "fixmatch": Task(
        lambda s, classes, sides: FixMatch(dualaug(s, finish=cutout(s, sides))),
        batches.semi_supervised,
        "fixmatch-4000",
        {"policy": "fixmatch", "selection": "basic", "cutout": 0.5},
        takes=(*_DUAL, "cutout", "labels", "unlabelled"),
    ),
    "simsiam": Task(
        _simsiam,
        batches.two_crops,
        "simsiam-cifar10",
        {"policy": "simsiam", "selection": "basic", "temperature": 1.0, "probe_lr": 30.0},
        takes=(*_DUAL, "labels", "probe_epochs", "probe_lr"),
        sequel=_linear_probe,
    ),
    "linear": Task(
        lambda s, classes, sides: LinearProbe(s.backbone),
        batches.for_probe,
        "linear",
        takes=("backbone", "labels"),
    ),
}
