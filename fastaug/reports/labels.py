"""Putting a run's method into words, and telling the settings that belong to it from the others."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from fastaug.reports.text import without_folders
from fastaug.training.options import TrainConfig
from fastaug.training.registry import METHODS
from fastaug.training.spec import DEFAULTS

Settings = Mapping[str, Any]
WEIGHTS = {"augrmixat": {"lambda1": "λ₁", "lambda2": "λ₂"}, "trades": {"beta": "1/λ"}}
SOURCES = ("scorer", "unlabelled", "backbone")  # paths, of which only the last part is shown
_OF_RANDAUGMENT = ("num_ops", "magnitude")
_OF_HEAVY_VIEWS = ("heavy", "extra_ops", "warm_up")
_OF_THE_DETECTOR = ("sigmas", "temperature", "scorer")
OF_THE_METHOD = {
    *("method", "selection", "policy", "policy_sha256", "cutout", "probe_epochs", "probe_lr", *SOURCES),
    *(*_OF_RANDAUGMENT, *_OF_HEAVY_VIEWS, *_OF_THE_DETECTOR),
    *(name for weights in WEIGHTS.values() for name in weights),
}
_DEFAULTS = asdict(TrainConfig()) | DEFAULTS
_SELECTIONS = {
    "detector": "with DualAug",
    "basic": "basic only",
    "heavy": "heavy only",
    "random": "random choice",
}


def shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else without_folders(value)


def _in_use(settings: Settings) -> Iterator[str]:
    yield "policy"
    if settings.get("policy") == "randaugment":
        yield from _OF_RANDAUGMENT
    yield from ("cutout", "unlabelled")
    if settings.get("selection") not in (None, "basic"):
        yield from _OF_HEAVY_VIEWS
    if settings.get("selection") == "detector":
        yield from _OF_THE_DETECTOR


def variant(settings: Settings) -> Iterator[str]:
    """The options that the method uses and that are not its defaults, apart from the weights of its loss."""
    task = METHODS.get(settings["method"])
    defaults = {**_DEFAULTS, **(task.defaults if task else {})}
    if (selection := settings.get("selection")) not in (None, defaults["selection"]):
        yield _SELECTIONS.get(str(selection), str(selection))
    for name in _in_use(settings):
        if (value := settings.get(name)) not in (None, defaults[name]):
            digest = settings.get("policy_sha256") if name == "policy" else None
            yield f"{name}={shown(value)}" + (f" ({digest!s:.8})" if digest else "")


def described(settings: Settings, pretraining: Settings | None = None) -> str:
    """Such as "trades 1/λ=6" or "dualaug, heavy only"."""
    method = settings["method"]
    weights = [
        f"{symbol}={shown(settings[name])}"
        for name, symbol in WEIGHTS.get(method, {}).items()
        if name in settings
    ]
    if method == "linear":
        backbone = described(pretraining) if pretraining else shown(settings.get("backbone") or "")
        method = f"linear on {backbone or 'a random backbone'}"
    return ", ".join([" ".join([method, *weights]), *variant(settings)])
