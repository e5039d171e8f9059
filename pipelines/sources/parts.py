"""A file that holds many samples, and that may be rewritten while they are read."""

import os
from contextlib import suppress
from typing import IO


def _version(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class Part:
    """A local file. For one elsewhere, a subclass sets the two attributes and has its own methods."""

    name: str  # the absolute path, or the address
    version: tuple[object, ...]  # differs whenever the content does

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.path.abspath(path)
        self.version = _version(self.name)

    def local(self) -> str:
        """Where the whole file is on this machine. It is asked at every read, and never on opening."""
        return self.name

    def open(self) -> IO[bytes]:
        """For reading a small share of the file, such as its footer and its labels."""
        return open(self.local(), "rb")

    def check_unchanged(self) -> None:
        """Call it after reading, so that a change during the read shows too."""
        with suppress(FileNotFoundError):
            if _version(self.name) == self.version:
                return
        raise ValueError(f"cannot read {self.name}: the file has changed since it was opened")
