"""The tables of docs/benchmarks.md, made from bench/results."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "bench" / "results", ROOT / "docs" / "benchmarks.md"
MARK = "<!-- python -m bench writes all below this line. -->"
_WANTED_CARDS = ("V100", "H100")


def figure(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _speed(speed: dict[str, float]) -> str:
    spread = (speed["fastest"] - speed["slowest"]) / 2 / speed["images_per_s"]
    digits = 1 if speed["images_per_s"] < 100 else 0
    return f"{speed['images_per_s']:,.{digits}f} ±{spread:.0%}"


def _line(row: dict[str, Any]) -> str:
    peer, speed = max(row["peers"].items(), key=lambda item: item[1]["images_per_s"])
    target = (
        "" if row["target"] is None else f"{row['target']:.2g}" + ", missed" * (row["ratio"] < row["target"])
    )
    cells = [row["name"], _speed(row["ours"]), peer, _speed(speed), f"**{row['ratio']:.2f}**", target]
    return f"| {' | '.join(cells)} |"


def _section(results: dict[str, Any]) -> Iterator[str]:
    suites = results["suites"]
    yield f"\n## {results['hardware']}\n"
    versions = {
        f"{name} {version}": None for suite in suites.values() for name, version in suite["versions"].items()
    }
    yield f"Measured on {max(suite['date'] for suite in suites.values())} with {', '.join(versions)}.\n"
    if "gpu_tests" in results:
        yield f"GPU tests: {results['gpu_tests']['summary']}.\n"
    yield "| Work | fastaug, images/s | Fastest peer | Its images/s | Ratio | Target |"
    yield "|---|--:|---|--:|--:|--:|"
    for name, suite in suites.items():
        yield from map(_line, suite["rows"])
        if "error" in suite:
            yield f"| The {name} suite failed with {suite['error']} | | | | | |"


def render() -> str:
    files = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    machines = [results for results in files if "hardware" in results]
    lines = [line for results in machines for line in _section(results)]
    for card in _WANTED_CARDS:
        if not any(card in results["hardware"] for results in machines):
            lines.append(f"\n## NVIDIA {card}\n\nNot measured.")
    return "\n".join([PAGE.read_text().partition(MARK)[0] + MARK, *lines]) + "\n"


def update() -> None:
    PAGE.write_text(render())
