"""`fastaug bench`."""

from dataclasses import dataclass

from fastaug.cli.training_flags import flags, given
from fastaug.profiler.api import SECONDS, benchmark

Flags = flags(
    without=("tensorboard", "hold_out", "choose_on", "recover", "extra_data", "extra_share"),
    out="The folder for the table, the JSON and the plot. Without it, a new one under bench-results/.",
    pipeline="resident, stream, dali or ffcv, to time only that one. auto compares them all.",
    backend="triton, numba, kornia or dali, to time only that one. auto compares them all.",
)


@dataclass(frozen=True)
class Bench:
    """Time the loader, the augmentation, the step and the whole of `fastaug train` with these options."""

    options: Flags  # type: ignore[valid-type]
    seconds: float = SECONDS
    """Of timing for each figure. On a CPU, more than 3 also allows a step that long."""
    trace: bool = False
    """Also save a profiler trace of three steps, for Perfetto or chrome://tracing."""
    overwrite: bool = False
    """Replace an earlier result in --out."""

    def run(self) -> None:
        benchmark(seconds=self.seconds, trace=self.trace, overwrite=self.overwrite, **given(self.options))
