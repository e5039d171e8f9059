"""Options in a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from fastaug.models.by_name import is_import_path
from fastaug.runs.folder import is_placeholder
from fastaug.training.settings.options import GROUPS, Options, Runtime, flag, names
from fastaug.training.settings.spec import spelt_out


def _read(path: Path) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, value in tomllib.loads(path.read_text("utf-8-sig")).items():
        for name, each in (value if isinstance(value, dict) else {key: value}).items():
            if (name := name.replace("-", "_")) in options:
                raise ValueError(f"it gives {name} twice")
            options[name] = each
    spelt_out(options)
    return options


def with_file(options: Options) -> dict[str, Any]:
    """The options that are not None, over those of the file that "config" names, if it names one."""
    given = {name: value for name, value in options.items() if value is not None}
    if "config" not in given:
        return given
    path = Path(os.path.expanduser(given.pop("config")))
    try:
        in_file = _read(path)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is no valid file of options: {error}") from None
    for name, value in in_file.items():
        if name in given or not isinstance(value, str):
            continue
        if is_placeholder(value):
            raise ValueError(f"the {name} of {path} was a Python object, so give it again to fa.train")
        if name == "model" and is_import_path(value):
            raise ValueError(
                f"{path} names the code at {value!r}; if you trust that, add {flag(name)} {value}"
            )
    return in_file | given


def as_toml(settings: Options) -> str:
    """A file that repeats the run with these settings, wherever and however it is then computed."""
    tables = {
        title: {name: settings[name] for name in names(group) if settings.get(name) is not None}
        for title, group in GROUPS.items()
        if group is not Runtime
    }
    return tomli_w.dumps({title: table for title, table in tables.items() if table})
