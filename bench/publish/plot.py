"""The README's picture of the headline ratios, with a panel for each machine."""

from matplotlib.figure import Figure

from bench.publish import tables
from fastaug.reports.plots import styled

PICTURE = tables.ROOT / "docs" / "images" / "speed.png"
_OURSELVES = ("our ", "fastaug", "times one rank")  # peers that are no other library
_BAR, _MARGIN = 0.23, 0.9  # inches


def _against_others(results: tables.Record) -> list[tables.Record]:
    rows = [row for name in tables.HEADLINE for row in results["suites"].get(name, {"rows": []})["rows"]]
    rows = [row for row in rows if not any(word in tables.fastest_peer(row) for word in _OURSELVES)]
    return sorted(rows, key=lambda row: row["ratio"])


def update() -> None:
    panels = {each["hardware"]: _against_others(each) for each in tables.machines(tables.HEADLINE)}
    heights = [_BAR * len(rows) + _MARGIN for rows in panels.values()]
    with styled():
        figure = Figure((10, sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (hardware, rows) in zip(grid[:, 0], panels.items(), strict=True):
            ratios = [row["ratio"] for row in rows]
            colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
            names = [row["name"].removesuffix(", one thread each") for row in rows]
            axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
            for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
                label = f" {tables.figure(ratio)}x {tables.fastest_peer(row)}"
                axes.text(max(ratio, 1), place, label, va="center", fontsize=8)
            axes.set(title=hardware, xscale="log", xlim=(0.5, 8 * max(ratios, default=1)), ymargin=0.01)
            axes.set_xlabel("fastaug's speed, as a multiple of the fastest peer's")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.grid(False, axis="y")
        PICTURE.parent.mkdir(exist_ok=True)
        figure.savefig(PICTURE, dpi=100, facecolor="white", transparent=False)
