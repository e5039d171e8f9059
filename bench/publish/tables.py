"""The tables of the two benchmark pages, made from bench/results."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "bench" / "results"
MARK = "<!-- python -m bench writes all below this line. -->"
HEADLINE = {
    "augment": "AugMix",
    "policies": "RandAugment and other policies",
    "mixers": "Mixing images",
    "step": "Training steps",
    "loading": "Loading images from files",
    "dali": "Loading through DALI",
    "ffcv": "Loading compared with FFCV",
    "scaling": "Training on several processes",
}
WIDE = {
    "swap": "Replacing DataLoader and nothing else",
    "transforms": "Every transform",
    "mixers_matrix": "Every mixer",
    "launches": "GPU kernel launches and the memory that they touch",
    "loader": "Every way of loading",
    "formats": "Loading from tables, Parquet and zip files",
    "startup": "Start-up",
    "shards": "Opening a large set of tar shards",
    "memory": "Memory while loading",
    "methods": "A training step of every method",
    "contributions": "Where the speed of a training step comes from",
    "attacks": "The attacks of an evaluation",
    "resnets": "PGD on other libraries' ResNets",
    "commands": "Training from the command line",
}
PAGES = {ROOT / "docs" / "benchmarks.md": HEADLINE, ROOT / "docs" / "benchmarks-wide.md": WIDE}
Record = dict[str, Any]  # a `Row` or `Figures`, as the JSON holds it


def figure(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def fastest_peer(row: Record) -> str:
    return max(row["peers"], key=lambda name: row["peers"][name]["images_per_s"])


def _speed(speed: dict[str, float]) -> str:
    spread = (speed["fastest"] - speed["slowest"]) / 2 / speed["images_per_s"]
    return f"{figure(speed['images_per_s'])} ±{spread:.0%}"


def _misses(row: Record) -> bool:
    return row["target"] is not None and row["ratio"] < row["target"]


def _cells(row: Record) -> dict[str, str]:
    facts = {heading: figure(value) for heading, value in row["facts"].items()}
    if "ratio" not in row:
        return facts
    target = (
        {}
        if row["target"] is None
        else {"Target": f"{round(row['target'], 2):g}" + ", missed" * _misses(row)}
    )
    return {
        "fastaug, images/s": _speed(row["ours"]),
        "Fastest alternative": fastest_peer(row),
        "Its images/s": _speed(row["peers"][fastest_peer(row)]),
        "Times as fast": f"**{figure(row['ratio'])}**",
        **target,
        **facts,
    }


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns hold text, and the others figures."""
    rule = "|" + "---|" * labels + "--:|" * (len(headings) - labels)
    head, *lines = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([head.replace("|  |", "| |", 1), rule, *lines])


def _table(lines: dict[str, dict[str, str]]) -> str:
    headings = [*{heading: None for cells in lines.values() for heading in cells}]
    rows = ([name, *(cells.get(heading, "") for heading in headings)] for name, cells in lines.items())
    return "\n" + markdown_table(["", *headings], rows)


def _suite(title: str, suite: Record) -> Iterator[str]:
    """Rows with a peer come first, and then each grid and each table of figures under its own title."""
    tables: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict), {"": {}})
    for row in suite["rows"]:
        if row.get("cell"):
            table, line, column = row["cell"]
            ratio = figure(row["ratio"])
            tables[table][line][column] = f"**{ratio}**" if _misses(row) else ratio
        else:
            tables[row.get("table", "")][row["name"]] = _cells(row)
    yield f"\n### {title}"
    if cells := [row for row in suite["rows"] if row.get("cell") and row["target"] is not None]:
        yield (
            "\nEach cell of a grid is fastaug's speed divided by that of the fastest alternative. "
            f"The {sum(map(_misses, cells))} of {len(cells):,} cells that miss their target are in bold."
        )
    for name, lines in tables.items():
        yield from [f"\n#### {name}"] * bool(name)
        yield from [_table(lines)] if lines else ()
    if "error" in suite:
        yield f"\nThis suite stopped early with {suite['error']}, so some rows are missing."


def _machine(results: Record, titles: dict[str, str]) -> Iterator[str]:
    suites = {name: results["suites"][name] for name in titles if name in results["suites"]}
    versions = {" ".join(pair): None for suite in suites.values() for pair in suite["versions"].items()}
    yield f"\n## {results['hardware']}\n"
    yield f"Measured on {max(suite['date'] for suite in suites.values())} with {', '.join(versions)}."
    if "gpu_tests" in results:
        yield f"\nThe result of the GPU tests was: {results['gpu_tests']['summary']}."
    for name, suite in suites.items():
        yield from _suite(titles[name], suite)


def machines(suites: Collection[str]) -> Sequence[Record]:
    """Those that have run any of these."""
    files = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    return [results for results in files if results.get("suites", {}).keys() & suites]


def render(page: Path) -> str:
    measured = machines(PAGES[page])
    lines = [line for results in measured for line in _machine(results, PAGES[page])]
    return "\n".join([page.read_text().partition(MARK)[0] + MARK, *lines]) + "\n"


def update() -> None:
    for page in PAGES:
        page.write_text(render(page))
