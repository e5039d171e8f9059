"""What `Loader` is for an IterableDataset, which has no indices to order, share out or resume from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from fastaug.common import trees
from fastaug.common.ranks import rank, resolve_device
from fastaug.kernels.draws import Draws, derive_seed, sample_ids
from fastaug.pipelines import arguments
from fastaug.pipelines.engines.processes import finished
from fastaug.pipelines.job import BatchMixer, BatchTransform, Job
from fastaug.pipelines.swap.fused import AtHand

_NEED_INDICES = ("split", "size", "limit", "classes", "pixel_range", "skip_unreadable", "rank", "world_size")


class IterableLoader:
    """DataLoader's batches, on `device`, with `transform` and `mixer`. The Dataset shuffles and shards."""

    pipeline = "workers"

    def __init__(
        self,
        dataset: IterableDataset,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        *,
        transform: BatchTransform | None = None,
        mixer: BatchMixer | None = None,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        num_workers: int | None = None,
        pipeline: str = "auto",
        **options: Any,
    ) -> None:
        given = {name: options.pop(name, None) for name in _NEED_INDICES}
        refused = [name for name, value in given.items() if value is not None and value is not False]
        if refused := refused + ["pipeline"] * (pipeline not in ("auto", "workers")):
            raise ValueError(f"{refused[0]}= needs a Dataset with indices, and an IterableDataset has none")
        own = {"transform": transform, "mixer": mixer, "dtype": dtype, "memory_format": memory_format}
        self.transform, self.mixer, self.dtype, self.memory_format = (
            arguments.CHANGEABLE[name](name, value) for name, value in own.items()
        )
        self.device, self._epoch = resolve_device(device), 0
        self.seed = int(torch.randint(1 << 62, ())) if seed is None else seed
        self._generator = (
            None if "generator" in options else options.setdefault("generator", torch.Generator())
        )
        self._loader = DataLoader(dataset, batch_size, shuffle, num_workers=num_workers or 0, **options)

    def __getattr__(self, name: str) -> Any:
        """`dataset`, `batch_size`, `sampler` and the like are DataLoader's."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        getattr(self._loader.dataset, "set_epoch", int)(epoch)

    def __iter__(self) -> Iterator[Any]:
        epoch, seed, done = self._epoch, derive_seed(self.seed, rank()), 0
        self._epoch += 1
        if self._generator is not None:
            self._generator.manual_seed(derive_seed(seed, epoch))
        source = AtHand([], 3)
        source.name = f"the {type(self._loader.dataset).__name__}"
        job = Job(
            source, np.arange(0), None, (1, 1), 1, self.transform, self.mixer, self.device,
            self.dtype or torch.float32, 1, 0, self.memory_format or torch.contiguous_format,
            keeps_dtype=self.dtype is None and self.transform is None and self.mixer is None,
        )  # fmt: skip
        for batch in self._loader:
            count = next((len(each) for each in trees.leaves(batch) if each.ndim), 0)
            ids = sample_ids(torch.arange(done, done + count, device=self.device), epoch)
            images, targets = finished(job, batch, Draws(seed, ids))
            done += count
            yield images if targets is None else (images, targets)
