"""How much host memory this process can still take."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from fastaug.common.ranks import ranks_on_node

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: versions 2 and 1


@cache
def _container_limit() -> float:
    """What Docker, Kubernetes or Slurm allows the job, of which psutil knows nothing."""
    limits = [float("inf")]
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
    allowed = _container_limit() / ranks_on_node() - psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available / ranks_on_node(), allowed), 0)
