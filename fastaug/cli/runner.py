"""Running one command, on one rank or many, with short errors."""

import logging
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import tyro

from fastaug.common.allocator import keep_freed_pages
from fastaug.common.ranks import is_main, process_group, rank_and_world_size
from fastaug.training.signals import Stopped

_ENDED_BY_SIGNAL = 128


@contextmanager
def _printing_once() -> Iterator[None]:
    """The first rank logs to stderr and prints; the others do neither."""
    logger = logging.getLogger("fastaug")
    level, handler = logger.level, logging.StreamHandler() if is_main() else logging.NullHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stdout if is_main() else None):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _complain(message: str) -> None:
    """From any rank, since an error may be its own."""
    rank = "" if is_main() else f" (rank {rank_and_world_size()[0]})"
    print(f"fastaug{rank}: {message}", file=sys.stderr)


def _explains_itself(error: BaseException) -> bool:
    """Whether fastaug raised it, and none of the user's own code led to it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames]
    if [name for name in packages if name not in sys.stdlib_module_names][-1:] != ["fastaug"]:
        return False
    cause: BaseException | None = error
    while cause is not None:
        if any(_is_users(frame) for frame, _ in traceback.walk_tb(cause.__traceback__)):
            return False
        cause = cause.__cause__
    return True


def _is_users(frame: FrameType) -> bool:
    package, file = frame.f_globals.get("__name__", "").partition(".")[0], Path(frame.f_code.co_filename)
    is_installed = {"site-packages", "dist-packages"} & {*file.parts}
    return package not in ("fastaug", *sys.stdlib_module_names) and not is_installed and file.is_file()


def run(kind: type, name: str, arguments: Sequence[str], on_every_rank: bool) -> int:
    """Fill the dataclass `kind` from `arguments` and run it. Returns the exit status."""
    command: Any = tyro.cli(kind, prog=f"fastaug {name}", args=arguments, config=(tyro.conf.DisallowNone,))
    keep_freed_pages()
    try:
        with process_group(), _printing_once():
            takes_part = is_main() or on_every_rank
            return (command.run() or 0) if takes_part else 0
    except (ValueError, TypeError, OSError, ImportError) as error:
        if not _explains_itself(error):
            traceback.print_exception(error)
        _complain(" ".join([f"error: {error}", *(f"({note})" for note in getattr(error, "__notes__", []))]))
    except torch.OutOfMemoryError as error:
        advice = getattr(error, "__notes__", ["Lower --batch-size."])
        _complain(" ".join(["error: the GPU is out of memory.", *advice]))
    except Stopped as stop:
        if is_main():
            _complain(str(stop))
        return _ENDED_BY_SIGNAL + stop.signal_number
    except KeyboardInterrupt:
        _complain("interrupted")
        return _ENDED_BY_SIGNAL + signal.SIGINT
    return 1
