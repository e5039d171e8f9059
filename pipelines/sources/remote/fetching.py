"""Downloading files into the cache, each once however many processes ask for it."""

import logging
import math
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from fastaug.common.progress import progress
from fastaug.pipelines.sources.remote import servers
from fastaug.pipelines.sources.remote.cache import Lease, files_folder, gigabytes
from fastaug.pipelines.sources.remote.listing import RemoteFile

_AT_ONCE = 4
_LEAST_BYTES = 1 << 10  # in one request
_PARTIAL = ".partial"
logger = logging.getLogger("fastaug")


def path_of(file: RemoteFile) -> Path:
    return files_folder() / file.key / file.name.rpartition("/")[2].lstrip(".")[-100:]


def _size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None


def _has_changed(file: RemoteFile, seconds: float = math.inf) -> bool:
    now = servers.persistently(servers.details, file.url, seconds)
    return (now.get("size"), servers.version_in(now)) != (file.size, file.version)


def _append(file: RemoteFile, out: IO[bytes], stop: int, stopped: threading.Event) -> None:
    """One request. Only the server's errors are taken for its own, and not those of a full disk."""
    with closing(servers.blocks(file.url, out.tell(), stop, file.size)) as blocks:
        while (block := servers.asked(lambda: next(blocks, None), file.url)) is not None:
            if out.tell() + len(block) > file.size:
                out.truncate(0)
                raise OSError(f"cannot read {file.name} (the server sent more than the file's length)")
            out.write(block)
            if stopped.is_set():
                raise InterruptedError
    if out.tell() < stop:
        raise servers.Unreachable(
            f"cannot read {file.name} (it ends at byte {out.tell():,} of {file.size:,})"
        )


def _complete(file: RemoteFile, out: IO[bytes], stopped: threading.Event) -> None:
    pauses, window = iter(servers.PAUSES), file.size
    while (start := out.tell()) < file.size:
        try:
            _append(file, out, min(start + window, file.size), stopped)
            window *= 2
        except servers.Unreachable as error:
            logger.debug("Trying again: %s", error)
            if out.tell() == start:
                if (pause := next(pauses, None)) is None or stopped.wait(pause):
                    raise
                # A client discards what it holds of a reply that is cut, so a shorter one may get through.
                window = max(min(window, file.size - start) // 4, _LEAST_BYTES)
        if out.tell() > start:
            pauses = iter(servers.PAUSES)


def _download(file: RemoteFile, path: Path, stopped: threading.Event) -> None:
    partial = path.with_name(_PARTIAL)
    if (_size(partial) or 0) > file.size:
        partial.unlink()
    try:
        with partial.open("ab") as out:
            _complete(file, out, stopped)
            out.flush()
            os.fsync(out.fileno())
    except OSError as error:
        is_explained = False
        with suppress(OSError):
            is_explained = not isinstance(error, InterruptedError) and _has_changed(file, seconds=0)
        if not is_explained:
            raise
    else:
        if not _has_changed(file):
            partial.replace(path)
            return
    partial.unlink()
    raise OSError(f"{file.name} changed on the server while it was being fetched; start again")


def _fetch(file: RemoteFile, stopped: threading.Event, *, is_patient: bool) -> None:
    path = path_of(file)
    while not stopped.is_set() and not path.exists():
        with suppress(Timeout), FileLock(path.with_name(".lock"), timeout=0.2 if is_patient else 0):
            if not path.exists():
                _download(file, path, stopped)
        if not is_patient:
            return


def _fetch_all(files: Sequence[RemoteFile], what: str) -> None:
    """Ranks share the work: each first takes the files that no other has taken, then waits for the rest."""
    total, paths = sum(file.size for file in files), list(map(path_of, files))
    logger.info("Fetching %s of %s into %s", gigabytes(total), what, files_folder())
    stopped, start = threading.Event(), time.monotonic()
    with ThreadPoolExecutor(_AT_ONCE) as pool, progress("Fetching", total) as show:
        jobs = {
            pool.submit(_fetch, file, stopped, is_patient=each) for each in (False, True) for file in files
        }
        try:
            while jobs:
                ended, jobs = wait(jobs, 0.5, FIRST_EXCEPTION)
                for job in ended:
                    job.result()
                done = sum(_size(path) or _size(path.with_name(_PARTIAL)) or 0 for path in paths)
                show(done, f"{gigabytes(done)} of {gigabytes(total)} in {time.monotonic() - start:.0f} s")
        finally:
            stopped.set()


def fetched(files: Sequence[RemoteFile], later: Sequence[RemoteFile], what: str) -> Lease:
    """Bring each file to its `path_of`. Room is kept too for those that a job will want `later`."""
    for file in files:
        if _size(path_of(file)) not in (None, file.size):
            path_of(file).unlink(missing_ok=True)  # something has damaged it
    if absent := [file for file in files if not file.url and not path_of(file).exists()]:
        raise servers.Unreachable(f"the server is out of reach, and {absent[0].name} is not in the cache")
    sizes = {file.key: file.size for file in (*files, *later)}
    lease = Lease(files_folder(), sizes, list(map(path_of, files)), what)
    if missing := {file.key: file for file in files if not path_of(file).exists()}:
        _fetch_all(list(missing.values()), what)
    return lease
