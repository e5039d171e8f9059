"""Showing how far a long loop has come: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from fastaug.training.distributed import is_main

_SECONDS_BETWEEN_LINES = 30
logger = logging.getLogger("fastaug")


def time_left(seconds: float) -> str:
    return f"{timedelta(seconds=round(seconds))} left"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A function to call with the number of steps done and a status."""
    console = Console(stderr=True)
    columns = TextColumn(title, markup=False), BarColumn(), TextColumn("{task.description}", markup=False)
    last_line, on_terminal = time.monotonic(), console.is_terminal and is_main()
    with Progress(*columns, console=console, transient=True, disable=not on_terminal) as bar:
        task = bar.add_task("", total=total)

        def show(done: int, status: str) -> None:
            nonlocal last_line
            bar.update(task, completed=done, description=status)
            if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                logger.info("%s, %d of %d: %s", title, done, total, status)

        yield show
