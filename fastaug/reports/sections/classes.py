"""The section with a row for each class, which shows what an overall accuracy can hide."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from fastaug.evaluation.results import TITLES, Score
from fastaug.reports.document import Cell, Column, Section, Table
from fastaug.reports.measures import WORST_CASE, Cohort
from fastaug.reports.runs import Entry
from fastaug.reports.tables import interval, left_out
from fastaug.reports.text import grouped

ByClass = dict[str, dict[str, Score]]
_MOST_ROWS = 20
_MOST_NAMED = 4  # runs; more of them go by their numbers
_INTRODUCTION = (
    "A good overall figure can hide a class that the model always gets wrong. The mean over classes gives "
    "each class the same weight, so trust it over the overall figure when some classes have far more images "
    "than others. A class with few images has a wide range."
)


def _column(test: str, title: str, by_class: ByClass, shown: Sequence[str]) -> Column:
    scores = [by_class[name][test] for name in shown]
    cells = [Cell(f"{100 * each.accuracy:.1f}", interval(100 * each.low, 100 * each.high)) for each in scores]
    mean = fmean(each[test].accuracy for each in by_class.values())
    return Column(title, [*cells, Cell(f"{100 * mean:.1f}")], TITLES[test])


def _table(cohort: Cohort, runs: dict[Entry, ByClass]) -> Table:
    first = next(iter(runs.values()))
    shown, tests = list(first), list(next(iter(first.values())))
    sizes = {name: scores[tests[0]].samples for name, scores in first.items()}
    largest, total = max(sizes, key=sizes.__getitem__), sum(sizes.values())
    notes = [
        f"A model that always answered {largest!r} would score {sizes[largest] / total:.1%} overall, "
        "even under attack."
    ]
    if len(shown) > _MOST_ROWS:
        shown.sort(
            key=lambda name: [sum(each[name][t].accuracy for each in runs.values()) for t in tests[::-1]]
        )
        shown = shown[:_MOST_ROWS]
        notes.append(
            f"These are the weakest {_MOST_ROWS} of {len(first):,} classes. The CSV file has them all."
        )
    columns = [Column("Images", [Cell(f"{count:,}") for count in (*map(sizes.__getitem__, shown), total)])]
    columns += [
        _column(test, entry.label if len(runs) <= _MOST_NAMED else f"#{entry.number}", by_class, shown)
        for test in tests
        for entry, by_class in runs.items()
    ]
    return Table(cohort.caption, [*shown, "Mean over all classes"], columns, notes, corner="Class")


def _comparable(cohort: Cohort) -> Iterator[dict[Entry, ByClass]]:
    """The runs that have the same classes, and met the same attacks."""
    found = {each: each.evaluation.by_class for each in cohort.entries if each.evaluation}

    def basis(entry: Entry) -> tuple:
        worst = WORST_CASE.of(entry)
        return worst and worst.basis, *((name, *scores) for name, scores in found[entry].items())

    for runs in grouped((entry for entry in found if len(found[entry]) > 1), basis):
        yield {entry: found[entry] for entry in runs}


def classes_section(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    groups = [(cohort, runs) for cohort in cohorts for runs in _comparable(cohort)]
    notes = left_out(entries, [entry for _, runs in groups for entry in runs])
    tables = [_table(*group) for group in groups]
    return Section("classes", "Accuracy for each class", _INTRODUCTION, tables, notes=notes)
