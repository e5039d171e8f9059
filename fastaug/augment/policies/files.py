"""Policies from JSON files, in the shapes and with the ranges of Fast and Deep AutoAugment."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from fastaug.augment import image_checks
from fastaug.augment.ops import ENHANCE_OPS, INTERPOLATIONS, WARPS
from fastaug.augment.pointwise import Fill
from fastaug.augment.policies.base import MAX_DEPTH, NOTHING, Choice, Menu, Menus, Policy, maybe, one_of
from fastaug.augment.policies.published import plain_name
from fastaug.common import checks

_MAX_BYTES = 4 << 20
_SUM_SLACK = 0.02  # what rounding may cost the probabilities of a layer
_KEYS = ("sub_policies", "layers", "max_level", "interpolation", "fill", "description")
_ENTRY_KEYS = ("op", "probability", "level")


class _Scale(NamedTuple):
    """An op whose magnitude goes from that of `lowest` to `highest` with the level."""

    lowest: Choice
    highest: float

    def choices(self, level: float) -> list[Choice]:
        op, lowest, of_side = self.lowest
        magnitude = level * (self.highest - lowest) + lowest
        choice = Choice(
            op, int(magnitude) if op in ("posterize", "cutout") and not of_side else magnitude, of_side
        )
        return choice.either_sign() if op in WARPS else [choice]


_SCALED = {
    **{op: _Scale(Choice(op, -0.3), 0.3) for op in ("shear_x", "shear_y")},
    **{op: _Scale(Choice(op, -0.45, float), 0.45) for op in ("translate_x", "translate_y")},
    **{f"{op}_abs": _Scale(Choice(op), 10) for op in ("translate_x", "translate_y")},
    **{op: _Scale(Choice(op, 0.1), 1.9) for op in ENHANCE_OPS},
    "rotate": _Scale(Choice("rotate", -30), 30),
    "solarize": _Scale(Choice("solarize"), 256),
    "posterize": _Scale(Choice("posterize", 4), 8),
    "posterize2": _Scale(Choice("posterize"), 4),
    "cutout": _Scale(Choice("cutout", 0, math.trunc), 0.2),
    "cutout_abs": _Scale(Choice("cutout"), 20),
    "hue": _Scale(Choice("hue", -0.5), 0.5),
    "blur": _Scale(Choice("blur", 0.1), 2),
}
_FIXED = {
    **{op: [Choice(op)] for op in ("identity", "autocontrast", "equalize", "invert", "grayscale", "flip")},
    "rand_flip": [Choice("flip"), NOTHING],
    "rand_crop": [Choice("crop", 4)],
    "rand_cutout": [Choice("cutout", 16)],
    "rand_cutout60": [Choice("cutout", 60)],
}
_OPS = (*_SCALED, *_FIXED)


@contextmanager
def _naming(place: str, value: Any = None) -> Iterator[None]:
    """Put the place, and what stands there, in front of an error's message."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        shown = "" if value is None else f" {json.dumps(value):.80}"
        raise ValueError(f"{place}{shown}: {error}") from None


def _known(kind: str, typed: Any, names: Sequence[str]) -> str:
    by_plain_name = {plain_name(name): name for name in names}
    plain = plain_name(str(typed))
    if plain in by_plain_name:
        return by_plain_name[plain]
    close = get_close_matches(plain, by_plain_name, 1, cutoff=0.8)
    hint = f"did you mean {by_plain_name[close[0]]}?" if close else f"choose from {', '.join(names)}"
    raise ValueError(f"unknown {kind} {typed!r:.40}; {hint}")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen = set()
    for key, _ in pairs:
        if plain_name(key) in seen:
            raise ValueError(f"the key {key!r} appears twice in {json.dumps(dict(pairs)):.80}")
        seen.add(plain_name(key))
    return dict(pairs)


