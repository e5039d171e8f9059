"""Run every GPU test and the benchmarks, write bench/results/HARDWARE.json, and update the docs' tables."""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import time
import traceback
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

import torch

from bench.harness.timing import Figures, Row, Setting
from bench.publish import plot, tables
from fastaug.profiler import machine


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


def _suite(name: str, setting: Setting) -> dict[str, Any]:
    """One that fails keeps its earlier rows, and does not cost the other suites."""
    result: dict[str, Any] = {"date": date.today().isoformat(), "versions": machine.versions(), "rows": []}
    start, folder = time.perf_counter(), "headline" if name in tables.HEADLINE else "wide"
    try:
        for row in importlib.import_module(f"bench.{folder}.{name}").rows(setting):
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


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("FASTAUG_TEST_DATA"),
        help="the folder that holds cifar10-jpeg/ and photos/",
    )
    parser.add_argument("--suite", nargs="+", help="only these, and no tests")
    parser.add_argument("--all", action="store_true", help="also the wide suites: " + ", ".join(tables.WIDE))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each contender of a row")
    parser.add_argument("--out", type=Path, default=tables.RESULTS, help="the folder for the JSON")
    options = parser.parse_args()
    if options.data is None or not (options.data / "cifar10-jpeg").is_dir():
        parser.error("--data must hold cifar10-jpeg/ and photos/; docs/benchmarks.md says where to get them")

    setting = Setting(torch.device(options.device), options.data.resolve(), options.seconds)
    hardware = machine.hardware(setting.device)
    path = options.out / f"{re.sub('[^a-z0-9]+', '-', hardware.lower()).strip('-')}.json"
    results = json.loads(path.read_text()) if path.exists() else {"hardware": hardware, "suites": {}}
    failed = False
    if setting.device.type == "cuda" and not options.suite:
        results["gpu_tests"] = _gpu_tests(setting.data)
        failed = not results["gpu_tests"]["passed"]
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.suite or [*tables.HEADLINE, *(tables.WIDE if options.all else ())]:
        results["suites"][name] = _suite(name, setting)
        failed |= "error" in results["suites"][name]
        path.write_text(_as_json(results))  # each time, in case the machine is taken away
    if options.out == tables.RESULTS:
        tables.update()
        plot.update()
    print(f"Wrote {path}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
