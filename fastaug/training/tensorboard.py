"""TensorBoard curves, for which the `tensorboard` extra is needed."""

from collections.abc import Mapping
from pathlib import Path

from fastaug.common.ranks import is_main


def log_epoch(folder: Path, line: Mapping[str, float]) -> None:
    if is_main():
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(folder)) as writer:
            for name in line.keys() - {"epoch"}:
                writer.add_scalar(name, line[name], int(line["epoch"]))
