"""The options of a training run as grouped flags, of which only those that were given have a value."""

from dataclasses import field, make_dataclass
from typing import Annotated, Any, get_type_hints

from tyro.conf import OmitArgPrefixes, arg

from fastaug.training.settings.config_file import with_file
from fastaug.training.settings.options import FIELDS, GROUPS, names, radius
from fastaug.training.settings.spec import SYNTHETIC

RECIPE = "Named settings, such as cifar100, dualaug-cifar10, fixmatch-250 or simsiam-cifar10."
CONFIG = "A TOML file of options, such as a run's config.toml. Flags take precedence over it."


def _default(name: str) -> str:
    value = FIELDS[name].default
    synthetic = f"; on synthetic data {SYNTHETIC[name]}" if name in SYNTHETIC else ""
    return "" if value is None else f"(default: {value}{synthetic})"


def _flag(name: str, kind: Any, meaning: str, default: str = "") -> tuple[str, Any, None]:
    is_radius = name in FIELDS and FIELDS[name].metadata["check"] is radius
    shown = arg(help=meaning, help_behavior_hint=default, metavar="NUMBER" if is_radius else None)
    return name, Annotated[(str if is_radius else kind) | None, shown], None


def flags(without: tuple[str, ...] = (), **meanings: str) -> Any:
    """The type of a command's field. `meanings` replace the help of some options."""
    start = [
        _flag(name, str, meanings.get(name, text)) for name, text in (("recipe", RECIPE), ("config", CONFIG))
    ]
    members: list[tuple[str, Any, Any]] = [each for each in start if each[0] not in without]
    for title, group in GROUPS.items():
        kinds = get_type_hints(group)
        own = [
            _flag(name, kinds[name], meanings.get(name, FIELDS[name].metadata["help"]), _default(name))
            for name in names(group)
            if name not in without
        ]
        kind = make_dataclass(group.__name__, own, frozen=True, namespace={"__doc__": group.__doc__})
        members.append((title, kind, field(default_factory=kind)))
    whole = make_dataclass("Flags", members, frozen=True, namespace={"__doc__": "Options from elsewhere."})
    return Annotated[whole, OmitArgPrefixes, arg(name="")]


def given(parsed: Any) -> dict[str, Any]:
    """The options that these flags give, those of their --config included."""
    options: dict[str, Any] = {}
    for name, value in vars(parsed).items():
        options |= vars(value) if name in GROUPS else {name: value}
    return with_file(options)
