"""`Loader`: a replacement for DataLoader that decodes, augments and mixes."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import Subset

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.common import checks, extras
from fastaug.common.ranks import has_group, rank_and_world_size, resolve_device
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines import arguments
from fastaug.pipelines.engines import select
from fastaug.pipelines.engines.resident import ResidentPipeline
from fastaug.pipelines.engines.small_batches import group_size, in_groups
from fastaug.pipelines.job import BatchMixer, BatchTransform, Job, call_on_batch
from fastaug.pipelines.order import Epoch, Sharding, balanced_subset
from fastaug.pipelines.sources.discovery import open_source

_STATE_VERSION = 1
_MAX_EPOCH = (1 << 31) - 1  # it is the upper half of a sample's id


class Loader:
    """Batches of (images, int64 labels) on `device`, or (images, soft targets) with a `mixer`.

    `source` is a path, a data set's name, (images, labels) or a map-style Dataset. Images are channels-last,
    and in [0, 1] unless `dtype` is uint8. `size` resizes the shorter side and centre-crops, before
    `transform`. `limit` takes a fixed, class-balanced subset. Every iteration is a new epoch.

    Under torchrun each rank gets its own share, unless `rank` and `world_size` say otherwise. It is not a
    DataLoader, so Lightning and Accelerate leave that share alone. `num_workers` counts decoder threads.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 1,
        *,
        split: str | None = None,
        transform: BatchTransform | None = None,
        mixer: BatchMixer | None = None,
        shuffle: bool | None = False,
        seed: int | None = None,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format | None = None,
        size: int | None = None,
        limit: int | None = None,
        classes: Sequence[str] | None = None,
        pixel_range: tuple[float, float] | None = None,
        skip_unreadable: bool = False,
        pipeline: str = "auto",
        rank: int | None = None,
        world_size: int | None = None,
        num_workers: int | None = None,
        prefetch_factor: int | None = None,
        generator: torch.Generator | None = None,
        **left_over: Any,
    ) -> None:
        arguments.check_left_over(left_over)
        extras.check(checks.choice("pipeline", pipeline, select.PIPELINES))
        if dtype not in image_checks.IMAGE_DTYPES:
            raise TypeError(f"dtype must be torch.uint8 or a floating-point dtype, not {dtype!r}")
        for name, value in (("transform", transform), ("mixer", mixer)):
            if value is not None and not callable(value):
                raise TypeError(f"{name} must be callable, not a {type(value).__name__}")
        if isinstance(transform, Mixer):
            raise TypeError(f"{type(transform).__name__} changes the labels too, so pass it as mixer=")
        self.batch_size = checks.integer("batch_size", batch_size)
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self.device = resolve_device(device)
        self._shard = arguments.fixed_shard(rank, world_size)
        self._seed_is_own = seed is None
        if seed is None:
            seed = int(
                torch.randint(1 << 62, (), generator=generator, device=getattr(generator, "device", None))
            )
        self.seed = checks.integer("seed", seed, low=-(2**63))
        self._next = self._reached = (0, 0)  # each an epoch, and how many samples into it
        framing, transform = arguments.separate_framing(
            transform, None if size is None else checks.integer("size", size)
        )
        prefetch = 2 if prefetch_factor is None else checks.integer("prefetch_factor", prefetch_factor)
        workers = None if num_workers is None else checks.integer("num_workers", num_workers, low=0)
        limit = None if limit is None else checks.integer("limit", limit)

        self.source = open_source(source, split, classes)
        if pixel_range is not None:
            self.source.set_pixel_range(pixel_range)
        self.skip_unreadable = bool(skip_unreadable)
        self.skipped: dict[int, str] = {}
        samples = np.arange(len(self.source)) if limit is None else balanced_subset(self.source.labels, limit)
        self.num_samples = len(samples)
        if isinstance(mixer, Mixer) and self.source.repeatable:
            image_checks.class_range(torch.from_numpy(self.source.labels[samples]), mixer.num_classes)
        framed_size, source_pixels = arguments.probe(self.source, samples, framing)
        if workers is None:
            workers = arguments.default_workers(self.source, source_pixels)
        self.job = Job(
            self.source, samples, framing, framed_size, source_pixels, transform, mixer,
            self.device, dtype, threads=max(workers, 1), prefetch=prefetch if workers else 0,
            memory_format=arguments.layout(memory_format, self.source),
        )  # fmt: skip
        self.pipeline, self._pipeline = select.build(pipeline, self.job)

    @property
    def classes(self) -> list[str]:
        return self.source.classes

    @cached_property
    def image_shape(self) -> tuple[int, ...]:
        """(C, H, W) of a yielded image."""
        job = self.job
        blank = torch.zeros((1, self.source.channels, *job.size), dtype=job.dtype, device=self.device)
        if isinstance(job.transform, Transform):
            plans = job.transform.plans(blank, Draws(0, blank.new_zeros(1, dtype=torch.int64)))
            return (self.source.channels, *(plans[-1].size if plans else job.size))
        return tuple((blank if job.transform is None else call_on_batch(job.transform, blank)).shape[1:])

    @cached_property
    def _group_size(self) -> int:
        return group_size(self.job, self.batch_size, lambda: self.image_shape)

    @property
    def dataset(self) -> Any:
        """For loops written for DataLoader, which ask for `len(loader.dataset)`."""
        dataset: Any = self.source if self.source.given is None else self.source.given
        return dataset if self.num_samples == len(self.source) else Subset(dataset, self.job.samples.tolist())

    @property
    def sampler(self) -> "Loader":
        """For loops written for DataLoader, and Lightning, which call `loader.sampler.set_epoch`."""
        return self

    def preload(self) -> None:
        """Decode now what the resident pipeline would decode in its first epochs. Others do nothing."""
        if isinstance(self._pipeline, ResidentPipeline):
            self._pipeline.preload()

    def _sharding(self) -> Sharding:
        # Looked up at each use: Lightning starts its processes after the loader has been made.
        return Sharding(
            self.batch_size, self.shuffle, self.drop_last, *(self._shard or rank_and_world_size())
        )

    def __len__(self) -> int:
        return -(-len(self._sharding().places(self.num_samples)) // self.batch_size)

    def _agree_on_seed(self) -> None:
        """Ranks that shuffled with different seeds would overlap."""
        seeds = [0]
        if self._shard is None and has_group():
            seeds = [self.seed]
            dist.broadcast_object_list(seeds, src=0)
        self.seed, self._seed_is_own = seeds[0], False

    def with_draws(self) -> Generator[tuple[Tensor, Tensor, Draws], None, None]:
        """An epoch of (images, labels, the batch's draws), for a method that goes on drawing."""
        sharding = self._sharding()
        if self._seed_is_own and self.shuffle and sharding.world_size > 1:
            self._agree_on_seed()
        number, position = self._next
        self._next = following = (number + 1, 0)
        indices = sharding.indices(self.job.samples, self.seed, number, position)
        if not len(indices):
            self._reached = following
            return
        epoch = Epoch(indices, self.batch_size, derive_seed(self.seed), number, self.device)
        with closing(in_groups(self._pipeline, epoch, self._group_size)) as batches:
            for done, (request, (images, labels)) in enumerate(zip(epoch, batches, strict=True), 1):
                position += self.batch_size * sharding.world_size
                if self._next is following:  # and no later iteration or set_epoch has taken over
                    self._reached = following if done == len(epoch) else (number, position)
                yield images, labels, request.draws

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        with closing(self.with_draws()) as batches:
            for images, labels, _ in batches:
                yield images, labels

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. A position just loaded for that epoch is kept."""
        epoch = checks.integer("epoch", epoch, 0, _MAX_EPOCH)
        self._next = self._reached = (epoch, self._next[1] if self._next[0] == epoch else 0)

    def seek(self, step: int) -> None:
        """Start the next iteration at this batch of the whole training, counted from 0 over all epochs."""
        epoch, batches = divmod(checks.integer("step", step, low=0), max(len(self), 1))
        position = batches * self.batch_size * self._sharding().world_size
        self._next = self._reached = (checks.integer("epoch", epoch, 0, _MAX_EPOCH), position)

    def state_dict(self) -> dict[str, int]:
        """Where the last batch that was handed out ended. It is the same on all ranks."""
        epoch, position = self._reached
        return {
            "version": _STATE_VERSION,
            "seed": self.seed,
            "epoch": epoch,
            "position": position,
            **self._order(),
        }

    def _order(self) -> dict[str, int]:
        return {"num_samples": self.num_samples, "shuffle": self.shuffle}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Go on from there at the next iteration, with any pipeline, batch size and number of ranks."""
        if (
            not isinstance(state, Mapping)
            or state.get("version") != _STATE_VERSION
            or not state.keys() >= self.state_dict().keys()
        ):
            raise ValueError(f"this is not the state of a Loader in format {_STATE_VERSION}")
        for name, value in self._order().items():
            if state[name] != value:
                raise ValueError(
                    f"the state is of a loader with {name}={state[name]}, but this one has {value}"
                )
        epoch = checks.integer("epoch", state["epoch"], 0, _MAX_EPOCH)
        position = checks.integer("position", state["position"], 0, self.num_samples)
        self.seed = checks.integer("seed", state["seed"], low=-(2**63))
        self._seed_is_own &= not (epoch or position)
        self._next = self._reached = (epoch, position)

    def __repr__(self) -> str:
        return f"Loader({self.num_samples} samples of {self.source.name}, pipeline={self.pipeline!r})"
