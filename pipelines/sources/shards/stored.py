"""Keeping each shard's index in the cache folder, so that a shard is walked once on a machine.

A file there is a SHA-256 and then safetensors. The sum covers the shard's version as well, so a stale index
and a damaged one both fail it, and are built again.
"""

import hashlib
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastaug.common.files import replacing
from fastaug.common.progress import counting
from fastaug.pipelines.sources.downloads import cache_folder
from fastaug.pipelines.sources.layout.names import FOREIGN, PICTURES
from fastaug.pipelines.sources.shards.index import Index, read_index

_RULES = f"2 {sorted(PICTURES)} {sorted(FOREIGN)}"  # raise the number when a shard is to be read differently
_SUM_BYTES = 32
_UNUSED_SECONDS = 30 * 24 * 3600
logger = logging.getLogger("fastaug")


class Version(NamedTuple):
    size: int
    modified: int
    changed: int  # which `cp -p` and `touch` cannot set back

    @classmethod
    def of(cls, path: str) -> "Version":
        status = os.stat(path)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


_unstored: dict[Path, tuple[Version, Index]] = {}  # a held-out split opens the training shards again


def _folder() -> Path:
    return cache_folder() / "shard-index"


def _sum(version: Version, data: bytes) -> bytes:
    return hashlib.sha256(f"{_RULES} {tuple(version)}".encode() + data).digest()


def _load(file: Path, version: Version) -> Index | None:
    from safetensors.numpy import load

    if file in _unstored and _unstored[file][0] == version:
        return _unstored[file][1]
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    if stored[:_SUM_BYTES] != _sum(version, data := stored[_SUM_BYTES:]):
        return None
    with suppress(OSError):
        os.utime(file)  # it is in use
    arrays = load(data)
    used, unused = json.loads(arrays["fields"].tobytes())
    names, labels = arrays["names"].tobytes(), arrays["labels"].tobytes()
    return Index(arrays["spans"], names, labels, arrays["label_of"], set(used), Counter(unused))


@cache
def _warn_unwritable(folder: Path, reason: str | None) -> None:
    logger.warning(
        "The shard index cannot be kept in %s (%s), so each start builds it again. Set FASTAUG_CACHE to a "
        "folder that can be written.",
        folder,
        reason,
    )


def _store(file: Path, version: Version, index: Index) -> None:
    from safetensors.numpy import save

    fields = json.dumps([sorted(index.used), index.unused]).encode()
    texts = {"fields": fields, "names": index.names, "labels": index.labels}
    strings = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
    data = save({"spans": index.spans, "label_of": index.label_of, **strings})
    try:
        with replacing(file) as partial:
            partial.write_bytes(_sum(version, data) + data)
    except OSError as error:
        _unstored[file] = version, index
        _warn_unwritable(file.parent, error.strerror)


def _settle(version: Version) -> None:
    """Wait out the file system's tick, within which a second write would leave the version as it is."""
    tick = 0.02 if version.changed % 10**9 else 2.0
    if abs(age := time.time() - version.changed / 1e9) < tick:
        time.sleep(tick - age)


def _build(path: str, file: Path, version: Version, *, wait: bool) -> Index | None:
    """None if another process is building it, and this one is not to `wait`."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_suffix(".lock"), blocking=wait))
        except Timeout:
            return None
        except (OSError, NotImplementedError):
            pass  # the lock only saves work
        if index := _load(file, version):
            return index
        _settle(version)
        index = read_index(path)
        if Version.of(path)[:2] != version[:2]:
            raise ValueError(f"cannot read {path}: the file is still being written")
        _store(file, version, index)
        return index


def _forget_unused() -> None:
    with suppress(OSError), os.scandir(_folder()) as entries:
        for entry in entries:
            if time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                os.unlink(entry)


def indexes_of(paths: Sequence[str], versions: Sequence[Version]) -> list[Index]:
    """Ranks that start together share the work: each first takes the shards that no other has taken."""
    folder = _folder()
    keys = (hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32] for path in paths)
    files = [folder / f"{key}.index" for key in keys]
    found = list(map(_load, files, versions))
    if missing := [at for at, index in enumerate(found) if index is None]:
        _forget_unused()
        with counting("Indexing shards", len(missing)) as advance:
            for wait in (False, True):
                for at in (at for at in missing if found[at] is None):
                    found[at] = _build(paths[at], files[at], versions[at], wait=wait)
                    if found[at] is not None:
                        advance()
    return [index for index in found if index is not None]
