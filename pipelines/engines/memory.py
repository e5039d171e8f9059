"""How much host memory this process can still take."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from fastaug.common.ranks import ranks_on_node

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: versions 2 and 1
_UNLIMITED = 1 << 62  # version 1 writes a number above this


@cache
def _container_limit() -> int:
    """What Docker, Kubernetes or Slurm allows the job, of which psutil knows nothing."""
    limits = [_UNLIMITED]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
                    limits.append(int((_GROUPS / controller / group / _LIMIT_FILES[controller]).read_text()))
    return min(limits)


def free_on_host() -> float:
    """In bytes, leaving the other ranks of this machine their shares."""
    free = psutil.virtual_memory().available / ranks_on_node()
    if (limit := _container_limit()) < _UNLIMITED:
        return max(min(free, limit / ranks_on_node() - psutil.Process().memory_info().rss), 0)
    return free