def _fields(mapping: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {_known("key", key, keys): value for key, value in mapping.items() if value is not None}


def _number(name: str, value: Any, high: float) -> float:
    if value is None:
        raise ValueError(f"the {name} is missing")
    if isinstance(value, bool | str):
        raise ValueError(f"the {name} must be a number without quotes, not {json.dumps(value)}")
    return checks.number(f"the {name}", value, 0, high)


def _entry(entry: Any, max_level: float) -> tuple[list[Choice], float]:
    """Its equally likely choices, and its probability."""
    if isinstance(entry, list) and len(entry) in (2, 3):
        entry = dict(zip(_ENTRY_KEYS, entry, strict=False))
    if not isinstance(entry, dict) or "op" not in (fields := _fields(entry, _ENTRY_KEYS)):
        raise ValueError("an entry is [op, probability, level], or an object with those keys")
    op, probability = _known("op", fields["op"], _OPS), _number("probability", fields.get("probability"), 1)
    if op in _FIXED:
        return _FIXED[op], probability
    level = _number("level", fields.get("level"), math.inf)
    if level > max_level:
        raise ValueError(f'the level must be at most {max_level:g}; for another scale, set "max_level"')
    return _SCALED[op].choices(level / max_level), probability


def _list(value: Any, of: str, fewest: int, most: float = math.inf) -> list[Any]:
    if not isinstance(value, list) or len(value) < fewest:
        raise ValueError(f"expected a list of {of}, not {json.dumps(value):.80}")
    if len(value) > most:
        raise ValueError(f"there are {len(value)} {of}, and the limit is {most}")
    return value


def _entries(place: str, entries: list[Any], max_level: float) -> Iterator[tuple[list[Choice], float]]:
    for number, entry in enumerate(entries, 1):
        with _naming(f"{place}, entry {number}", entry):
            parsed = _entry(entry, max_level)
        yield parsed


def _sub_policy(place: str, value: Any, max_level: float) -> list[Menu]:
    with _naming(place):
        entries = _list(value, "entries", 0, MAX_DEPTH)
    return [maybe(*entry) for entry in _entries(place, entries, max_level)]


def _layer(place: str, value: Any, max_level: float) -> Menu:
    with _naming(place):
        entries = _list(value, "entries", 1)
    groups = list(_entries(place, entries, max_level))
    if abs((total := sum(probability for _, probability in groups)) - 1) > _SUM_SLACK:
        raise ValueError(f"{place}: its probabilities must sum to 1, not {total:g}")
    return one_of(groups)


def _menus(fields: dict[str, Any]) -> Menus:
    max_level = checks.positive("max_level", fields.get("max_level", 1))
    if ("layers" in fields) == ("sub_policies" in fields):
        raise ValueError('a policy has either "sub_policies" or "layers"')
    if "layers" in fields:
        layers = enumerate(_list(fields["layers"], "layers", 1, MAX_DEPTH), 1)
        return Menus([[_layer(f"layer {number}", layer, max_level) for number, layer in layers]])
    chains = enumerate(_list(fields["sub_policies"], "sub-policies", 1), 1)
    return Menus([_sub_policy(f"sub-policy {number}", chain, max_level) for number, chain in chains])


def _parsed(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError(f"a policy file may have at most {_MAX_BYTES >> 20} MiB")
    try:
        return json.loads(content, object_pairs_hook=_once_each)
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"not JSON at {place}, near {near!r}: {error.msg}") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"not JSON in UTF-8: {error}") from None


class FilePolicy(Policy):
    """What `load_policy` returns. It holds all that it read, and never opens the file again."""

    def __init__(
        self, name: str, menus: Menus, interpolation: str, fill: Fill, seed: int | None, backend: str | None
    ) -> None:
        super().__init__(interpolation, fill, seed, backend)
        self.name, self._menus = name, menus

    def menus(self) -> Menus:
        return self._menus

    def extra_repr(self) -> str:
        return repr(self.name)


def load_policy(
    path: str | os.PathLike[str], *, seed: int | None = None, backend: str | None = None
) -> FilePolicy:
    """Read a policy that was found by a search, such as Fast or Deep AutoAugment's, from a JSON file.

    The file holds either "sub_policies" or "layers". The result is a transform.
    """
    path = Path(path).expanduser()
    with _naming(str(path)):
        content = _parsed(path)
        fields = _fields(content, _KEYS) if isinstance(content, dict) else {"sub_policies": content}
        interpolation = _known("interpolation", fields.get("interpolation", "nearest"), INTERPOLATIONS)
        menus, fill = _menus(fields), image_checks.fill(fields.get("fill"))
    return FilePolicy(path.name, menus, interpolation, fill, seed, backend)
