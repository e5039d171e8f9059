"""Running one command, on one rank or many, with short errors."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
import tyro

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


def run(kind: type, name: str, arguments: Sequence[str], on_every_rank: bool) -> int:
    """Fill the dataclass `kind` from `arguments` and run it. Returns the exit status."""
    command: Any = tyro.cli(kind, prog=f"fastaug {name}", args=arguments, config=(tyro.conf.DisallowNone,))
    try:
        with process_group(), _printing_once():
            takes_part = is_main() or on_every_rank
            return (command.run() or 0) if takes_part else 0
    except (ValueError, TypeError, OSError, ImportError) as error:
        _complain(f"error: {error}")
    except torch.OutOfMemoryError:
        _complain("error: the GPU is out of memory; try a smaller --batch-size")
    except Stopped as stop:
        if is_main():
            _complain(str(stop))
        return _ENDED_BY_SIGNAL + stop.signal_number
    except KeyboardInterrupt:
        _complain("interrupted")
        return _ENDED_BY_SIGNAL + signal.SIGINT
    return 1
