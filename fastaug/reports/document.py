"""A report apart from its format. All strings are plain text, which each format escapes."""

from collections.abc import Sequence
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
    """A row for each run, or for each of some other things. Its figures were measured on the same images."""

    caption: str
    subjects: Sequence[Entry | str]
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    corner: str = "Run"  # what the subjects are

    def heading(self, subject: Entry | str) -> str:
        return subject if isinstance(subject, str) else subject.heading

    @property
    def rows(self) -> list[tuple[Entry | str, list[Cell]]]:
        return [
            (each, [column.cells[row] for column in self.columns]) for row, each in enumerate(self.subjects)
        ]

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
    places: dict[Entry, list[float]] = field(default_factory=dict)  # of the curves' values, if not epochs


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
