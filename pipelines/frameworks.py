"""What Lightning and Accelerate do to a DataLoader, done for a loader that they pass over.

Neither has a public way in for other loaders. Nothing here imports them: whoever uses one has done that.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from torch.utils.data import SequentialSampler

if TYPE_CHECKING:
    from fastaug.pipelines.loader import Loader


def _lightning_loop(kind: str) -> Any:
    """The "fit" or "evaluation" loop of the Lightning trainer that has led to this call, or None."""
    modules = [f"{package}.loops.{kind}_loop" for package in ("lightning.pytorch", "pytorch_lightning")]
    frame: FrameType | None = sys._getframe() if any(name in sys.modules for name in modules) else None
    while frame is not None:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def overfits() -> bool:
    """Whether Lightning's `overfit_batches` asks for the same batches in every epoch."""
    return (loop := _lightning_loop("fit")) is not None and loop.trainer.overfit_batches > 0


def _load_pending_states() -> None:
    """Have Lightning give its loaders their states from the checkpoint, unless it has done so.

    It forgets to if a module asks for `estimated_stepping_batches`, which sets the data up too early.
    """
    if load := getattr(_lightning_loop("fit"), "_load_combined_loader_states", None):
        load()


def _update_with_float_weight(update: Callable[..., None], key: str, value: Any, batch_size: int) -> None:
    update(key, value, float(batch_size))


def _allow_unequal_shares() -> None:
    """For `self.log(sync_dist=True)`, Lightning averages the ranks' sample counts as integers.

    Shares of 5 and 4 would count as 4 each, which makes a perfect accuracy 9/8.
    """
    results = getattr(_lightning_loop("evaluation"), "_results", None)
    if results is not None and isinstance(update := getattr(results, "update_metrics", None), MethodType):
        results.update_metrics = partial(_update_with_float_weight, update)


class Sampler(SequentialSampler):
    """`loader.sampler`. Under `overfit_batches`, Lightning refuses a sampler of any other class."""

    def __init__(self, loader: "Loader") -> None:
        super().__init__(range(loader.num_samples))
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        _load_pending_states()
        if self._loader._ranks()[1] > 1:
            _allow_unequal_shares()
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return iter(self._loader._share(self._loader._start()[0]).indices.tolist())

    def __len__(self) -> int:
        loader = self._loader
        return len(
            list(self.__iter__()) if loader._sampling and loader._sampling.batched else loader._places()
        )

    def __getattr__(self, name: str) -> Any:
        """So that it has the attributes of the user's sampler too."""
        if name.startswith("_") or self._loader._sampling is None:
            raise AttributeError(name)
        return getattr(self._loader._sampling.given, name)


@dataclass(frozen=True)
class BatchSampler:
    """`loader.batch_sampler`, in which Lightning looks for the sampler."""

    sampler: Sampler

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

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
