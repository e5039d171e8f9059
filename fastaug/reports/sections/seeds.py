"""The section on runs that differ only in their seed."""

from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from fastaug.reports.document import Cell, Column, Section, Table
from fastaug.reports.measures import CLEAN, Cohort
from fastaug.reports.runs import Entry
from fastaug.reports.text import grouped, numbers


def _repeats(cohort: Cohort) -> Iterator[dict[Entry, float]]:
    """The accuracies of each set of finished runs. A seed that was run twice counts once."""
    readings = {entry: found for entry in cohort.entries if entry.finished and (found := CLEAN.of(entry))}
    for alike in grouped(readings, lambda entry: (entry.method, entry.recipe, readings[entry].basis)):
        runs = [same[0] for same in grouped(alike, lambda entry: entry.setting("seed"))]
        if len(runs) > 1:
            yield {entry: CLEAN.percentages(readings[entry])[0] for entry in runs}


def _table(cohort: Cohort, repeats: Sequence[dict[Entry, float]]) -> Table:
    accuracies = [list(each.values()) for each in repeats]
    means = [round(fmean(each), 6) for each in accuracies]
    best = max(means) if len(set(means)) > 1 else None
    cells = {
        "Runs": [Cell(numbers(entry.number for entry in each)) for each in repeats],
        "Seeds": [Cell(str(len(each))) for each in repeats],
        "Mean": [Cell(f"{mean:.2f}", best=mean == best) for mean in means],
        "Standard deviation": [Cell(f"{stdev(each):.2f}") for each in accuracies],
        "Range": [Cell(f"{min(each):.2f}\N{EN DASH}{max(each):.2f}") for each in accuracies],
    }
    columns = [Column(title, column) for title, column in cells.items()]
    return Table(cohort.caption, [next(iter(each)).method for each in repeats], columns, corner="Method")


def seeds_section(cohorts: Sequence[Cohort]) -> Section:
    tables = [_table(cohort, repeats) for cohort in cohorts if (repeats := list(_repeats(cohort)))]
    introduction = (
        "The same training gives a different model with each random seed. This is the clean accuracy "
        "of finished runs that differ only in their seed. A gap between two means may be chance unless it is "
        "well above their sample standard deviations."
    )
    return Section("seeds", "Variation between seeds", introduction, tables)
