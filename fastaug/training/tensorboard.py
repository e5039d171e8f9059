"""TensorBoard curves, for which the `tensorboard` extra is needed."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from fastaug.training.distributed import is_main


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise ImportError("--tensorboard needs TensorBoard; run: pip install tensorboard")


def log_epoch(folder: Path, line: Mapping[str, float]) -> None:
    if is_main():
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(folder)) as writer:
            for name in line.keys() - {"epoch"}:
                writer.add_scalar(name, line[name], int(line["epoch"]))
