"""The tables of the AugRmixAT paper, one for each group of runs that can be compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fastaug.reports import measures as m
from fastaug.reports.document import Cell, Column, Section, Table
from fastaug.reports.measures import Cohort, Measure
from fastaug.reports.runs import Entry
from fastaug.reports.tables import measured, method_column, table_of
from fastaug.reports.text import grouped

_SUMMARY_ATTACKERS = ("standard", "pgdat")
_ROOM_FOR_NAMES = 130  # characters in the heading of a transfer matrix
_ROOM_FOR_INTERVALS = 10  # columns
_LAMBDAS = {"lambda1": "λ₁", "lambda2": "λ₂"}


def _plain(cohort: Cohort, measures: Sequence[Measure]) -> Iterator[Table]:
    if entries := measured(cohort.entries, measures):
        yield table_of(cohort.caption, entries, measures)


def _summary(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    by_method: dict[str, Measure] = {}
    for measure, attacker in m.transfer_measures(cohort, entries):
        if attacker and attacker.settings["method"] in _SUMMARY_ATTACKERS:
            by_method.setdefault(attacker.settings["method"], replace(measure, group="Black-box from"))
    return _plain(cohort, [m.CLEAN, *m.WHITE_BOX, *by_method.values(), m.CORR, m.OCC])


def _white_box(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    if attacked := measured(cohort.entries, m.WHITE_BOX):
        table = table_of(cohort.caption, attacked, [m.CLEAN, *m.WHITE_BOX])
        signs = [
            f"Sign of masking in {entry.label}: {sentence}."
            for entry in attacked
            if entry.evaluation
            for sentence in entry.evaluation.masking.values()
        ]
        yield replace(table, notes=table.notes + signs)


def _black_box(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    attackers = m.transfer_measures(cohort, entries)
    crowded = sum(len(measure.title) for measure, _ in attackers) > _ROOM_FOR_NAMES
    measures = [
        replace(measure, title=f"#{attacker.number}") if crowded and attacker else measure
        for measure, attacker in attackers
    ]
    if defenders := measured(cohort.entries, measures):
        yield table_of(cohort.caption, defenders, measures, intervals=len(measures) <= _ROOM_FOR_INTERVALS)


def _corruptions(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    readings = [(entry, reading) for entry in cohort.entries if (reading := m.MCE.of(entry))]
    for group in grouped(readings, lambda pair: pair[1].basis):
        runs, source = [entry for entry, _ in group], group[0][1].note
        where = f"{cohort.name}, by" if cohort.name else "By"
        yield table_of(f"{where} group: {source}", runs, [m.MCE, *m.CORRUPTION_BY_GROUP], noted=False)
        yield table_of(
            f"{where} type: {source}", runs, [m.MCE, *m.CORRUPTION_BY_TYPE], intervals=False, noted=False
        )


def _occlusion(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    return _plain(cohort, m.OCCLUSION)


def _lambdas(entry: Entry) -> tuple[float, float]:
    return entry.settings["lambda2"], entry.settings["lambda1"]


def _sweep(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    measures = [m.CLEAN, *m.WHITE_BOX, m.CORR, m.OCC]
    candidates = [
        entry
        for entry in measured(cohort.entries, measures)
        if entry.settings["method"] == "augrmixat" and _LAMBDAS.keys() <= entry.settings.keys()
    ]
    for alike in grouped(candidates, lambda entry: entry.recipe):
        if len(set(map(_lambdas, alike))) > 1:
            runs = sorted(alike, key=_lambdas)
            first = [
                Column(title, [Cell(entry.setting(name)) for entry in runs])
                for name, title in _LAMBDAS.items()
            ]
            yield table_of(cohort.caption, runs, measures, first=first)


def left_out(entries: Sequence[Entry], shown: Sequence[Entry]) -> list[str]:
    """A note on the runs that a section lacks."""
    absent = [entry.label for entry in entries if entry not in shown]
    return [f"Not measured for {', '.join(absent)}."] if absent else []


_SECTIONS: list[tuple[str, str, Callable[[Cohort, Sequence[Entry]], Iterator[Table]], str]] = [
    (
        "summary",
        "Summary",
        _summary,
        "Accuracy, as in the paper's Table 5. Corr is 100 minus the mCE, and Occ is the mean of the two "
        "occlusion accuracies.",
    ),
    (
        "white-box",
        "White-box attacks",
        _white_box,
        "Accuracy, as in Table 2. PGD-20 follows the paper and is an upper bound. The worst case counts "
        "an image only if it survives every attack, and is the figure to quote. With a sign of gradient "
        "masking, even that may be too high.",
    ),
    (
        "black-box",
        "Black-box transfer",
        _black_box,
        "Accuracy of each row's model on the PGD-10 examples made for each column's, as in Table 3.",
    ),
    (
        "corruptions",
        "Corruptions",
        _corruptions,
        "Error over five severities, as in Table 1: lower is better. The mCE is the mean over the types.",
    ),
    (
        "occlusion",
        "Occlusion",
        _occlusion,
        "Accuracy with a block set to 0 (untargeted) or taken from another class (targeted), as in Table 4.",
    ),
]


def clean_section(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    """In place of the paper's tables, where no kind of robustness was measured."""
    tables = [
        table_of(cohort.caption, runs, [m.CLEAN], first=[method_column(runs)])
        for cohort in cohorts
        if (runs := measured(cohort.entries, [m.CLEAN]))
    ]
    notes = left_out(entries, [entry for table in tables for entry in table.entries])
    return Section("summary", "Summary", "Accuracy on clean images.", tables, notes=notes)


def paper_sections(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Iterator[Section]:
    for key, title, build, introduction in _SECTIONS:
        tables = [table for cohort in cohorts for table in build(cohort, entries)]
        notes = left_out(entries, [entry for table in tables for entry in table.entries])
        yield Section(key, title, introduction, tables, notes=notes)
    if tables := [table for cohort in cohorts for table in _sweep(cohort, entries)]:
        introduction = "Accuracy of AugRmixAT runs that differ only in λ₁, λ₂ and the seed, as in Table 6."
        yield Section("sweep", "Sweep of λ₁ and λ₂", introduction, tables)
