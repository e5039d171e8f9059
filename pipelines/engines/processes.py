"""The `workers` pipeline: DataLoader's own worker processes call a Dataset, each for a whole batch."""

import multiprocessing
import pickle
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, get_worker_info

from fastaug.augment.base import Transform
from fastaug.augment.convert.foreign import borrowed_generators, seed_generators
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines.job import Batches, Job, call_on_batch
from fastaug.pipelines.order import Epoch, Request, host_ids

_Task = tuple[np.ndarray, int, int | np.ndarray]  # a request without tensors, which are slow to send


@dataclass(frozen=True)
class _Failure:
    """DataLoader would rebuild the error from its text, without its notes and its number."""

    error: Exception
    trace: str


@dataclass(frozen=True)
class _Batches:
    """The Dataset that DataLoader is given: its keys are tasks, and its items are batches."""

    make: Callable[[Request], Any]
    dataset: Any  # the user's

    def _made(self, task: _Task) -> Any:
        """The Dataset's own draws follow from the batch, and so not from the worker or from a restart."""
        indices, seed, epoch = task
        ids = host_ids(indices, epoch)
        seed_generators(derive_seed(seed, "dataset", ids.numpy()[0].item()))
        return self.make(Request(indices, Draws(seed, ids), epoch))

    def made_here(self, task: _Task) -> Any:
        with borrowed_generators():
            return self._made(task)

    def __getitem__(self, task: _Task) -> Any:
        try:
            return self._made(task)
        except Exception as error:
            try:
                return _Failure(pickle.loads(pickle.dumps(error)), traceback.format_exc())
            except Exception:
                raise error from None


def _start_worker(users_own: Callable[[int], None] | None, number: int) -> None:
    """The user's code looks for its own Dataset in `get_worker_info()`."""
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if users_own is not None:
        users_own(number)


def _unchanged(batch: Any) -> Any:
    return batch


def finished(job: Job, batch: Any, draws: Draws) -> tuple[Any, Any]:
    """A collated batch on the device, transformed and mixed: (images, targets), or else (all of it, None)."""
    if job.device.type != "cpu":
        batch = tree_map_only(Tensor, lambda each: each.to(job.device, non_blocking=True), batch)
    is_row = type(batch) in (list, tuple)
    images, *rest = batch if is_row else (batch,)
    if not (isinstance(images, Tensor) and images.ndim == 4):
        if job.transform is not None or job.mixer is not None:
            raise TypeError(f"transform= and mixer= need (N, C, H, W) images, which {job.source.name} lacks")
        return (images, rest[0]) if len(rest) == 1 and rest[0] is not None else (batch, None)
    if job.mixer is not None and not rest:
        raise TypeError(f"a mixer needs targets, which the batches of {job.source.name} lack")
    targets: Any = rest[0] if rest else None
    if images.dtype == torch.uint8 and not job.keeps_dtype:
        images, targets = job.finish(images, targets, draws)
    else:
        if isinstance(job.transform, Transform):
            images = job.transform(images, draws=draws)
        images = images if job.keeps_dtype else images.to(job.dtype)
        if job.transform is not None and not isinstance(job.transform, Transform):
            images = call_on_batch(job.transform, images)
        images, targets = job.mix(images.contiguous(memory_format=job.memory_format), targets, draws)
    if len(rest) == 1 and targets is not None:
        return images, targets
    return ([images, *[targets][: len(rest)], *rest[1:]] if is_row else images), None


class WorkersPipeline:
    def __init__(self, job: Job) -> None:
        if job.make_batch is None:
            raise ValueError(f"the workers pipeline calls a Dataset, which {job.source.name} is not")
        self.job, self._batches = job, _Batches(job.make_batch, job.source.given)
        self._idle: DataLoader | None = None  # with its persistent workers

    def _loader(self) -> DataLoader:
        job, options = self.job, dict(self.job.worker_options)
        # Python's own default would pickle the Dataset, and have each worker import torch in each epoch.
        if multiprocessing.get_start_method(allow_none=True) != "spawn":
            options.setdefault("multiprocessing_context", "fork")
        return DataLoader(
            self._batches,  # type: ignore[arg-type]
            batch_size=None,
            sampler=[],
            collate_fn=_unchanged,
            num_workers=job.threads,
            prefetch_factor=job.prefetch,
            worker_init_fn=partial(_start_worker, options.pop("worker_init_fn", None)),
            pin_memory=bool(options.pop("pin_memory", False)) and job.device.type == "cuda",
            generator=torch.Generator(),
            **options,
        )

    def _from_workers(self, tasks: list[_Task], seed: int) -> Generator[Any]:
        loader: Any = self._idle or self._loader()
        self._idle, loader.sampler[:] = None, tasks  # an iteration that begins meanwhile gets other workers
        loader.generator.manual_seed(seed)
        for batch in loader:
            if isinstance(batch, _Failure):
                raise batch.error from RuntimeError(f"in a worker:\n{batch.trace}")
            try:
                yield batch
            except GeneratorExit:
                break
        self._idle = loader

    def batches(self, epoch: Epoch) -> Batches:
        job, tasks = self.job, [(request.indices, epoch.seed, request.epoch) for request in epoch]
        if job.prefetch:
            made = self._from_workers(tasks, derive_seed(epoch.seed, epoch.number, int(epoch.indices[0])))
        else:
            made = (self._batches.made_here(task) for task in tasks)
        with closing(made):
            for request, batch in zip(epoch, made, strict=True):
                yield finished(job, batch, request.draws)
