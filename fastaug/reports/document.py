"""A report apart from its format. All strings are plain text, which each format escapes."""

from dataclasses import dataclass, field
from itertools import groupby

from fastaug.reports.runs import Entry, Scores

ABSENT = "\N{EN DASH}"


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    mark: str = ""  # the letter of a note under the table
    best: bool = False
    warning: bool = False


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[Cell]
    group: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """A row for each entry. The figures in one table were measured on the same images."""

    caption: str
    entries: list[Entry]
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    by_method: bool = False  # each entry stands for several runs, and only its method is named

    @property
    def corner(self) -> str:
        return "Method" if self.by_method else "Run"

    def heading(self, entry: Entry) -> str:
        return entry.method if self.by_method else entry.heading

    @property
    def rows(self) -> list[tuple[Entry, list[Cell]]]:
        return [(entry, [each.cells[row] for each in self.columns]) for row, entry in enumerate(self.entries)]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each heading above the titles, with the number of columns it spans. Nothing, if there is none."""
        spans = [(name, len(list(run))) for name, run in groupby(column.group for column in self.columns)]
        return spans if any(name for name, _ in spans) else []


Estimate = tuple[float, float, float]  # a value, and the ends of its interval


@dataclass(frozen=True)
class Panel:
    """One pair of axes, with a point or a curve for each run, or with one run's scores."""

    title: str
    x_label: str
    y_label: str
    points: dict[Entry, tuple[Estimate, Estimate]] = field(default_factory=dict)
    curves: dict[Entry, list[float]] = field(default_factory=dict)
    scores: Scores | None = None


@dataclass(frozen=True)
class Section:
    key: str  # its anchor, and the name of its plot's file
    title: str
    introduction: str
    tables: list[Table] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def plotted(self) -> list[Entry]:
        shown = {entry for panel in self.panels for entry in (*panel.points, *panel.curves)}
        return sorted(shown, key=lambda entry: entry.number)


@dataclass(frozen=True)
class Document:
    title: str
    introduction: str
    cautions: list[str]
    sections: list[Section]
