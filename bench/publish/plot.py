"""The README's picture: how much faster a few common jobs get, with a panel for each machine."""

import re
from typing import NamedTuple

from matplotlib.figure import Figure

from bench.publish import tables
from fastaug.reports.plots import styled

PICTURE = tables.ROOT / "docs" / "images" / "speed.png"
_BAR, _MARGIN = 0.55, 1.0  # inches


class Job(NamedTuple):
    label: str
    suite: str
    row: str  # a pattern for the name of its row; the first that matches is taken


_JOBS = (
    Job("Load photos with timm's ImageNet recipe", "swap", "^timm's"),
    Job("Load photos with torchvision's ImageNet recipe", "swap", "^torchvision's"),
    Job("Load photos with a crop and AugMix", "loading", "^stream pipeline.*AugMix"),
    Job("Read 32x32 JPEG files for a first epoch", "loading", "first epoch"),
    Job("Apply RandAugment to 224x224 images", "policies", "^RandAugment, 224"),
    Job("Take a step of adversarial training (AugRmixAT)", "step", "^AugRmixAT step"),
)


def bars(results: tables.Record) -> dict[str, tables.Record]:
    """The row of each job that this machine has measured, by the job's label."""
    found = {}
    for job in _JOBS:
        rows = results["suites"].get(job.suite, {"rows": []})["rows"]
        if matches := [row for row in rows if "ratio" in row and re.search(job.row, row["name"])]:
            found[job.label] = matches[0]
    return found


def update() -> None:
    machines = tables.machines({job.suite for job in _JOBS})
    panels = {results["hardware"]: rows for results in machines if (rows := bars(results))}
    heights = [_BAR * len(rows) + _MARGIN for rows in panels.values()]
    with styled():
        figure = Figure((9, sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (hardware, rows) in zip(grid[:, 0], panels.items(), strict=True):
            ratios = [row["ratio"] for row in rows.values()]
            labels = [f"{label}\ncompared with {tables.fastest_peer(row)}" for label, row in rows.items()]
            colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
            drawn = axes.barh(labels, ratios, height=0.6, color=colours)
            axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in ratios], padding=4, size=11, weight="bold")
            axes.axvline(1, color="black", linestyle="dashed", linewidth=1)
            axes.set(title=f"Measured on {hardware}", xlim=(0, 1.12 * max(1, *ratios)))
            axes.set_xlabel("How many times as fast fastaug is (the dashed line is equal speed)")
            axes.tick_params(axis="y", length=0, labelsize=10)
            axes.invert_yaxis()
            axes.grid(False, axis="y")
        PICTURE.parent.mkdir(exist_ok=True)
        figure.savefig(PICTURE, dpi=110, facecolor="white", transparent=False)
