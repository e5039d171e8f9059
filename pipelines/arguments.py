"""From a loader's arguments to the settings of its job."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fastaug.augment import image_checks
from fastaug.augment.base import Compose, Transform
from fastaug.augment.crops import CenterCrop, Resize
from fastaug.augment.framing import Framing, split_framing
from fastaug.augment.mixers import Mixer
from fastaug.common import checks
from fastaug.common.ranks import own_cores
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Size
from fastaug.pipelines.job import BatchTransform, MixedSizes
from fastaug.pipelines.sampling import Sampling
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.discovery import open_source

_PROBES = 16
_MAX_THREADS = 16  # by default; more of them would mostly queue for the GIL
_PIXELS_PER_THREAD = 1024
_MOOT = ("pin_memory_device", "in_order")
_OF_WORKERS = ("pin_memory", "persistent_workers", "multiprocessing_context")  # moot without such workers
_FOR_DATASETS = {
    "collate_fn": "it makes batches itself, so pass what that did as transform= or mixer=",
    "worker_init_fn": "it has no worker processes, and seed= fixes all its draws",
    "timeout": "it reads on threads, which cannot be interrupted",
}


def worker_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Of DataLoader's other arguments, those that ask for something."""
    if unknown := [name for name in options if name not in (*_MOOT, *_OF_WORKERS, *_FOR_DATASETS)]:
        raise TypeError(f"Loader has no argument {unknown[0]!r}")
    return {name: value for name, value in options.items() if value and name not in _MOOT}


def refuse_without_dataset(options: Mapping[str, Any]) -> None:
    for name in _FOR_DATASETS.keys() & options.keys():
        raise ValueError(f"Loader cannot honour {name}= without a Dataset: {_FOR_DATASETS[name]}")


def check_sampling(sampling: Sampling | None, name: str, value: Any) -> None:
    """Refuse a setting that the sampler decides."""
    if sampling is None:
        return
    decided = {"shuffle": False, **({"batch_size": 1, "drop_last": False} if sampling.batched else {})}
    if name in decided and value != decided[name]:
        raise ValueError(f"{name}={value} cannot be combined with {sampling.name}=, which decides that")


def _callable(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not a {type(value).__name__}")
    if name == "transform" and isinstance(value, Mixer):
        raise TypeError(f"{type(value).__name__} changes the labels too, so pass it as mixer=")
    return value


def _dtype(name: str, value: Any) -> torch.dtype | None:
    if value is not None and value not in image_checks.IMAGE_DTYPES:
        raise TypeError(f"{name} must be torch.uint8 or a floating-point dtype, not {value!r}")
    return value


def _memory_format(name: str, value: Any) -> torch.memory_format | None:
    if value not in (None, torch.channels_last, torch.contiguous_format):
        raise ValueError(f"{name} must be torch.channels_last or torch.contiguous_format, not {value!r}")
    return value


def optional_integer(name: str, value: Any, low: int = 1) -> int | None:
    return None if value is None else checks.integer(name, value, low)


# The arguments that are also attributes which may be assigned later, each with its check.
CHANGEABLE: dict[str, Callable[[str, Any], Any]] = {
    "transform": _callable,
    "mixer": _callable,
    "size": optional_integer,
    "batch_size": checks.integer,
    "dtype": _dtype,
    "memory_format": _memory_format,
    "seed": lambda name, value: checks.integer(name, value, low=-(2**63)),
    **dict.fromkeys(("shuffle", "drop_last", "skip_unreadable"), lambda _, value: bool(value)),
}
# A subclass of Loader may have attributes of its own, but not these arguments.
FIXED = ("split", "limit", "pixel_range", "rank", "world_size", "generator")


def opened(
    source: Any, split: str | None, classes: Sequence[str] | None, pixel_range: tuple[float, float] | None
) -> Source:
    result = open_source(source, split, classes)
    result.set_pixel_range(pixel_range)
    return result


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
    return memory_format


def separate_framing(
    transform: BatchTransform | None, size: int | None
) -> tuple[Framing | None, BatchTransform | None]:
    if size is not None:
        return split_framing(Compose([Resize(size), CenterCrop(size)]))[0], transform
    return split_framing(transform) if isinstance(transform, Transform) else (None, transform)


def size_of(source: Source, index: int) -> tuple[int, Size]:
    return index, source.picture(index).size


def probe(
    source: Source, samples: np.ndarray, framing: Framing | None, measure: Callable[[int], tuple[int, Size]]
) -> tuple[Size, tuple[Size, ...]]:
    """From a few headers: the size of a framed image, and their sizes before framing."""
    count = min(_PROBES if source.repeatable else 1, len(samples))
    spots = samples[np.linspace(0, len(samples) - 1, count).astype(np.int64)].tolist()
    indices, sizes = zip(*map(measure, spots), strict=True)
    framed = list(sizes)
    if framing is not None:
        draws = Draws(0, torch.zeros(1, dtype=torch.int64))
        framed = [framing.plan(torch.tensor([size]), draws).size for size in sizes]
    usual = max(framed, key=framed.count)
    for index, size in zip(indices, framed, strict=True):
        if size != usual:
            raise MixedSizes.of(source, index, size, usual)
    return usual, sizes
