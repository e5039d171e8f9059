"""The whole report: which runs it holds, what to beware of, and its sections."""

from collections.abc import Iterator, Sequence

from fastaug.evaluation.results import CONFIDENCE
from fastaug.reports import measures as m
from fastaug.reports.document import ABSENT, Cell, Column, Document, Section, Table
from fastaug.reports.measures import Cohort
from fastaug.reports.panels import curves_section, radii_section, trade_off_section
from fastaug.reports.runs import Entry
from fastaug.reports.sections.classes import classes_section
from fastaug.reports.sections.dualaug import dualaug_section
from fastaug.reports.sections.robustness import clean_section, robustness_sections
from fastaug.reports.sections.seeds import seeds_section
from fastaug.reports.text import counted, data_name, grouped, numbers

_WITH_A_COLUMN = ("model", "data", "samples", "epochs", "labels")


def _differing(entries: Sequence[Entry]) -> list[str]:
    """A setting is compared among the runs that have it."""
    conditions = [entry.conditions for entry in entries]
    names = dict.fromkeys(name for each in conditions for name in each)
    return [name for name in names if len({repr(each[name]) for each in conditions if name in each}) > 1]


def _cautions(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Iterator[str]:
    evaluated = [(entry, entry.evaluation) for entry in entries if entry.evaluation]
    concerned = {
        "Training is unfinished": [entry for entry in entries if not entry.finished],
        "Not evaluated": [entry for entry in entries if not entry.evaluation],
        "Evaluated on their own training images, so their figures are too high": [
            entry for entry, evaluation in evaluated if evaluation.setting.split == "train"
        ],
        "May be less robust than their figures say, as the attacks show warning signs": [
            entry for entry, evaluation in evaluated if evaluation.masking
        ],
    }
    for caution, runs in concerned.items():
        if runs:
            yield f"{caution}: {', '.join(entry.label for entry in runs)}."
    if len(cohorts) > 1:
        yield (
            f"The runs were evaluated in {len(cohorts)} settings, which differ in their images or in ε. "
            "Each has its own tables and plots; figures from different settings cannot be compared."
        )
    if differing := _differing(entries):
        groups = grouped(entries, lambda entry: repr([entry.conditions.get(name) for name in differing]))
        alike = "; ".join(numbers(entry.number for entry in group) for group in groups if len(group) > 1)
        caution = f"Training differs in {', '.join(differing)}, so a gap need not come from the method."
        yield f"{caution} Trained alike: {alike}." if alike else caution


def _runs(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    setting = {entry: cohort.name or "yes" for cohort in cohorts for entry in cohort.entries}
    others = [name for name in _differing(entries) if name not in _WITH_A_COLUMN]
    cells = {
        "Method": [Cell(entry.method) for entry in entries],
        "Model": [Cell(entry.setting("model")) for entry in entries],
        "Data": [Cell(data_name(entry.settings["data"])) for entry in entries],
        "Images": [Cell(entry.setting("samples")) for entry in entries],
        "Epochs": [
            Cell(f"{entry.epochs_done} of {entry.settings['epochs']}", warning=not entry.finished)
            for entry in entries
        ],
        "Seed": [Cell(entry.setting("seed")) for entry in entries],
        **{name: [Cell(entry.setting(name)) for entry in entries] for name in others},
        "Evaluated": [Cell(setting.get(entry, "no"), warning=entry not in setting) for entry in entries],
    }
    columns = [Column(title, column, numeric=False) for title, column in cells.items()]
    notes = [f"{cohort.caption}." for cohort in cohorts if cohort.name]
    introduction = "Each run is one trained model. Its number stands for it in plots and in wide tables."
    return Section(
        "runs", "Runs", introduction, [Table("How each was trained", list(entries), columns, notes)]
    )


def compose(title: str, entries: Sequence[Entry]) -> Document:
    cohorts = m.cohorts(entries)
    clean_only = all(cohort.clean_only for cohort in cohorts)
    summary, *details = (
        [clean_section(entries, cohorts)] if clean_only else robustness_sections(entries, cohorts)
    )
    introduction = f"This report covers {counted(len(entries), 'training run')}."
    if cohorts:
        introduction += (
            f" Figures are percentages. The small range with a figure is its {CONFIDENCE:.0%} confidence "
            "interval, which shows how far it might move on other test images, but not with another training "
            "seed. Bold marks the best in a column, though a lead within the ranges may be chance. "
            f"A dash ({ABSENT}) stands for a figure that was not measured."
        )
    sections = [
        _runs(entries, cohorts),
        summary,
        classes_section(entries, cohorts),
        seeds_section(cohorts),
        trade_off_section(entries, cohorts),
        radii_section(entries, cohorts),
        *details,
        dualaug_section(entries),
        curves_section(entries),
    ]
    filled = [section for section in sections if section.tables or section.panels]
    return Document(title, introduction, list(_cautions(entries, cohorts)), filled)
