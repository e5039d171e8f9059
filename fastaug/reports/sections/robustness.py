"""The tables of robustness, as in the AugRmixAT paper. Each holds runs that can be compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fastaug.reports import measures as m
from fastaug.reports.document import Cell, Column, Section, Table
from fastaug.reports.measures import Cohort, Measure
from fastaug.reports.runs import Entry
from fastaug.reports.tables import left_out, measured, method_column, table_of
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
            by_method.setdefault(attacker.settings["method"], measure)
    return _plain(cohort, [m.CLEAN, *m.WHITE_BOX, *by_method.values(), m.CORR, m.OCC])


def _white_box(cohort: Cohort, entries: Sequence[Entry]) -> Iterator[Table]:
    if attacked := measured(cohort.entries, m.WHITE_BOX):
        table = table_of(cohort.caption, attacked, [m.CLEAN, *m.WHITE_BOX])
        signs = [
            f"Warning sign for {entry.label}: {sentence}."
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


_SECTIONS: list[tuple[str, str, Callable[[Cohort, Sequence[Entry]], Iterator[Table]], str]] = [
    (
        "summary",
        "Summary",
        _summary,
        "Each figure is the share of images that the model got right, so higher is better. Clean images are "
        "unchanged. An attack changes each pixel by at most ε, on a scale from 0 to 1, in order to fool the "
        "model. Under attack, trust the worst case, which counts an image only if it survives every attack. "
        "The sections below explain the other columns.",
    ),
    (
        "white-box",
        "Attacks on each model",
        _white_box,
        "These attacks use the model's own gradients (white-box attacks). FGSM takes one step, PGD-10 and "
        "PGD-20 take 10 and 20 smaller ones, and CW-20 takes 20 with a different loss. Papers often quote "
        "PGD-20, but any one attack overstates robustness. Quote the worst case, which combines them all "
        "with a much longer attack. A warning sign suggests that the model misleads attacks without being "
        "robust (gradient masking), and then even the worst case may be too high. AutoAttack, a standard "
        "set of strong attacks, is the usual second opinion.",
    ),
    (
        "black-box",
        "Attacks made for another model",
        _black_box,
        "An attacker who cannot see a model can attack another one and reuse the images (black-box "
        "transfer). Each figure is the accuracy of the row's model on the PGD-10 images that were made for "
        "the column's model. This is a weak attack, so a high figure here does not show robustness.",
    ),
    (
        "corruptions",
        "Noise, blur and other corruptions",
        _corruptions,
        "The images were degraded in everyday ways, each at five strengths. These figures are errors, so "
        "lower is better. Compare models by the mean error over all types, which papers call the mCE. The "
        "summary's figure for corrupted images is 100 minus that.",
    ),
    (
        "occlusion",
        "Partly hidden images",
        _occlusion,
        "This is the accuracy when a block covers a quarter of each image (occlusion). The block is either "
        "black, or cut from an image of another class. In the second case two classes are in view, so either "
        "of the model's two best guesses may be the right one. The summary shows the mean of the two.",
    ),
]


def clean_section(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    """In place of those tables, where no kind of robustness was measured."""
    tables = [
        table_of(cohort.caption, runs, [m.CLEAN], first=[method_column(runs)])
        for cohort in cohorts
        if (runs := measured(cohort.entries, [m.CLEAN]))
    ]
    notes = left_out(entries, [entry for table in tables for entry in table.subjects])
    introduction = "Each figure is the share of unchanged (clean) images that the model got right."
    return Section("summary", "Summary", introduction, tables, notes=notes)


def robustness_sections(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Iterator[Section]:
    for key, title, build, introduction in _SECTIONS:
        tables = [table for cohort in cohorts for table in build(cohort, entries)]
        notes = left_out(entries, [entry for table in tables for entry in table.subjects])
        yield Section(key, title, introduction, tables, notes=notes)
    if tables := [table for cohort in cohorts for table in _sweep(cohort, entries)]:
        introduction = (
            "These AugRmixAT runs differ only in two weights of the loss, and perhaps in their seed. λ₁ "
            "weights the term for augmented images, and λ₂ the term for attacked images. The columns are "
            "those of the summary."
        )
        yield Section("sweep", "Effect of the loss weights", introduction, tables)
