"""What each of two ranks runs for `test_distributed.py`; all in one job, because starting one is slow."""

import os
import signal
import sys
import weakref
from contextlib import suppress
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

import fastaug as fa
from fastaug.common.ranks import process_group
from fastaug.common.trees import leaves
from fastaug.training.registry import METHODS
from fastaug.training.signals import Stopped
from fastaug.training.step import TrainStep
from tests.methods.test_methods import later, ready
from tests.training.models import Remembering, batch, seeded, with_bn
from tests.training.test_own_objects import IMAGES, LABELS
from tests.training.test_recovery import collapsing
from tests.training.test_trainer import run_train

BN_FREE = ["--model", "tests.training.models:without_bn", "--method", "trades", "--precision", "fp32"]
EVERYTHING = ["--fast", "--accumulate", "2", "--batch-size", "4", "--average", "0.9", "--small-until", "0.5"]
STAGED = {
    "fixmatch": ["--labels", "10"],
    "simsiam": ["--model", "wrn-10-1", "--limit", "16", "--probe-epochs", "1"],
}


def run(out, rank):
    seen = {}
    for name in METHODS:
        method, network, fed = ready(name, seeded(fa.create_model, "wrn-10-1"), 4 + rank)
        step = TrainStep(network, method, precision="fp32", data_parallel=True)
        for number in range(2):
            step(later(fed, number), 1.0)
        seen[name] = leaves(step.state())

    model = DistributedDataParallel(seeded(with_bn))
    if rank == 1:  # alone, so that a collective would hang
        fa.PGD()(model, *batch())
    for _ in range(2):
        model.zero_grad()
        fa.TRADES(steps=1, seed=0)(model, *batch(4 + rank)).backward()
    seen["own loop"] = {name: weight.grad for name, weight in model.named_parameters()}

    codes = [run_train(out / "bn-free", "--limit", "65", "--batch-size", "8", *BN_FREE)]
    assert codes == [0]
    codes.append(run_train(out / "whole", "--batch-size", "8"))
    os.environ["TROUBLE"] = "SIGTERM 6 1"
    codes.append(run_train(out / "parts", "--batch-size", "8"))
    del os.environ["TROUBLE"]
    codes.append(run_train(out / "parts", "--batch-size", "8"))
    assert run_train(out / "fast whole", *EVERYTHING) == 0
    os.environ["TROUBLE"] = "SIGTERM 15 1"
    assert run_train(out / "fast parts", *EVERYTHING) == 143
    del os.environ["TROUBLE"]
    assert run_train(out / "fast parts", *EVERYTHING) == 0
    assert (
        run_train(out / "accumulated", "--limit", "65", "--batch-size", "4", "--accumulate", "2", *BN_FREE)
        == 0
    )
    with collapsing(at=[1]):
        assert run_train(out / "recovered", "--batch-size", "8") == 0
    for name, options in STAGED.items():
        codes.append(run_train(out / name, "--method", name, "--batch-size", "4", *options))
    codes.append(
        run_train(out / "spare", "--batch-size", "8", "--model", "tests.training.models:with_a_spare_layer")
    )

    def remember(name, stop_at=None):
        method = Remembering(lambda step: step == stop_at and rank and os.kill(os.getpid(), signal.SIGTERM))
        with suppress(Stopped):
            fa.train(
                (IMAGES, LABELS),
                model=seeded(with_bn, 2),
                method=method,
                out=out / name,
                hold_out=0,
                epochs=3,
                batch_size=4,
            )
        return method.state_dict()

    seen["own method"] = remember("own whole")
    remember("own parts", stop_at=5)
    seen["own method, resumed"] = remember("own parts")
    torch.save({"seen": seen, "codes": codes}, out / f"rank{rank}.pt")


if __name__ == "__main__":
    with process_group():
        group = weakref.ref(torch.distributed.group.WORLD)
        run(Path(sys.argv[1]), int(os.environ["RANK"]))
    assert group() is None, "its threads could abort the process as it exits"
