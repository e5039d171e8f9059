"""`torchrun -m fastaug train` on every GPU, or every core, beside that many times one rank."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from bench.timing import Row, Setting, Speed

_EFFICIENCY = 0.9
_MOST_RANKS = 8
_BATCH_SIZE = 128
_CASES = {"cpu": ("wrn-10-1", 3), "cuda": ("wrn-34-10", 6)}  # the model, and the steps of an epoch


def _speed(data: Path, device: str, ranks: int, times: int) -> Speed:
    """Of three epochs after the first, as the trainer records it, multiplied by `times`."""
    model, steps = _CASES[device]
    options = f"--model {model} --epochs 4 --limit {_BATCH_SIZE * steps * ranks} --device {device}".split()
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    with tempfile.TemporaryDirectory() as out:
        command = [*launcher, "--local-addr=127.0.0.1", "-m", "fastaug", "train", *options]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [*command, "--data", data, "--out", out], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert json.loads(Path(out, "config.json").read_text())["ranks"] == ranks
        lines = Path(out, "metrics.jsonl").read_text().splitlines()
    first, *rates = (times * json.loads(line)["images_per_s"] for line in lines)
    return Speed(
        statistics.median(rates), min(rates), max(rates), _BATCH_SIZE * steps * ranks * times / first
    )


def rows(setting: Setting) -> Iterator[Row]:
    device = setting.device.type
    ranks = min(torch.cuda.device_count() if device == "cuda" else torch.get_num_threads(), _MOST_RANKS)
    if ranks > 1 and setting.data is not None and (data := setting.data / "cifar10-jpeg").is_dir():
        together, alone = _speed(data, device, ranks, times=1), _speed(data, device, 1, times=ranks)
        name = f"AugRmixAT training on {ranks} ranks, {_CASES[device][0]}, batch {_BATCH_SIZE} each"
        ratio = together.images_per_s / alone.images_per_s
        yield Row(name, together, {f"{ranks} times one rank": alone}, ratio, _EFFICIENCY)
