"""Machine code on disk, in place of Numba's own cache, whose internals this builds on.

That cache raises when its folder is read-only, full or damaged, and two processes that write its index at
once can pair a signature with another's code. Here each signature has one file with a checksum, and a file
that is missing or damaged is compiled and written anew.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from fastaug.common.files import replacing
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_start_allocator, _taken_apart, _put_together = (
    rtsys.initialize,
    CompileResult._reduce,
    CompileResult._rebuild,
)


def _folders(source: Path) -> Iterator[Path]:
    """Where code may lie, up to the first that is writable. So a read-only image can ship with its code."""
    named = [Path(numba.config.CACHE_DIR, "fastaug")] if numba.config.CACHE_DIR else []
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fastaug", "kernels")
    for folder in filter(Path.is_absolute, [*map(Path.absolute, named), source.parent / "__pycache__", home]):
        yield folder
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")


@cache
def _warn_once(reason: str) -> None:
    logging.getLogger("fastaug").warning(
        "The kernel cache cannot be used (%s), so each process compiles anew. Set NUMBA_CACHE_DIR to a "
        "folder that is writable and has room.",
        reason,
    )


class _DiskCache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._source = function.__qualname__, Path(inspect.getfile(function)).absolute()
        self._text = self._source.read_bytes()  # now, since an update may replace it before the first call

    def _file_name(self, signature: Any, codegen: Any) -> str:
        key = repr((signature, codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag))
        return f"{self._name}.{hashlib.sha256(self._text + key.encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba, this does not first import the compiler and SciPy, which takes 0.3 seconds."""
        for folder in _folders(self._source):
            with suppress(Exception):  # whatever went wrong, compiling gives the same code
                stored = (folder / self._file_name(signature, context.codegen())).read_bytes()
                if stored[:4] == _checksum(content := stored[4:]):
                    stored_signature, parts = pickle.loads(content)
                    if stored_signature == signature:  # types that FFCV has spoilt keep their names
                        _start_allocator(context)
                        return _put_together(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if compiled.library.has_dynamic_globals:
                raise ValueError(f"{self._name} holds an address of this process")
            *_, folder = _folders(self._source)
            content = dumps((signature, _taken_apart(compiled)))
            with replacing(folder / self._file_name(signature, compiled.codegen)) as partial:
                partial.write_bytes(_checksum(content) + content)
        except Exception as failure:
            _warn_once(getattr(failure, "strerror", None) or str(failure))


def attach(dispatcher: Any) -> None:
    """Give a function that was made without `cache=True` this cache."""
    if not isinstance(dispatcher._cache, NullCache):
        raise AttributeError("Numba keeps a function's cache elsewhere")
    dispatcher._cache = _DiskCache(dispatcher.py_func)
