"""What Lightning and Accelerate do to a DataLoader, done for a loader that they pass over.

Neither has a public way in for other loaders. Nothing here imports them: whoever uses one has done that.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from torch.utils.data import SequentialSampler

if TYPE_CHECKING:
    from fastaug.pipelines.loader import Loader

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def _fit_loop() -> Any:
    """The loop of the Lightning trainer whose `fit` has led to this call, or None."""
    frame: FrameType | None = sys._getframe() if any(name in sys.modules for name in _FIT_LOOPS) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in _FIT_LOOPS and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def overfits() -> bool:
    """Whether Lightning's `overfit_batches` asks for the same batches in every epoch."""
    return (loop := _fit_loop()) is not None and loop.trainer.overfit_batches > 0


class Sampler(SequentialSampler):
    """`loader.sampler`. Under `overfit_batches`, Lightning refuses a sampler of any other class."""

    def __init__(self, loader: "Loader") -> None:
        super().__init__(range(loader.num_samples))
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        # A module that asks for `estimated_stepping_batches` has the data set up before the checkpoint is
        # read, and Lightning then never hands over the loaders' states. If it has, this does nothing.
        if (loop := _fit_loop()) is not None and hasattr(loop, "_load_combined_loader_states"):
            loop._load_combined_loader_states()
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return iter(self._loader._indices(self._loader._next[0]).tolist())

    def __len__(self) -> int:
        return len(self._loader._places())


@dataclass(frozen=True)
class BatchSampler:
    """`loader.batch_sampler`, in which Lightning looks for the sampler."""

    sampler: Sampler

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a DataLoader built from a Loader's parts, as by Accelerate's skip_first_batches, would lose its "
            "transform; to resume, call loader.seek(step) or accelerator.register_for_checkpointing(loader)"
        )


class Progress:
    """What Accelerate reads from the loader that is being iterated."""

    end_of_dataloader = False  # at the last batch, `accumulate` applies the gradients that it has
    remainder = 0  # no samples that `gather_for_metrics` should cut off


@contextmanager
def announced() -> Iterator[Progress]:
    """Tell Accelerate, if it is in use, that an epoch is under way."""
    progress, module = Progress(), sys.modules.get("accelerate.state")
    if module is None or not module.GradientState._shared_state:
        yield progress
        return
    module.GradientState()._add_dataloader(progress)
    try:
        yield progress
    finally:
        module.GradientState()._remove_dataloader(progress)
