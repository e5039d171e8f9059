"""Whole jobs on the simulated device: the main training, every command, and every benchmark suite."""

import gc
import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from bench.publish import tables
from fastaug.cli.main import COMMANDS, main
from fastaug.training.settings.recipes import RECIPES
from tests.simulated import activity, capability

pytestmark = [pytest.mark.gpu, pytest.mark.simulated]
SMALL = ["--model", "wrn-10-1", "--batch-size", "4"]
TINY = [*SMALL, "--epochs", "1", "--steps", "1"]
STEPS, STEADY_STEPS = 14, 4
once = pytest.mark.skipif(capability() != (9, 0), reason="runs as sm_90 alone, to save time")


@pytest.fixture
def cifar(real_data):
    return real_data("cifar10-jpeg")


@pytest.fixture
def no_graph_is_left():
    """Without the garbage collector, so that a graph in a reference cycle counts as left."""
    gc.collect()
    before = activity.live_graphs
    gc.disable()
    yield
    left = activity.live_graphs - before
    gc.enable()
    assert left == 0


def run(*arguments):
    assert main([*map(str, arguments)]) == 0


def test_the_main_job_replays_its_kernels_and_does_not_wait(cifar, tmp_path, monkeypatch, no_graph_is_left):
    monkeypatch.setenv("SIMULATED_KERNELS", "triton")
    clock, replay = time.perf_counter, torch.cuda.CUDAGraph.replay
    # The trainer reads its loss twice a second, which at this device's real pace would be at every step.
    monkeypatch.setattr(time, "perf_counter", lambda: clock() / 1000)
    replays = []  # the waits before each, and the kernels that it ran

    def noted(graph):
        waits, launches = len(activity.waits), activity.launches.copy()
        replay(graph)
        replays.append((waits, activity.launches - launches))

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", noted)
    run("train", "--method", "augrmixat", "--data", cifar, "--limit", 4 * STEPS, *TINY, "--out", tmp_path)

    waits, launches = zip(*replays[-2 * STEADY_STEPS :], strict=True)  # the views, and then the update
    assert len(waits) == 2 * STEADY_STEPS and activity.waits[waits[0] : waits[-1]] == []
    assert sum(each["run_chains"] for each in launches) == STEADY_STEPS
    assert all(each["run_mix"] for each in launches[::2])
    assert 0 < json.loads((tmp_path / "metrics.jsonl").read_text())["loss"] < 100


@once
def test_every_command_runs(cifar, tmp_path, monkeypatch, no_graph_is_left):
    study = RECIPES["dualaug-small"]
    one_seed = {name: row for name, row in study.rows.items() if not row.get("seed")}
    monkeypatch.setitem(RECIPES, "dualaug-small", replace(study, rows=one_seed))
    data, trained = ["--data", cifar, "--limit", 24], tmp_path / "run"
    arguments = {
        "train": [*data, *TINY, "--out", trained],
        "eval": [trained, "--limit", 4],
        "predict": [trained, next((cifar / "test/cat").iterdir()), "--out", tmp_path / "guesses.csv"],
        "export": [trained, "--out", tmp_path / "model.pt2"],
        "report": [trained, "--out", tmp_path / "report.html"],
        "study": ["dualaug-small", *data, *SMALL, "--out", tmp_path / "study"],
        "bench": [*data, *TINY, "--seconds", 0.05, "--out", tmp_path / "bench"],
        "pack": ["--data", cifar / "test", "--out", tmp_path / "packed.beton"],
        "preview": ["--data", cifar, "--out", tmp_path / "preview.png"],
        "doctor": [],
    }
    assert arguments.keys() == COMMANDS.keys()
    for command, given in arguments.items():
        run(command, *given)
        assert "--out" not in given or given[-1].exists()


def bench(cifar, *arguments):
    command = [sys.executable, "-m", "bench", "--data", cifar.parent, *arguments]
    return subprocess.run(command, cwd=tables.ROOT, capture_output=True, text=True)


@once
def test_every_suite_runs_and_keeps_no_figure(cifar):
    def published():
        return {path: path.read_bytes() for path in [*tables.RESULTS.iterdir(), *tables.PAGES]}

    before, done = published(), bench(cifar, "--all", "--tiny")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = dict(line.split(": ") for line in done.stdout.splitlines() if line.endswith(" rows"))
    assert [*rows] == [*tables.HEADLINE, *tables.WIDE]
    # One needs DALI and the other two GPUs.
    assert {name for name, count in rows.items() if count == "0 rows"} - {"ffcv"} == {"dali", "scaling"}
    assert published() == before


@once
def test_the_benchmarks_refuse_to_time_it(cifar):
    assert "no speed to measure" in bench(cifar, "--suite", "mixers").stderr
