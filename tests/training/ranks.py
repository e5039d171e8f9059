"""What each of two ranks runs for `test_distributed.py`; all in one job, because starting one is slow."""

import os
import sys
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

import fastaug as fa
from fastaug.training.config import METHODS, TrainConfig
from fastaug.training.distributed import process_group
from fastaug.training.step import TrainStep
from tests.training.models import batch, seeded, with_bn
from tests.training.test_trainer import run_train

BN_FREE = ["--model", "tests.training.models:without_bn", "--method", "trades", "--precision", "fp32"]


def run(out, rank):
    seen = {}
    for name in METHODS:
        step = TrainStep(
            seeded(with_bn),
            TrainConfig(method=name, steps=1).create_method(10),
            precision="fp32",
            data_parallel=True,
        )
        for number in range(3):
            step(*batch(4 + rank), torch.arange(4 + rank) + 10 * number, 0.1)
        seen[name] = step.state()

    model = DistributedDataParallel(seeded(with_bn))
    if rank == 1:  # alone, so that a collective would hang
        fa.PGD()(model, *batch())
    for _ in range(2):
        model.zero_grad()
        fa.TRADES(steps=1, seed=0)(model, *batch(4 + rank)).backward()
    seen["own loop"] = {name: weight.grad for name, weight in model.named_parameters()}

    codes = [run_train(out / "bn-free", "--limit", "65", "--batch-size", "8", *BN_FREE)]
    codes.append(run_train(out / "whole", "--batch-size", "8"))
    os.environ["TROUBLE"] = "SIGTERM 6 1"
    codes.append(run_train(out / "parts", "--batch-size", "8"))
    del os.environ["TROUBLE"]
    codes.append(run_train(out / "parts", "--batch-size", "8"))
    torch.save({"seen": seen, "codes": codes}, out / f"rank{rank}.pt")


if __name__ == "__main__":
    with process_group():
        run(Path(sys.argv[1]), int(os.environ["RANK"]))
