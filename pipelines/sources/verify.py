"""Finding the files that would end a run, before it starts."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from fastaug.common.progress import tracked
from fastaug.pipelines.arguments import default_threads
from fastaug.pipelines.engines.workers import run_ahead
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.discovery import every_split

_PER_TASK = 64


def problem(source: Source, index: int, error: Exception) -> str:
    """A line that names the sample once, and the cause."""
    name = source.describe(index)
    return str(error) if name in str(error) else f"cannot read {name}: {error}"


def _problems(source: Source, start: int) -> list[str]:
    found = []
    for index in range(start, min(start + _PER_TASK, len(source))):
        try:
            source.pixels(index)
        except Exception as error:  # a Dataset may raise anything
            found.append(problem(source, index, error))
    return found


def unreadable(source: Any, *, pixel_range: tuple[float, float] | None = None) -> Iterator[str]:
    """Decode every sample of every split. Each failure gives a line that names the file and the cause."""
    for _, opened in every_split(source):
        opened.set_pixel_range(pixel_range)
        starts = range(0, len(opened), _PER_TASK)
        threads = default_threads()
        groups = ((None, [partial(_problems, opened, start)]) for start in starts)
        results = run_ahead(groups, threads, 2 * threads if opened.repeatable else 0)
        for _, (problems,) in tracked(results, f"Checking {opened.name}", len(starts)):
            yield from problems
