"""Showing how far a long loop has come: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta

from fastaug.common.ranks import is_main

_SECONDS_BETWEEN_LINES = 30
logger = logging.getLogger("fastaug")


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def time_left(seconds: float) -> str:
    return f"{duration(seconds)} left"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A function to call with the number of steps done and a status."""
    if sys.stderr.isatty() and is_main():
        from rich.console import Console  # not at the top, where it would delay every first batch
        from rich.progress import BarColumn, Progress, TextColumn

        text = title.replace("{", "{{").replace("}", "}}")
        columns = TextColumn(text, markup=False), BarColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, status: bar.update(task, completed=done, description=status)
        return
    last_line = time.monotonic()

    def log(done: int, status: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            logger.info("%s, %d of %d: %s", title, done, total, status)

    yield log


@contextmanager
def counting(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A progress bar, and a function to call after each step."""
    start, done = time.perf_counter(), 0
    with progress(title, total) as show:

        def advance() -> None:
            nonlocal done
            done += 1
            show(done, time_left((time.perf_counter() - start) * max(total / done - 1, 0)))

        yield advance


def tracked[Item](items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """The items, with progress. `total` is needed where they have no length."""
    with counting(title, len(items) if isinstance(items, Sized) else total or 0) as advance:
        for item in items:
            yield item
            advance()
