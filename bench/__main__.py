"""Run every GPU test and the benchmarks, write bench/results/HARDWARE.json, and update the docs' tables."""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from bench import tiny
from bench.harness.timing import Figures, Row, Setting
from bench.peers import training
from bench.publish import plot, tables
from fastaug.profiler import machine

_SECONDS = 1.5


def _gpu_tests(data: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=short"]
    environment = os.environ | {"FASTAUG_TEST_DATA": str(data)}
    done = subprocess.run(command, cwd=tables.ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    return {"passed": done.returncode == 0, "summary": done.stdout.strip().rpartition("\n")[2]}


def _summary(row: Row | Figures) -> str:
    facts = "".join(f"; {heading}: {tables.figure(value)}" for heading, value in row.facts.items())
    speed = f"{row.ratio:7.2f}x {row.ours.images_per_s:12,.0f} images/s" if isinstance(row, Row) else ""
    return f"{speed:30}  {row.name}{facts}"


def _rows(name: str, setting: Setting) -> Iterator[Row | Figures]:
    folder = "headline" if name in tables.HEADLINE else "wide"
    return importlib.import_module(f"bench.{folder}.{name}").rows(setting)


def _suite(name: str, setting: Setting, most_rows: int | None) -> dict[str, Any]:
    """One that fails keeps its earlier rows, and does not cost the other suites."""
    result: dict[str, Any] = {"date": date.today().isoformat(), "versions": machine.versions(), "rows": []}
    start = time.perf_counter()
    try:
        for row in islice(_rows(name, setting), most_rows):
            result["rows"].append(asdict(row))
            print(_summary(row), flush=True)
    except Exception as error:
        traceback.print_exc()
        result["error"] = type(error).__name__
    return result | {"seconds": round(time.perf_counter() - start)}


def _as_json(results: dict[str, Any]) -> str:
    """Four digits, and a line for each row."""
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.4g}"))
    return re.sub(r' ?(\{"(name|table|date)")', r"\n\1", json.dumps(rounded)) + "\n"


def _try_suites(names: list[str], setting: Setting, most_rows: int | None) -> int:
    """Whether each suite runs. The figures of so little work mean nothing, so none is shown or kept."""
    with tempfile.TemporaryDirectory() as scratch:
        setting = tiny.shrink(setting, Path(scratch))
        for name in names:
            print(f"{name}: {sum(1 for _ in islice(_rows(name, setting), most_rows))} rows", flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("FASTAUG_TEST_DATA"),
        help="the folder that holds cifar10-jpeg/ and photos/",
    )
    parser.add_argument(
        "--suite", nargs="+", choices=[*tables.HEADLINE, *tables.WIDE], help="only these, and no tests"
    )
    parser.add_argument("--all", action="store_true", help="also the wide suites: " + ", ".join(tables.WIDE))
    parser.add_argument("--rows", type=int, help="only the first so many of each suite")
    parser.add_argument(
        "--no-autotune", action="store_true", help="leave out the peers that take longest to compile"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--seconds", type=float, help=f"of timing for each contender of a row; by default {_SECONDS}"
    )
    parser.add_argument("--out", type=Path, help="the folder for the JSON, in place of bench/results")
    parser.add_argument(
        "--tiny", action="store_true", help="only try the suites on a few images; keep nothing"
    )
    options = parser.parse_args()
    if options.data is None or not (options.data / "cifar10-jpeg").is_dir():
        parser.error("--data must hold cifar10-jpeg/ and photos/; docs/benchmarks.md says where to get them")

    if options.tiny and (options.out or options.seconds is not None):
        parser.error("--tiny times nothing and keeps nothing, so it takes neither --seconds nor --out")
    if os.environ.get("SIMULATED_CUDA") and not options.tiny:
        parser.error("a simulated device has no speed to measure; add --tiny")

    multiprocessing.set_start_method("fork")  # with which the peers' workers start soonest
    if options.no_autotune:
        training.COMPILE_MODES["cuda"].remove("max-autotune")
    seconds, out = _SECONDS if options.seconds is None else options.seconds, options.out or tables.RESULTS
    setting = Setting(options.device, options.data.resolve(), seconds)
    names = options.suite or [*tables.HEADLINE, *(tables.WIDE if options.all else ())]
    if options.tiny:
        return _try_suites(names, setting, options.rows)
    hardware = machine.hardware(setting.device)
    path = out / f"{re.sub('[^a-z0-9]+', '-', hardware.lower()).strip('-')}.json"
    results = json.loads(path.read_text()) if path.exists() else {"hardware": hardware, "suites": {}}
    failed = False
    if setting.device.type == "cuda" and not options.suite:
        results["gpu_tests"] = _gpu_tests(setting.data)
        failed = not results["gpu_tests"]["passed"]
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        results["suites"][name] = _suite(name, setting, options.rows)
        failed |= "error" in results["suites"][name]
        path.write_text(_as_json(results))  # each time, in case the machine is taken away
    if out == tables.RESULTS:
        tables.update()
        plot.update()
    print(f"Wrote {path}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
