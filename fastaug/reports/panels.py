"""What the plots show. As in the tables, figures that cannot be compared do not share a panel."""

from collections.abc import Iterator, Sequence

from fastaug.reports import measures as m
from fastaug.reports.document import Panel, Section
from fastaug.reports.measures import Cohort, Measure
from fastaug.reports.runs import Entry
from fastaug.reports.tables import left_out
from fastaug.reports.text import counted, data_name, grouped, without_folders

_TRADE_OFFS = ((m.CLEAN, m.WORST_CASE), (m.CORR, m.WORST_CASE), (m.OCC, m.WORST_CASE), (m.CORR, m.OCC))
_ACCURACY_ON = {True: "Held-out accuracy (%)", False: "Training accuracy (%)", None: "Accuracy (%)"}
_CONFIDENT, _SIMILARITY = "Confident guesses (%)", "Similarity of the two views"
_ROBUST = "Accuracy under attack (%)"
_MEANINGS = {
    _ROBUST: " Accuracy under attack is a quick, generous estimate on a sample of the images. If it falls "
    "while the clean accuracy rises, the model is overfitting or has collapsed.",
    _CONFIDENT: " Confident guesses are the unlabelled images that FixMatch was sure enough of to train on.",
    _SIMILARITY: " SimSiam learns by raising the similarity of its features for two views of one image.",
}


def _axis_label(measure: Measure, entry: Entry) -> str:
    assert entry.evaluation
    if measure is m.CORR:
        latest = entry.evaluation.corruptions[0]
        return f"{'Generated corruptions' if latest.generated else without_folders(latest.source)} (%)"
    if measure is m.WORST_CASE:
        return f"Worst case of {counted(len(entry.evaluation.worst_case_of), 'attack')} (%)"
    return {m.OCC: "Partly hidden (%)", m.PGD20: "PGD-20, an upper bound (%)"}.get(
        measure, f"{measure.title} (%)"
    )


def _scatter(title: str, entries: Sequence[Entry], x: Measure, y: Measure) -> Iterator[Panel]:
    found = [(entry, across, up) for entry in entries if (across := x.of(entry)) and (up := y.of(entry))]
    for group in grouped(found, lambda each: (each[1].basis, each[2].basis)):
        points = {entry: (x.percentages(across), y.percentages(up)) for entry, across, up in group}
        yield Panel(title, _axis_label(x, group[0][0]), _axis_label(y, group[0][0]), points)


def _trade_offs(cohort: Cohort) -> Iterator[Panel]:
    weakly_attacked = [entry for entry in cohort.entries if not m.WORST_CASE.of(entry)]
    for x, y in _TRADE_OFFS:
        yield from _scatter(cohort.name, cohort.entries, x, y)
        if y is m.WORST_CASE:
            yield from _scatter(cohort.name, weakly_attacked, x, m.PGD20)


def trade_off_section(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    panels = [panel for each in cohorts for panel in sorted(_trade_offs(each), key=lambda p: -len(p.points))]
    introduction = (
        "Gaining one kind of accuracy often costs another. Each point is a run, marked with its number, and "
        "up and to the right is better. The bars through a point show its ranges."
    )
    notes = left_out(entries, [entry for panel in panels for entry in panel.points])
    return Section("trade-off", "Trade-offs", introduction, panels=panels, notes=notes)


def _over_radii(cohort: Cohort) -> Iterator[Panel]:
    found = {
        entry: entry.evaluation for entry in cohort.entries if entry.evaluation and entry.evaluation.by_radius
    }
    if found:
        unit, label = (
            (1, "L2 radius")
            if next(iter(found.values())).setting.norm == "l2"
            else (255, "ε, in levels of 255")
        )
        yield Panel(
            cohort.name,
            label,
            "Worst case (%)",
            curves={
                entry: [100 * score.accuracy for score in each.by_radius.values()]
                for entry, each in found.items()
            },
            places={entry: [unit * radius for radius in each.by_radius] for entry, each in found.items()},
        )


def radii_section(entries: Sequence[Entry], cohorts: Sequence[Cohort]) -> Section:
    panels = [panel for cohort in cohorts for panel in _over_radii(cohort)]
    introduction = (
        "Each curve starts at a run's clean accuracy, and shows how much of it is left as the attacks may "
        "change the images more. Only the dots were measured."
    )
    notes = left_out(entries, [entry for panel in panels for entry in panel.curves])
    return Section("radii", "Larger and smaller attacks", introduction, panels=panels, notes=notes)


def own_figure(entries: Sequence[Entry], name: str, scale: float) -> dict[Entry, list[float]]:
    """The curve of each run whose method logs this figure. A linear probe shows its pre-training's."""
    found = {entry: (entry.pretraining or entry).curves.get(name) for entry in entries}
    return {entry: [scale * value for value in values] for entry, values in found.items() if values}


def _curves(title: str, entries: Sequence[Entry]) -> Iterator[Panel]:
    accuracy = _ACCURACY_ON.get(entries[0].settings.get("held_out"), _ACCURACY_ON[None])
    for name, label, scale in (
        ("accuracy", accuracy, 100),
        ("loss", "Loss", 1),
        ("images_per_s", "Images/s", 1),
    ):
        curves = {entry: [scale * value for value in entry.curves[name]] for entry in entries}
        yield Panel(title, "Epoch", label, curves=curves)
    for name, epoch, label, scale in (
        ("robust_accuracy", "Epoch", _ROBUST, 100),
        ("confident", "Epoch", _CONFIDENT, 100),
        ("similarity", "Epoch of pre-training", _SIMILARITY, 1),
    ):
        if curves := own_figure(entries, name, scale):
            yield Panel(title, epoch, label, curves=curves)


def curves_section(entries: Sequence[Entry]) -> Section:
    started = [entry for entry in entries if entry.epochs_done]
    groups = grouped(
        started, lambda entry: repr([entry.settings.get(k) for k in ("data", "limit", "held_out")])
    )
    panels = [
        panel
        for group in groups
        for panel in _curves(data_name(group[0].settings["data"]) if len(groups) > 1 else "", group)
    ]
    introduction = (
        "These plots show each run's clean accuracy, training loss and speed after each epoch. An accuracy "
        "that is still rising at the end suggests training for longer. Each method has its own loss, so "
        "compare the shapes of the loss curves and not their heights."
    )
    introduction += "".join(
        _MEANINGS[label] for label in _MEANINGS if any(p.y_label == label for p in panels)
    )
    notes = left_out(entries, started)
    return Section("curves", "Training curves", introduction, panels=panels, notes=notes)
