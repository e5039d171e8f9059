"""From a loader's arguments to the settings of its job."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fastaug.augment.base import Compose, Transform
from fastaug.augment.crops import CenterCrop, Resize
from fastaug.augment.framing import Framing, split_framing
from fastaug.common import checks
from fastaug.common.ranks import own_cores
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Size
from fastaug.pipelines.job import BatchTransform, MixedSizes
from fastaug.pipelines.sources.base import Source

_PROBES = 16
_MAX_THREADS = 16  # by default; more of them would mostly queue for the GIL
_PIXELS_PER_THREAD = 1024
_MOOT = ("pin_memory", "pin_memory_device", "persistent_workers", "multiprocessing_context", "in_order")
_ORDERS_ITSELF = (
    "it orders and shards the samples itself, so pass shuffle= and, for a subset, a Subset or limit="
)
_REFUSED = {
    "sampler": _ORDERS_ITSELF,
    "batch_sampler": _ORDERS_ITSELF,
    "collate_fn": "it makes batches itself, so pass what that did as transform= or mixer=",
    "worker_init_fn": "it has no worker processes, and seed= fixes all its draws",
    "timeout": "it reads on threads, which cannot be interrupted",
}


def check_left_over(options: Mapping[str, Any]) -> None:
    """Accept the arguments of DataLoader that make no difference here, and refuse those that would."""
    for name, value in options.items():
        if name not in (*_MOOT, *_REFUSED):
            raise TypeError(f"Loader has no argument {name!r}")
        if name in _REFUSED and value is not None and value != 0:
            raise ValueError(f"Loader cannot honour {name}=: {_REFUSED[name]}")


def default_threads() -> int:
    return min(own_cores(), _MAX_THREADS)


def default_workers(source: Source, pixels: float) -> int:
    if not source.repeatable:
        return 0  # someone else's Dataset may not be safe on threads
    # Small images are mostly Python's work: eight threads read 32x32 JPEGs half as fast as two.
    return min(default_threads(), max(2, int(pixels) // _PIXELS_PER_THREAD))


def fixed_shard(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    world_size = checks.integer("world_size", world_size)
    return checks.integer(
        "rank", 0 if rank is None and world_size == 1 else rank, 0, world_size - 1
    ), world_size


def layout(memory_format: torch.memory_format | None, source: Source) -> torch.memory_format:
    """A Dataset's model was written for DataLoader's batches, and may flatten them with `view`."""
    if memory_format is None:
        return torch.channels_last if source.given is None else torch.contiguous_format
    if memory_format not in (torch.channels_last, torch.contiguous_format):
        raise ValueError(
            f"memory_format must be torch.channels_last or torch.contiguous_format, not {memory_format!r}"
        )
    return memory_format


def separate_framing(
    transform: BatchTransform | None, size: int | None
) -> tuple[Framing | None, BatchTransform | None]:
    if size is not None:
        return split_framing(Compose([Resize(size), CenterCrop(size)]))[0], transform
    return split_framing(transform) if isinstance(transform, Transform) else (None, transform)


def probe(source: Source, samples: np.ndarray, framing: Framing | None) -> tuple[Size, float]:
    """From a few headers: the size of a framed image, and the mean pixel count before framing."""
    count = min(_PROBES if source.repeatable else 1, len(samples))
    indices = samples[np.linspace(0, len(samples) - 1, count).astype(np.int64)].tolist()
    sizes = [source.picture(index).size for index in indices]
    framed = sizes
    if framing is not None:
        draws = Draws(0, torch.zeros(1, dtype=torch.int64))
        framed = [framing.plan(torch.tensor([size]), draws).size for size in sizes]
    usual = max(framed, key=framed.count)
    for index, size in zip(indices, framed, strict=True):
        if size != usual:
            raise MixedSizes.of(source, index, size, usual)
    return usual, float(np.prod(sizes, axis=1).mean())
