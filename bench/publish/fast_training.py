"""The tables and the plot of docs/fast-training.md, made from docs/results/fast-training.json."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from statistics import fmean

from filelock import FileLock
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.publish.tables import MARK, ROOT, Record, figure, markdown_table
from fastaug.reports.plots import styled

PAGE = ROOT / "docs" / "fast-training.md"
PICTURE = ROOT / "docs" / "images" / "fast-training.png"
RESULTS = ROOT / "docs" / "results" / "fast-training.json"
_TITLES = {"augrmixat": "AugRmixAT-1-32", "trades": "TRADES", "pgdat": "PGD-AT"}
_KINDS = {"reference": "The paper's", "fast": "`--fast`"}
# The machines take turns.
_COLOURS = {"reference": ("#555f6b", "#b0b7c0", "#000000"), "fast": ("#0072b2", "#e69f00", "#009e73")}

Kinds = dict[str, list[Record]]  # the runs of each kind in a comparison


def results() -> Record:
    """By machine, its "runs" and its "steps"."""
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def add(machine: str, part: str, name: str, figures: Record) -> None:
    with FileLock(ROOT / ".fast-training.lock"):  # runs may share a machine
        known = results()
        known.setdefault(machine, {}).setdefault(part, {})[name] = figures
        RESULTS.write_text(json.dumps(known, indent=1, sort_keys=True) + "\n")


def _compared(machines: Record) -> dict[str, Kinds]:
    """Those that have a reference come first."""
    found: dict[str, Kinds] = defaultdict(lambda: {kind: [] for kind in _KINDS})
    for machine, measured in machines.items():
        for name, run in measured.get("runs", {}).items():
            comparison, kind, _ = name.rsplit("-", 2)
            found[comparison][kind].append(run | {"machine": machine})
    return dict(sorted(found.items(), key=lambda each: not each[1]["reference"]))


def _timed(runs: list[Record], machine: str) -> list[Record]:
    return [run for run in runs if run["machine"] == machine and "seconds" in run]


def _title(options: Record) -> str:
    return f"{_TITLES[options['method']]}, {options['model']}"


def _percent(runs: list[Record], name: str) -> str:
    values = [100 * run[name] for run in runs]
    return f"{fmean(values):.1f}" + f" ({min(values):.1f} to {max(values):.1f})" * (len(runs) > 1)


def _accuracy_rows(machines: Record) -> Iterator[list[str]]:
    """Accuracy does not depend on the machine, so their runs are pooled."""
    for kinds in _compared(machines).values():
        for kind, runs in kinds.items():
            if runs:
                counts = f"{len(runs[0]['accuracy'])}", f"{len(runs)}"
                accuracies = _percent(runs, "clean"), _percent(runs, "worst_case")
                yield [_title(runs[0]["options"]), _KINDS[kind], *counts, *accuracies]


def _time_rows(machines: Record) -> Iterator[list[str]]:
    compared = _compared(machines)
    for machine, measured in machines.items():
        for name, steps in measured.get("steps", {}).items():
            timed = [_timed(runs, machine) for runs in compared.get(name, {}).values()]
            whole = [fmean(run["seconds"][-1] for run in runs) for runs in timed if runs]
            yield [
                _title(steps["options"]),
                machine,
                " and ".join(map(figure, steps["passes_per_image"])),
                f"**{figure(steps['step_ratio'])}**",
                f"{figure(whole[0] / whole[1])} ({figure(whole[0])} s and {figure(whole[1])} s)"
                if whole[1:]
                else "",
            ]


def render() -> str:
    accuracy = ("Method and model", "Recipe", "Epochs", "Runs", "Clean (%)", "Worst case (%)")
    time = (
        *("Method and model", "Machine", "Passes for each image, the paper's and `--fast`"),
        *("Times as fast, side by side", "Times as fast, whole job"),
    )
    parts = [
        PAGE.read_text().partition(MARK)[0] + MARK,
        markdown_table(accuracy, _accuracy_rows(results()), labels=2),
        markdown_table(time, _time_rows(results()), labels=2),
        f"![Accuracy against time](images/{PICTURE.name})",
    ]
    return "\n\n".join(parts) + "\n"


def _draw(axes: Axes, kinds: Kinds, machines: list[str]) -> None:
    for kind, runs in kinds.items():
        for machine, colour in zip(machines, cycle(_COLOURS[kind])):
            label: str | None = f"{_KINDS[kind].strip('`')}: {machine}"
            for run in _timed(runs, machine):
                for name, line in (("accuracy", ".-"), ("robust_accuracy", ".--")):
                    values = [100 * each for each in run[name]]
                    axes.plot(run["seconds"], values, line, color=colour, lw=1, ms=3, label=label)
                    label = None
                axes.set(title=_title(run["options"]), xscale="log", xlabel="Seconds")
    axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter="")  # the style has no mathtext


def update() -> None:
    PAGE.write_text(render())
    if not (compared := _compared(results())):
        return
    with styled():
        picture = Figure((3 * len(compared), 3.6), layout="constrained")
        (panels,) = picture.subplots(1, len(compared), squeeze=False, sharey=True)
        panels[0].set_ylabel("Clean, and dashed under attack (%)")
        lines = {}
        for axes, kinds in zip(panels, compared.values(), strict=True):
            _draw(axes, kinds, [*results()])
            lines |= {label: line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        picture.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
        picture.savefig(PICTURE, dpi=100, facecolor="white")
