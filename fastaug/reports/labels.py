"""Putting a run's method into words, and telling the settings that belong to it from the others."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastaug.reports.text import without_folders
from fastaug.training.settings.options import DualAug, Policy, Probe, RunSpec, names
from fastaug.training.settings.spec import as_read, method_defaults

Settings = Mapping[str, Any]
WEIGHTS = {"augrmixat": {"lambda1": "λ₁", "lambda2": "λ₂"}, "trades": {"beta": "1/λ"}}
SOURCES = ("scorer", "unlabelled", "backbone")  # paths, of which only the last part is shown
_VARYING = (*names(Policy), "unlabelled", *(name for name in names(DualAug) if name != "selection"))
OF_THE_METHOD = {
    *("method", "method_object", "selection", "policy_sha256", *_VARYING, *names(Probe)),
    *(name for weights in WEIGHTS.values() for name in weights),
}
_SELECTIONS = {
    "detector": "with DualAug",
    "basic": "basic only",
    "heavy": "heavy only",
    "random": "random choice",
}


def shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else without_folders(value)


def variant(settings: Settings) -> Iterator[str]:
    """The options that the method uses and that are not its defaults, apart from the weights of its loss."""
    defaults, read = RunSpec.of(method_defaults(settings["method"])).options(), as_read(settings)
    if (selection := read.get("selection")) not in (None, defaults["selection"]):
        yield _SELECTIONS.get(str(selection), str(selection))
    for name in _VARYING:
        if (value := read.get(name)) not in (None, defaults[name]):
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
