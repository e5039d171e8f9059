"""The section on DualAug: how many heavy views were kept, and the scores that decided it."""

from collections.abc import Sequence
from statistics import fmean

from fastaug.reports.document import ABSENT, Cell, Column, Panel, Section, Table
from fastaug.reports.panels import own_figure
from fastaug.reports.runs import Entry, Scores
from fastaug.reports.tables import method_column

_INTRODUCTION = (
    "DualAug makes a mildly augmented (basic) view and a heavily augmented view of each image. The model "
    "trains on the heavy view if that is kept, and otherwise on the basic one. No heavy views are made "
    "during the warm-up, so the share that is kept starts low."
)
_ON_SCORES = (
    " A view's score is the model's confidence in its best guess, and a heavy view is kept if its score "
    "reaches a threshold that is set for each batch. In the plots of the scores, the dashed line is the mean "
    "threshold and the band is its range. A high softmax temperature puts all scores just above one over "
    "the number of classes, so only their order matters."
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
    notes = [
        f"{entry.label}: these figures come from its pre-training." for entry in runs if entry.pretraining
    ]
    panels = [Panel("", "Epoch", "Heavy views kept (%)", curves=kept)] if kept else []
    panels += [
        Panel(f"{entry.label}, epoch {each.epoch}", "Score", "Views (%)", scores=each)
        for entry, each in scores.items()
    ]
    tables = [Table("Heavy views in the latest epoch", runs, columns, notes)] if runs else []
    return Section("dualaug", "Heavy augmentation", _INTRODUCTION + _ON_SCORES * bool(scores), tables, panels)
