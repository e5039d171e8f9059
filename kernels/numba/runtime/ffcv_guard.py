"""Keeping FFCV from breaking Numba for the whole process.

Every FFCV loader marks the types of uint8 arrays read-only, in place. Numba shares those objects, so
it can no longer compile kernels that write to such arrays. This hands FFCV read-only types instead.
"""

import sys
from typing import Any

import numba

_MARKING = ("ffcv.memory_managers.os_cache", "ffcv.memory_managers.process_cache.manager")


class _ReadOnlyBytes:
    def __getitem__(self, layout: Any) -> Any:
        return numba.uint8[layout].copy(readonly=True)


class _Numba:
    uint8 = _ReadOnlyBytes()

    def __getattr__(self, name: str) -> Any:
        return getattr(numba, name)


def guard_if_imported() -> None:
    for name in _MARKING:
        if hasattr(sys.modules.get(name), "nb"):
            vars(sys.modules[name])["nb"] = _Numba()
