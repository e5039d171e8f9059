"""`torchrun -m fastaug train` on every GPU, or every core, beside that many times one rank."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from bench.harness.timing import Row, Setting, Speed, compared
from bench.wide.commands import fastaug, recorded

_EFFICIENCY = 0.9
_MOST_RANKS = 8
_BATCH_SIZE = 128
_CASES = {"cpu": ("wrn-10-1", 3), "cuda": ("wrn-34-10", 6)}  # the model, and the steps of an epoch


def _speed(data: Path, device: str, ranks: int, times: int) -> Speed:
    model, steps = _CASES[device]
    options = f"--model {model} --epochs 4 --limit {_BATCH_SIZE * steps * ranks} --device {device}".split()
    launcher = f"-m torch.distributed.run --standalone --nproc-per-node={ranks} --local-addr=127.0.0.1"
    with tempfile.TemporaryDirectory() as out:
        fastaug(
            "train",
            *options,
            "--data",
            data,
            "--out",
            out,
            launcher=(*launcher.split(),),
            OMP_NUM_THREADS="1",
        )
        assert json.loads(Path(out, "config.json").read_text())["ranks"] == ranks
        return recorded(Path(out), times)


def rows(setting: Setting) -> Iterator[Row]:
    device, data = setting.device.type, setting.data / "cifar10-jpeg"
    ranks = min(torch.cuda.device_count() if device == "cuda" else torch.get_num_threads(), _MOST_RANKS)
    if ranks > 1:
        together, alone = _speed(data, device, ranks, times=1), _speed(data, device, 1, times=ranks)
        name = f"AugRmixAT training on {ranks} ranks, {_CASES[device][0]}, batch {_BATCH_SIZE} each"
        yield compared(name, together, {f"{ranks} times one rank": alone}, _EFFICIENCY)
