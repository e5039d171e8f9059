"""The output folder."""

import os
import tempfile
from pathlib import Path

from torch.profiler import profile

from fastaug.common.files import replacing
from fastaug.profiler.output import table
from fastaug.profiler.results import Result

_HOME = Path("bench-results")
_TEXT, _JSON, _TRACE, *_PLOTS = FILES = (
    "bench.txt",
    "bench.json",
    "bench-trace.json",
    "bench.png",
    "bench.svg",
)


def check_folder(out: Path | None, overwrite: bool) -> None:
    """Before any timing, and without making anything."""
    folder = out or _HOME
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is not a folder, and the results need one")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise type(error)(f"cannot write to {folder}: {error.strerror}") from None
    if out and not overwrite and (taken := [name for name in FILES if os.path.lexists(out / name)]):
        raise FileExistsError(f"{out} already holds {taken[0]}; choose another --out, or pass --overwrite")


def make_folder(out: Path | None) -> Path:
    """By default, the first of bench-results/1, bench-results/2, ... that does not exist."""
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        return out
    number = 1
    while True:
        try:
            (folder := _HOME / str(number)).mkdir(parents=True)
            return folder
        except FileExistsError:
            number += 1


def write(result: Result, folder: Path, trace: profile | None) -> list[str]:
    """Returns the names of the files."""
    from fastaug.profiler.output.plot import save_plot

    for name, text in ((_JSON, result.to_json()), (_TEXT, table.render(result))):
        with replacing(folder / name) as partial:
            partial.write_bytes(text.encode())
    save_plot(result, [folder / name for name in _PLOTS])
    if trace is None:
        (folder / _TRACE).unlink(missing_ok=True)  # it would pass for this result's
    else:
        with replacing(folder / _TRACE) as partial:
            trace.export_chrome_trace(str(partial))
    return [name for name in FILES if trace or name != _TRACE]
