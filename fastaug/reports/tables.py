"""Setting measures out as a table, so that nothing looks comparable that is not."""

from collections.abc import Hashable, Sequence
from string import ascii_lowercase

from fastaug.reports.document import ABSENT, Cell, Column, Table
from fastaug.reports.measures import PGD20, WORST_CASE, Measure, Reading
from fastaug.reports.runs import Entry
from fastaug.reports.text import counted


def measured(entries: Sequence[Entry], measures: Sequence[Measure]) -> list[Entry]:
    return [entry for entry in entries if any(measure.of(entry) for measure in measures)]


def left_out(entries: Sequence[Entry], shown: Sequence[Entry | str]) -> list[str]:
    """A note on the runs that a section lacks."""
    absent = [entry.label for entry in entries if entry not in shown]
    return [f"Not measured for {', '.join(absent)}."] if absent else []


def interval(low: float, high: float) -> str:
    return f"{low:.1f}\N{EN DASH}{high:.1f}"


def method_column(entries: Sequence[Entry]) -> Column:
    return Column("Method", [Cell(entry.method) for entry in entries], numeric=False)


class _Builder:
    def __init__(self, entries: Sequence[Entry], intervals: bool, noted: bool) -> None:
        self._entries, self._intervals, self._noted = entries, intervals, noted
        self._marks_used = 0
        self.notes: list[str] = []
        self.widest = 0.0  # how far an interval reaches from its figure

    def column(self, measure: Measure) -> Column:
        readings = [measure.of(entry) for entry in self._entries]
        found = [reading for reading in readings if reading]
        marks = self._marks(measure, found)
        accuracies = {reading.score.accuracy for reading in found}
        best = max(accuracies) if len(marks) == 1 and len(accuracies) > 1 else None
        cells = [self._cell(measure, each, marks, best) if each else Cell(ABSENT) for each in readings]
        return Column(measure.title, cells, measure.group)

    def _marks(self, measure: Measure, readings: list[Reading]) -> dict[Hashable, str]:
        """A letter for each basis if there are several. Their notes join the table's."""
        notes = {reading.basis: reading.note for reading in readings}
        if len(notes) == 1:
            self.notes += [f"{measure.title}: {note}." for note in notes.values() if note and self._noted]
            return dict.fromkeys(notes, "")
        marks = {}
        for basis, note in notes.items():
            rounds, letter = divmod(self._marks_used, len(ascii_lowercase))
            self._marks_used += 1
            marks[basis] = ascii_lowercase[letter] * (rounds + 1)
            self.notes.append(
                f"({marks[basis]}) {measure.title}: {note or 'on all the images'}. "
                f"Comparable only with figures marked ({marks[basis]})."
            )
        return marks

    def _cell(
        self, measure: Measure, reading: Reading, marks: dict[Hashable, str], best: float | None
    ) -> Cell:
        value, low, high = measure.percentages(reading)
        self.widest = max(self.widest, value - low, high - value)
        ends = interval(low, high) if self._intervals else ""
        return Cell(f"{value:.1f}", ends, marks[reading.basis], reading.score.accuracy == best)


def _masking(entry: Entry) -> Cell:
    if entry.evaluation and entry.evaluation.masking:
        return Cell(counted(len(entry.evaluation.masking), "sign"), warning=True)
    return Cell("none" if WORST_CASE.of(entry) else ABSENT)


def table_of(
    caption: str,
    entries: Sequence[Entry],
    measures: Sequence[Measure],
    *,
    first: Sequence[Column] = (),
    intervals: bool = True,
    noted: bool = True,
) -> Table:
    """Empty columns are left out, but PGD-20 never appears without the worst case and the signs of masking.

    A wide table does without `intervals`. Without `noted`, the caption says what the figures rest on.
    """
    builder, columns = _Builder(entries, intervals, noted), list(first)
    attacked = WORST_CASE in measures and measured(entries, [PGD20, WORST_CASE])
    for measure in measures:
        if measure is WORST_CASE and attacked:
            flags = Column("Warning signs", [_masking(entry) for entry in entries], measure.group)
            columns += [builder.column(measure), flags]
        elif measured(entries, [measure]):
            columns.append(builder.column(measure))
    if not intervals:
        builder.notes.append(
            f"The ranges reach up to {builder.widest:.1f} points either way. The CSV file has each of them."
        )
    return Table(caption, list(entries), columns, builder.notes)
