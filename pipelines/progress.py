"""A progress bar for work that delays the first batch."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from fastaug.augment.seeding import rank_and_world_size

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Shown only on a terminal, and only by the first rank."""
    if not sys.stderr.isatty() or rank_and_world_size()[0]:
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(description), total, console=Console(stderr=True), transient=True)
