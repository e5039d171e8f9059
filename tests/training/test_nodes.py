"""Two torchrun agents on loopback, each in a working folder that the other does not see."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.training.test_trainer import ROOT, TINY, TROUBLED, assert_same_run, metrics_of

TRAIN = ["train", *TINY, "--batch-size", "8", "--steps", "1"]


def on_two_nodes(folders, *arguments, **environment):
    """Each agent's exit status, and all that they printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = (
        f"torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {port}"
    )
    paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", **environment}
    agents = []
    for node, folder in enumerate(folders):
        command = [*launcher.split(), "--local-addr", "127.0.0.1", "--node-rank", str(node), "-m", "fastaug"]
        with (folder / "log").open("w") as log:
            agents.append(
                subprocess.Popen(
                    [sys.executable, "-m", *command, *arguments],
                    cwd=folder,
                    env=environment,
                    stdout=log,
                    stderr=log,
                )
            )
    try:
        return [agent.wait(300) for agent in agents], "".join((each / "log").read_text() for each in folders)
    finally:
        for agent in agents:
            agent.terminate()


def test_training_a_restart_and_evaluation(tmp_path):
    first, second = nodes = [tmp_path / name for name in ("first", "second")]
    for folder in nodes:
        folder.mkdir()
    codes, log = on_two_nodes(nodes, *TRAIN, "--out", "whole")
    assert codes == [0, 0], log

    codes, log = on_two_nodes(nodes, *TRAIN, TROUBLE="SIGKILL 6 1")
    (run,) = (first / "runs").iterdir()
    assert all(codes) and len(metrics_of(run)) == 1, log
    codes, log = on_two_nodes(nodes, *TRAIN)
    assert codes == [0, 0] and "Resuming: 4 of 12 steps" in log, log
    assert_same_run(run, first / "whole")

    codes, log = on_two_nodes(nodes, "eval", f"runs/{run.name}", "--model", TROUBLED, "--measures", "fgsm")
    assert codes == [0, 0], log
    evaluation = json.loads((run / "eval.json").read_text())
    assert evaluation["setting"]["samples"] == 500 and 0 <= evaluation["fgsm"] <= evaluation["clean"]
    assert evaluation["earlier"][0]["clean"] == pytest.approx(metrics_of(run)[-1]["accuracy"], abs=1 / 64)
    assert [path.name for path in second.iterdir()] == ["log"]
