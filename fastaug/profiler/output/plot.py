"""A result as a plot. The stages lie orders of magnitude apart, so the axis is logarithmic."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastaug.common.files import replacing
from fastaug.profiler.output.table import SECTIONS, figure, is_recommended, label
from fastaug.profiler.results import OWN, Result, Row
from fastaug.reports.plots import fitting, styled
from fastaug.reports.text import data_name

_COLOURS = {"recommended": "#1f66b0", "others": "#8a939e", "your loader": "#c75300"}
_WIDTH, _ROW_HEIGHT, _MARGINS = 7.5, 0.27, 2.4  # inches


def _kind(row: Row, result: Result) -> str:
    return (
        "your loader" if row.pipeline == OWN else "recommended" if is_recommended(row, result) else "others"
    )


def _draw(axes: Axes, rows: Sequence[Row], result: Result) -> None:
    for at, row in enumerate(rows):
        colour, speed = _COLOURS[_kind(row, result)], row.speed
        if speed is None:
            where = axes.get_yaxis_transform()
            axes.text(0.01, at, "not timed", transform=where, va="center", color=colour, style="italic")
            continue
        axes.plot([speed.slowest, speed.fastest], [at, at], "|-", color=colour, markersize=9)
        axes.plot(speed.images_per_s, at, "o", color=colour, markersize=5)
        beside = {"xytext": (7, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(figure(speed.images_per_s), (speed.fastest, at), **beside)  # type: ignore[arg-type]
    axes.set_yticks(range(len(rows)), list(map(label, rows)))
    axes.set_ylim(len(rows) - 0.4, -0.6)


def save_plot(result: Result, paths: Sequence[Path]) -> None:
    """In the format of each path's suffix."""
    groups = {title: [row for row in result.rows if row.stage in each] for title, each in SECTIONS.items()}
    subject, speeds = result.subject, [row.speed for row in result.rows if row.speed]
    slowest = [result.bottleneck.stage, *result.bottleneck.level_with]
    with styled():
        drawing = Figure((_WIDTH, _MARGINS + _ROW_HEIGHT * len(result.rows)), layout="constrained")
        heights = [len(rows) + 0.2 for rows in groups.values()]
        panels = drawing.subplots(len(groups), sharex=True, height_ratios=heights)
        for axes, (title, rows) in zip(panels, groups.items(), strict=True):
            _draw(axes, rows, result)
            axes.set_title(
                title + ": the bottleneck" * (SECTIONS[title][0] in slowest), loc="left", weight="bold"
            )
        limits = min(each.slowest for each in speeds) / 3, max(each.fastest for each in speeds) * 6
        axes.set(xscale="log", xlim=limits, xlabel="Images a second, from the slowest to the fastest round")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axes.xaxis.set_minor_formatter("")
        ranks = f"{subject.ranks} ranks of " * (subject.ranks > 1)
        drawing.suptitle(
            f"{fitting(subject.model)} with {subject.method} on {fitting(data_name(subject.data))}\n"
            f"Batches of {subject.batch_size} on {ranks}{result.hardware}"
        )
        kinds = [kind for kind in _COLOURS if any(_kind(row, result) == kind for row in result.rows)]
        marks = [Line2D([], [], color=_COLOURS[kind], marker="o", linestyle="") for kind in kinds]
        drawing.legend(marks, kinds, loc="outside lower center", ncols=len(kinds), frameon=False)
        for path in paths:
            with replacing(path) as partial:
                drawing.savefig(partial, format=path.suffix[1:], dpi=130)
