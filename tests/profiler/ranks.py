"""What each of two ranks runs for `test_two_ranks`. The second has a broken pipeline and few batches."""

import json
import os
import sys
import weakref
from itertools import repeat
from pathlib import Path
from unittest.mock import patch

import torch
from torch.nn.parallel import DistributedDataParallel

import fastaug as fa
from fastaug.cli.main import main
from fastaug.common.ranks import process_group
from fastaug.profiler import rounds, trials
from tests.training.models import with_bn


def run(out, rank):
    model = "tests.training.models:with_bn"
    options = f"--model {model} --seconds 0.01 --steps 1 --batch-size 4 --pipeline stream --backend numba"
    assert main(["bench", *options.split(), "--trace", "--out", str(out / "command")]) == 0

    images = torch.randint(256, (24, 3, 16, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    forward, steps = DistributedDataParallel.forward, []
    with (
        patch.object(trials, "PIPELINES", ("resident", "stream")),
        patch.object(DistributedDataParallel, "forward", lambda *given: steps.append(1) or forward(*given)),
        patch.object(
            trials.verify, "check_loader", lambda loader, _: 1 / (loader.pipeline != "stream" or not rank)
        ),
    ):
        result = fa.benchmark(
            (images, torch.arange(24) % 3),
            with_bn(3),
            loader=repeat(images[:4], 3) if rank else repeat(images[:4]),
            method="standard",
            batch_size=4,
            backend="numba",
            seconds=0.01,
            out=out / f"python-{rank}",
        )
    with patch.object(rounds, "_round", lambda *_: 10.0 * (1 + rank)):
        summed = rounds.rates("", [None], 1000, torch.device("cpu"))
    seen = {"rows": json.loads(result.to_json())["rows"], "steps": len(steps), "summed": summed}
    (out / f"rank{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    with process_group():
        group = weakref.ref(torch.distributed.group.WORLD)
        run(Path(sys.argv[1]), int(os.environ["RANK"]))
    assert group() is None, "its threads could abort the process as it exits"
