"""Drawing panels as SVG. Text stays text, so that the viewer's fonts supply every script."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, get_args

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from fastaug.reports.document import Panel
from fastaug.reports.runs import Entry, Scores
from fastaug.reports.text import printable

# Each is dark enough to carry a white number.
_COLOURS = "#1f66b0 #c75300 #1d7d3a #c21f30 #7b4bb7 #7d5038 #c2338f #555f6b #77730a #0a7f8c".split()  # noqa: SIM905
Dash = Literal["solid", "dashed", "dotted"]  # these names mean the same in CSS
_DASHES: tuple[Dash, ...] = get_args(Dash)
_WIDTH, _HEIGHT, _KEY_LINE = 3.5, 2.8, 0.2  # inches
_AXES = (0.62, 0.45, 2.76, 2.1)  # left, bottom, width and height within a panel, in inches
_LABEL_ROOM = 10.0  # points
_LONGEST_TEXT = 44
_BINS = 40
_WIDEST_LINEAR = 30  # the ratio between curves beyond which the lower would look flat
_STYLE = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.dpi": 72,  # so that a pixel is a point
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "grid.color": "#e6e8eb",
    "svg.fonttype": "none",
    "svg.hashsalt": "fastaug",  # the same runs give the same bytes
    "text.parse_math": False,
}


def colour(entry: Entry) -> str:
    return _COLOURS[(entry.number - 1) % len(_COLOURS)]


def dash(entry: Entry) -> Dash:
    return _DASHES[(entry.number - 1) // len(_COLOURS) % len(_DASHES)]


def fitting(text: str) -> str:
    text, half = printable(text), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[1 - half :]}"


def _label_places(axes: Axes, points: np.ndarray) -> Iterator[np.ndarray]:
    """For each point, the nearest spot inside the axes that is clear of all points and of earlier labels."""
    angles = np.pi / 4 + np.arange(12) * np.pi / 6
    around = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    offsets = np.concatenate([around * _LABEL_ROOM * ring for ring in np.arange(1.01, 7, 0.7)])
    (low, high), taken = axes.bbox.get_points(), axes.transData.transform(points)
    for point in taken.copy():
        spots = point + offsets
        room = np.linalg.norm((spots[:, None] - taken) * (0.8, 1), axis=2).min(axis=1)  # labels are wide
        inside = ((spots > low + _LABEL_ROOM / 2) & (spots < high)).all(axis=1)
        spot = spots[np.argmax(np.minimum(room, 0.9 * _LABEL_ROOM) * inside)]
        taken = np.vstack([taken, spot])
        yield axes.transData.inverted().transform(spot)


def _draw_points(axes: Axes, panel: Panel) -> None:
    (x, left, right), (y, bottom, top) = np.array(list(panel.points.values())).transpose(1, 2, 0)
    colours, points = [colour(entry) for entry in panel.points], np.stack([x, y], axis=1)
    axes.hlines(y, left, right, colors=colours, linewidth=0.8, alpha=0.4)
    axes.vlines(x, bottom, top, colors=colours, linewidth=0.8, alpha=0.4)
    axes.scatter(x, y, s=22, c=colours, linewidths=0, zorder=3)
    axes.margins(0.08)
    axes.autoscale_view()
    if len(points) == 1:  # or the axes would span only its interval
        axes.set(xlim=(-4, 104), ylim=(-4, 104))
    for entry, point, spot in zip(panel.points, points, _label_places(axes, points), strict=True):
        axes.text(
            spot[0],
            spot[1],
            str(entry.number),
            color=colour(entry),
            ha="center",
            va="center",
            size=8,
            weight="bold",
        )
        leader = np.stack([point, point + 0.7 * (spot - point)])
        axes.add_artist(Line2D(*leader.T, color=colour(entry), linewidth=0.5))


def _draw_curves(axes: Axes, panel: Panel) -> None:
    for entry, values in panel.curves.items():
        marker = "." if panel.places or np.isfinite(values).sum() == 1 else ""
        places = panel.places.get(entry, range(1, len(values) + 1))
        axes.plot(places, values, color=colour(entry), linestyle=dash(entry), linewidth=1.2, marker=marker)
    if not panel.places:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    lowest = min(map(np.nanmin, panel.curves.values()))
    peaks = [np.nanmax(values) for values in panel.curves.values()]
    if "%" not in panel.y_label and lowest > 0 and max(peaks) > _WIDEST_LINEAR * min(peaks):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())


def _draw_scores(axes: Axes, scores: Scores) -> None:
    edges = np.histogram_bin_edges([*scores.basic, *scores.heavy], _BINS)
    for label, values, shade in (("Basic", scores.basic, _COLOURS[0]), ("Heavy", scores.heavy, _COLOURS[1])):
        shares = 100 * np.histogram(values, edges)[0] / len(values)
        axes.stairs(shares, edges, fill=True, facecolor=f"{shade}55", edgecolor=shade, lw=1, label=label)
    axes.axvspan(min(scores.threshold), max(scores.threshold), color="black", alpha=0.1, linewidth=0)
    axes.axvline(float(np.mean(scores.threshold)), color="black", ls="dashed", lw=1, label="Threshold")
    axes.locator_params("x", nbins=4)  # the labels are long
    axes.legend(loc="best", frameon=False, fontsize=8)


@contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's matplotlibrc says, which could send names through TeX."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def svg(panels: Sequence[Panel], key: Sequence[Entry] = ()) -> str:
    """The panels in a grid, above a key to the runs in `key`."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    key_height = _KEY_LINE * (math.ceil(len(key) / columns) + 1) if key else 0
    width, height = columns * _WIDTH, math.ceil(len(panels) / columns) * _HEIGHT + key_height
    with styled():
        figure = Figure((width, height))
        for index, panel in enumerate(panels):
            row, column = divmod(index, columns)
            corner = (column * _WIDTH, height - (row + 1) * _HEIGHT, 0, 0)
            axes = figure.add_axes(tuple(np.add(_AXES, corner) / (width, height, width, height)))
            axes.set(title=fitting(panel.title), xlabel=fitting(panel.x_label), ylabel=panel.y_label)
            axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
            if panel.scores:
                _draw_scores(axes, panel.scores)
            else:
                (_draw_points if panel.points else _draw_curves)(axes, panel)
        if key:
            lines = [Line2D([], [], color=colour(entry), linestyle=dash(entry)) for entry in key]
            labels = [fitting(entry.heading) for entry in key]
            figure.legend(lines, labels, loc="lower center", ncols=columns, frameon=False, fontsize=8)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return _compact(text.getvalue())


def _compact(drawing: str) -> str:
    """Without the prologue, indentation, unused ids and needless digits. Text is never touched."""

    def tag(match: re.Match[str]) -> str:
        markup = re.sub(r'^<g id="\w+"', "<g", re.sub(r"\s+", " ", match[0]))
        return re.sub(r"(\.\d\d)\d+", r"\1", markup)

    drawing = re.sub(r">\s*\n\s*<", "><", drawing[drawing.index("<svg") :])
    return re.sub(r"<[^>]+>", tag, drawing)
