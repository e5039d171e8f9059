"""The whole report: which runs it holds, what to beware of, and its sections."""

from collections.abc import Iterator, Sequence

from fastaug.evaluation.results import CONFIDENCE
from fastaug.reports import measures as m
from fastaug.reports.document import ABSENT, Cell, Column, Document, Section, Table
from fastaug.reports.entries import Entry
from fastaug.reports.measures import Cohort
from fastaug.reports.panels import curves_section, trade_off_section
from fastaug.reports.paper_tables import paper_sections
from fastaug.reports.text import counted, data_name

_WITH_A_COLUMN = ("model", "data", "samples", "epochs")


def _differing(entries: Sequence[Entry]) -> list[str]:
    conditions = [entry.conditions for entry in entries]
    names = dict.fromkeys(name for each in conditions for name in each)
    return [name for name in names if len({each.get(name) for each in conditions}) > 1]


def _cautions(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Iterator[str]:
    evaluated = [(entry, entry.evaluation) for entry in entries if entry.evaluation]
    concerned = {
        "Training is unfinished": [entry for entry in entries if not entry.finished],
        "Not evaluated": [entry for entry in entries if not entry.evaluation],
        "Evaluated on training images, which flatters": [
            entry for entry, evaluation in evaluated if evaluation.setting.split == "train"
        ],
        "Signs of gradient masking": [entry for entry, evaluation in evaluated if evaluation.masking],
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
        yield f"Training differs in {', '.join(differing)}, so a gap need not come from the method."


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
        **{name: [Cell(entry.setting(name)) for entry in entries] for name in others},
        "Seed": [Cell(entry.setting("seed")) for entry in entries],
        "Evaluated": [Cell(setting.get(entry, "no"), warning=entry not in setting) for entry in entries],
    }
    columns = [Column(title, column, numeric=False) for title, column in cells.items()]
    notes = [f"{cohort.caption}." for cohort in cohorts if cohort.name]
    return Section("runs", "Runs", "", [Table("How each was trained", list(entries), columns, notes)])


def compose(title: str, entries: Sequence[Entry]) -> Document:
    cohorts = m.cohorts(entries)
    summary, *details = paper_sections(entries, cohorts)
    introduction = (
        f"{counted(len(entries), 'run')}, set out as in the AugRmixAT paper. Figures are percentages with "
        f"{CONFIDENCE:.0%} Wilson intervals, which cover the choice of test images and not of the seed. "
        f"Bold is the best in its column, even if by chance; {ABSENT} was not measured."
    )
    sections = [
        _runs(entries, cohorts),
        summary,
        trade_off_section(entries, cohorts),
        *details,
        curves_section(entries),
    ]
    return Document(title, introduction, list(_cautions(entries, cohorts)), sections)
