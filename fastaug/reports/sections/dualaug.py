"""The section on DualAug: how many heavy views were kept, and the scores that decided it."""

from collections.abc import Sequence
from statistics import fmean

from fastaug.reports.document import ABSENT, Cell, Column, Panel, Section, Table
from fastaug.reports.panels import own_figure
from fastaug.reports.runs import Entry, Scores
from fastaug.reports.tables import method_column

_INTRODUCTION = (
    "A heavy view is trained on if it is kept, and otherwise its basic view is. None is made during the "
    "warm-up, which lowers the share in the first epochs."
)
_ON_SCORES = (
    " The detector keeps a heavy view whose score, the largest softmax probability, reaches the threshold of "
    "its batch. The dashed line is the mean threshold, and the band its range. At a high temperature all "
    "scores lie just above one over the number of classes."
)


def _score_columns(samples: Sequence[Scores | None]) -> list[Column]:
    group = "Mean score in the last steps"
    return [
        *(
            Column(
                name.capitalize(),
                [Cell(f"{fmean(getattr(each, name)):#.6g}" if each else ABSENT) for each in samples],
                group,
            )
            for name in ("basic", "heavy", "threshold")
        ),
        Column("Views scored", [Cell(f"{len(each.heavy):,}" if each else ABSENT) for each in samples]),
    ]


def dualaug_section(entries: Sequence[Entry]) -> Section:
    kept = own_figure(entries, "heavy_kept", 100)
    scores = {entry: found for entry in entries if (found := (entry.pretraining or entry).scores)}
    runs = [entry for entry in entries if entry in kept or entry in scores]
    last = [Cell(f"{kept[entry][-1]:.1f}" if entry in kept else ABSENT) for entry in runs]
    columns = [method_column(runs), Column("Kept (%)", last)]
    columns += _score_columns([scores.get(entry) for entry in runs]) if scores else []
    notes = [f"{entry.label}: these are of its pre-training." for entry in runs if entry.pretraining]
    panels = [Panel("", "Epoch", "Heavy views kept (%)", curves=kept)] if kept else []
    panels += [
        Panel(f"{entry.label}, epoch {each.epoch}", "Score", "Views (%)", scores=each)
        for entry, each in scores.items()
    ]
    tables = [Table("Heavy views in the latest epoch", runs, columns, notes)] if runs else []
    return Section("dualaug", "DualAug", _INTRODUCTION + _ON_SCORES * bool(scores), tables, panels)
