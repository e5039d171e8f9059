"""Finding the run that a command started earlier, in this release or an older one."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastaug.common.ranks import from_first_rank, world_size
from fastaug.kernels.draws import derive_seed
from fastaug.pipelines.presets import public_name
from fastaug.runs.folder import Run
from fastaug.runs.upgrade import DEFAULTS_OF_FORMAT_1
from fastaug.training.settings.options import Options, RunSpec, Runtime, names
from fastaug.training.settings.spec import DEFINING, as_read, filled_in, identity, resolve, spelt_out

_RUNS = Path("runs")
_DEFAULT_NAME = re.compile(r".+-.+-[0-9a-f]{6}")


@dataclass(frozen=True)
class Start:
    """Where a command trains, and with which settings."""

    run: Run
    spec: RunSpec
    settings: dict[str, Any]  # for config.json, so far
    stored: Mapping[str, Any]  # its config.json, if it resumes


def _differences(stored: Options, wanted: Options) -> list[str]:
    return [
        f"another {name.removesuffix('_object')} object"
        if name.endswith("_object")
        else f"{name} {stored.get(name)} (not {wanted.get(name)})"
        for name in {*wanted, *(name for name in stored if name.endswith("_object"))}
        if stored.get(name) != wanted.get(name)
    ]


def _candidates(out: str | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The runs with a checkpoint that a command may mean. Without `out`, only those with a default name."""
    if out is not None:
        if (run := Run(out)).is_resumable():
            yield run.folder, run.settings()
        return
    for folder in sorted(_RUNS.glob("*")):
        with suppress(OSError, ValueError):  # the command's own folder is looked at again
            if _DEFAULT_NAME.fullmatch(folder.name) and (run := Run(folder)).checkpoint.exists():
                yield folder, run.settings()


def locate(options: Options, objects: Mapping[str, str]) -> Start:
    """The run that these options made, with the defaults of that time; or else a new one.

    `objects` describe what was given in Python. A description cannot prove that an object is the same as
    before, so such a run is resumed only if `out` names it. All ranks call this.
    """
    spec, given = resolve(**options), spelt_out(options)
    command = json.loads(json.dumps({k: public_name(v) for k, v in given.items() if k not in names(Runtime)}))
    context = {"ranks": world_size(), **{f"{name}_object": text for name, text in objects.items()}}
    wanted, out = identity(spec) | context, spec.runtime.out
    in_format_1 = identity(filled_in(given, DEFAULTS_OF_FORMAT_1)) | context

    def differences(stored: Options) -> list[str]:
        read = as_read(stored)
        if command in stored["commands"]:
            return _differences(read, wanted | {name: read[name] for name in DEFINING})
        return (
            []
            if not stored["commands"] and not _differences(read, in_format_1)
            else _differences(read, wanted)
        )

    def search() -> tuple[Path, dict[str, Any]]:
        found = [] if objects and out is None else list(_candidates(out))
        for folder, stored in sorted(found, key=lambda each: command not in each[1]["commands"]):
            if not (changes := differences(stored)):
                return folder, stored
            if out is not None:
                raise ValueError(
                    f"{folder} holds a run with {', '.join(sorted(changes))}; choose another --out"
                )
        digest = derive_seed(repr(wanted), time.time_ns() if objects else 0) % 16**6
        name = re.sub(r"[<>]|[^-]*:", "", f"{spec.task.method}-{spec.task.model}-{digest:06x}")
        if (run := Run(out or _RUNS / name)).is_resumable():
            raise ValueError(f"{run.folder} holds another run; choose a folder with --out")
        return run.folder, {}

    folder, stored = from_first_rank(search)
    if stored:
        with_secrets = {name: value for name, value in given.items() if value != public_name(value)}
        spec = RunSpec.of({**stored, **vars(spec.runtime), **with_secrets})
    commands = [*(each for each in stored.get("commands", []) if each != command), command]
    settings = identity(spec) | context | {"commands": commands}
    return Start(Run(folder, together=True), spec, settings, stored)
