"""`fastaug bench`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Suppress

from fastaug.profiler.api import SECONDS, benchmark
from fastaug.training.options import TrainConfig


@dataclass(frozen=True)
class Bench(TrainConfig):
    """Time the loader, the augmentation, the step and the whole of `fastaug train` with these options."""

    out: Path | None = None
    """The folder for the table, the JSON and the plot. By default a new one under bench-results/."""
    pipeline: str = "auto"
    """resident, stream, dali or ffcv, to time only that one. auto compares them all."""
    backend: str = "auto"
    """triton, numba, kornia or dali, to time only that one. auto compares them all."""
    tensorboard: Suppress[bool] = False
    seconds: float = SECONDS
    """Of timing for each figure. On a CPU, more than 3 also allows a step that long."""
    trace: bool = False
    """Also save a profiler trace of three steps, for Perfetto or chrome://tracing."""
    overwrite: bool = False
    """Replace an earlier result in --out."""

    def run(self) -> None:
        benchmark(**vars(self))
