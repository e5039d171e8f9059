"""Every figure as a row of CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fastaug.evaluation.results import TITLES
from fastaug.reports import measures as m
from fastaug.reports.runs import Entry
from fastaug.reports.text import data_name, printable

_COLUMNS = (
    *("number", "run", "method", "model", "epochs_done", "epochs"),
    *("measure", "percent", "low", "high", "samples", "detail"),
    *("data", "split", "images_digest", "eps", "masking"),
)
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')  # also in their full-width forms
_MEASURES = (
    m.CLEAN,
    *m.WHITE_BOX,
    *m.OCCLUSION,
    m.CORR,
    m.MCE,
    *m.CORRUPTION_BY_GROUP,
    *m.CORRUPTION_BY_TYPE,
)


def inert(value: Any) -> Any:
    """What a spreadsheet would run as a formula gets an apostrophe, also where it splits at semicolons."""
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value


def _readings(entry: Entry, attackers: Sequence[m.Measure]) -> Iterator[tuple[str, m.Measure, m.Reading]]:
    """Each with its name in the measure column, and with the detail column as its note."""
    for measure in (*_MEASURES, *attackers):
        if reading := measure.of(entry):
            note = f"from {measure.title}" if measure in attackers else reading.note
            yield measure.key, measure, m.Reading(reading.score, note)
    for name, scores in entry.evaluation.by_class.items() if entry.evaluation else ():
        for test, score in scores.items():
            yield f"class_{test}", m.CLEAN, m.Reading(score, name)
    for radius, score in entry.evaluation.by_radius.items() if entry.evaluation else ():
        yield "radius_worst_case", m.CLEAN, m.Reading(score, f"{radius:g}")
    for name, score in entry.evaluation.scores.items() if entry.evaluation else ():
        if name not in TITLES:
            yield "own_attack", m.CLEAN, m.Reading(score, name)


def _figures(entry: Entry, attackers: Sequence[m.Measure]) -> Iterator[dict[str, Any]]:
    for key, measure, reading in _readings(entry, attackers):
        assert entry.evaluation
        setting = entry.evaluation.setting
        percent, low, high = (round(each, 4) for each in measure.percentages(reading))
        yield {
            "measure": key,
            "percent": percent,
            "low": low,
            "high": high,
            "samples": reading.score.samples,
            "detail": reading.note,
            "data": data_name(setting.data),
            "split": setting.split,
            "images_digest": setting.images,
            "eps": setting.eps,
            "masking": " ".join(entry.evaluation.masking),
        }


def render(entries: Sequence[Entry]) -> str:
    text = io.StringIO()
    text.write("\N{BYTE ORDER MARK}" + ",".join(_COLUMNS) + "\n")  # without the mark, Excel misreads UTF-8
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    cohorts = {entry: cohort for cohort in m.cohorts(entries) for entry in cohort.entries}
    for entry in entries:
        run = {
            "number": entry.number,
            "run": entry.name,
            "method": entry.method,
            "model": entry.setting("model"),
            "epochs_done": entry.epochs_done,
            "epochs": entry.settings["epochs"],
        }
        attackers = m.transfer_measures(cohorts[entry], entries) if entry in cohorts else []
        for figure in list(_figures(entry, [measure for measure, _ in attackers])) or [{}]:
            writer.writerow({name: inert(value) for name, value in (run | figure).items()})
    return text.getvalue()
