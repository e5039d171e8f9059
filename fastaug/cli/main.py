"""The `fastaug` command."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import tyro

from fastaug import __version__
from fastaug.cli.doctor import Doctor
from fastaug.cli.eval import Eval
from fastaug.cli.pack import Pack
from fastaug.cli.preview import Preview
from fastaug.cli.train import Train

COMMANDS: dict[str, Any] = {
    "train": Train,
    "eval": Eval,
    "pack": Pack,
    "preview": Preview,
    "doctor": Doctor,
}
_INTERRUPTED = 130


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("fastaug"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"fastaug {__version__}")
        return 0
    command = tyro.extras.subcommand_cli_from_dict(
        COMMANDS,
        prog="fastaug",
        description="Robust image training at the hardware's limit.",
        args=arguments or ["--help"],
        config=(tyro.conf.DisallowNone,),
    )
    try:
        with _logging_to_stderr():
            return command.run() or 0
    except (ValueError, TypeError, OSError, ImportError) as error:
        print(f"fastaug: error: {error}", file=sys.stderr)
    except torch.OutOfMemoryError:
        print("fastaug: error: the GPU is out of memory; try a smaller --batch-size", file=sys.stderr)
    except KeyboardInterrupt:
        print("fastaug: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 1
