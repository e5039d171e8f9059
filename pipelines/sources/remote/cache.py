"""The bounded folder of fetched files, which all processes on a machine share.

Each version of a file has a folder of its own. Whoever needs some holds a lease: a locked file that lists
them with their full sizes. The system ends a lease when the last process that has it goes, however it goes.
"""

import fcntl
import gc
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from fastaug.pipelines.sources.downloads import cache_folder

LIMIT = "FASTAUG_REMOTE_GB"
_SPARE_BYTES = 10**9  # left free on the disk, or a twentieth of a small one
Sizes = Mapping[str, int]  # by key


def files_folder() -> Path:
    return cache_folder().absolute() / "remote" / "files"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.3g} MB"


def _limit(available: int) -> float:
    if not (given := os.environ.get(LIMIT)):
        return available / 2
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise ValueError(f"{LIMIT} must be a number of gigabytes, not {given!r}")


def _stored(folder: Path) -> dict[str, int]:
    """The size of each entry, with the one that has been unused for longest first."""
    sizes = {}
    for entry in sorted(folder.glob("*/"), key=lambda entry: entry.stat().st_mtime_ns):
        sizes[entry.name] = 0
        for file in entry.iterdir():
            with suppress(FileNotFoundError):  # a download has just ended
                sizes[entry.name] += file.stat().st_size
    return sizes


def _leased(folder: Path) -> dict[str, int]:
    """What the living leases list. The others are removed."""
    sizes = {}
    for path in folder.glob("*.lease"):
        with path.open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                sizes.update(json.load(file))
    return sizes


def _make_room(folder: Path, sizes: Sizes, others: Sizes, what: str) -> None:
    stored = _stored(folder)
    disk, held = shutil.disk_usage(folder), sum(stored.values())
    limit = _limit(disk.free + held)
    space = disk.free + held - min(_SPARE_BYTES, disk.total // 20)
    kept = {**others, **sizes}
    own, needed = sum(sizes.values()), sum(kept.values())
    if needed > min(limit, space):
        shared = f", beside {gigabytes(needed - own)} that other jobs are using" * (needed > own)
        problem = f"{what} needs {gigabytes(own)} in {folder}{shared}, but"
        if needed > space:
            raise OSError(
                f"{problem} that disk has room for {gigabytes(max(space, 0))}. "
                "Point FASTAUG_CACHE at a larger disk, or name fewer files."
            )
        raise OSError(
            f"{problem} the cache is limited to {gigabytes(limit)}. "
            f"Set {LIMIT}={needed // 10**9 + 1}, or name fewer files."
        )
    unused = {key: size for key, size in stored.items() if key not in kept}
    excess = needed + sum(unused.values()) - min(limit, space)
    for key, size in unused.items():
        if excess <= 0:
            break
        shutil.rmtree(folder / key)
        excess -= size


class Lease:
    """Keeps files from being evicted until it is dropped.

    If a `wanted` file is missing, it first makes room for all `sizes`, or says that `what` is too large.
    """

    def __init__(self, folder: Path, sizes: Sizes, wanted: Sequence[Path] = (), what: str = "") -> None:
        self._folder, self._sizes = folder, dict(sizes)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OSError(f"cannot keep {what} in {folder} ({error.strerror}); set FASTAUG_CACHE") from None
        with FileLock(folder / ".lock"):
            if is_short := not all(path.exists() for path in wanted):
                gc.collect()  # a Loader that has been dropped may still hold its lease
            others = _leased(folder)
            if is_short:
                _make_room(folder, sizes, others, what)
            handle, _ = tempfile.mkstemp(".lease", dir=folder)
            weakref.finalize(self, os.close, handle)  # and no unlocking, for a forked child shares the lock
            os.fchmod(handle, 0o666 & folder.stat().st_mode)
            with open(handle, "w", closefd=False) as file:
                json.dump(self._sizes, file)
            fcntl.flock(handle, fcntl.LOCK_EX)
            for path in wanted:
                path.parent.mkdir(exist_ok=True)
                os.utime(path.parent)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (self._folder, self._sizes)
