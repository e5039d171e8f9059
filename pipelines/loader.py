"""`Loader`: a replacement for DataLoader that decodes, augments and mixes."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset

from fastaug.common import checks, extras
from fastaug.common.ranks import has_group, rank_and_world_size, resolve_device
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.pipelines import arguments, frameworks, states
from fastaug.pipelines.assembly import Assembly
from fastaug.pipelines.engines import select
from fastaug.pipelines.engines.forks import safely
from fastaug.pipelines.exiting import closed_at_exit
from fastaug.pipelines.job import BatchMixer, BatchTransform, Job, Wishes
from fastaug.pipelines.order import Epoch, Request, Sharding
from fastaug.pipelines.sampling import Sampling
from fastaug.pipelines.skipping import advising
from fastaug.pipelines.sources.base import Source
from fastaug.pipelines.sources.torch_datasets import open_dataset
from fastaug.pipelines.swap.route import Router


class Loader:
    """A replacement for DataLoader that decodes, augments and mixes images, and yields batches on `device`.

    `source` is a path, a data set's name, (images, labels), or a Dataset. The torchvision or timm transform
    of a Dataset is run fused where that is possible, and the batches are those that DataLoader would give.
    `shuffle`, `sampler`, `batch_sampler` and DataLoader's other arguments mean what they mean there.

    For other sources, images are channels-last floats in [0, 1] unless `dtype` is uint8, and labels are
    int64. A `mixer` turns those into soft targets. A source without labels gives the images alone. `size`
    resizes the shorter side and crops the centre, before `transform`. `limit` takes a fixed subset with
    balanced classes. Every iteration is a new epoch, and follows any change to `transform` and the like.

    Under torchrun each rank gets its own share, unless `rank` and `world_size` say otherwise. A Loader is
    not a DataLoader, so Lightning and Accelerate leave that share alone. `num_workers` counts decoder
    threads, or worker processes if a Dataset's own code has to run.

    `split` is "train", "val" or "test". `pipeline` chooses how the batches are made, and is best left alone.
    With `skip_unreadable`, damaged files are left out and listed in `skipped`.
    """

    _sampling: Sampling | None = None

    def __new__(cls, *positional: Any, **options: Any) -> Any:
        if not isinstance(
            next(iter(positional), options.get("source", options.get("dataset"))), IterableDataset
        ):
            return super().__new__(cls)
        from fastaug.pipelines.swap.iterable import IterableLoader

        return IterableLoader(
            *positional or [options.pop("source" if "source" in options else "dataset")], **options
        )

    def __init__(
        self,
        source: Any = None,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        split: str | None = None,
        transform: BatchTransform | None = None,
        mixer: BatchMixer | None = None,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        seed: int | None = None,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format | None = None,
        size: int | None = None,
        limit: int | np.ndarray | None = None,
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
        source = left_over.pop("dataset", None) if source is None else source  # as DataLoader calls it
        options = arguments.worker_options(left_over)
        extras.check(checks.choice("pipeline", pipeline, select.NAMES))
        self.transform, self.mixer, self.size, self.batch_size = transform, mixer, size, batch_size
        self.dtype, self.memory_format, self.skip_unreadable = dtype, memory_format, skip_unreadable
        self.shuffle, self.drop_last = bool(shuffle), drop_last
        device = resolve_device(device)
        self._shard = arguments.fixed_shard(rank, world_size)
        if seed is None:
            place = getattr(generator, "device", None)
            self.seed = int(torch.randint(1 << 62, (), generator=generator, device=place))
        else:
            self.seed = seed
        self._seed_is_own = seed is None
        self._next = self._reached = (0, 0)  # each an epoch, and how many samples into it
        prefetch = arguments.optional_integer("prefetch_factor", prefetch_factor) or 2
        workers = arguments.optional_integer("num_workers", num_workers, low=0)
        if not (isinstance(limit, np.ndarray) and limit.ndim == 1):  # the trainer gives the indices
            limit = arguments.optional_integer("limit", limit)
        opener = partial(arguments.opened, split=split, classes=classes, pixel_range=pixel_range)
        as_given = partial(open_dataset, as_given=True) if isinstance(source, Dataset) else lambda same: same
        opened = safely(lambda: opener(as_given(source)), device)
        router = None
        if opened.given is source:
            router = Router(opened, opener, pipeline, options)
            options.pop("collate_fn", None)
        else:
            arguments.refuse_without_dataset(options)
        settings = limit, device, pipeline, workers, prefetch, options
        self._assembly = safely(lambda: Assembly(opened, router, *settings), device)
        if sampler is not None and batch_sampler is not None:
            raise ValueError("pass sampler= or batch_sampler=, not both")
        if (given := batch_sampler if sampler is None else sampler) is not None:
            self._sampling = Sampling(given, sampler is None, self.num_samples)
            for name in ("shuffle", "batch_size", "drop_last"):
                arguments.check_sampling(self._sampling, name, getattr(self, name))
        self._current()

    def __setattr__(self, name: str, value: Any) -> None:
        if check := arguments.CHANGEABLE.get(name):
            value = check(name, value)
            arguments.check_sampling(self._sampling, name, value)
            if name == "seed":
                self._seed_is_own = False
        elif not name.startswith("_") and (type(self) is Loader or name in arguments.FIXED):
            raise AttributeError(
                f"a Loader would not follow a new {name}; make another loader, or assign one of "
                + ", ".join(arguments.CHANGEABLE)
            )
        super().__setattr__(name, value)

    def _wishes(self) -> Wishes:
        return Wishes(*(getattr(self, field.name) for field in fields(Wishes)))

    def _current(self) -> Assembly:
        return self._assembly.follow(self._wishes())

    def _counted(self) -> Assembly:
        """As `_current` where the number of samples is concerned, but quick enough for every step."""
        return self._current() if self._assembly.has_grown_or_shrunk else self._assembly

    @property
    def source(self) -> Source:
        return self._assembly.source

    @property
    def device(self) -> torch.device:
        return self._assembly.device

    @property
    def num_samples(self) -> int:
        return len(self._counted().samples)

    @property
    def classes(self) -> list[str]:
        return self.source.classes

    @property
    def job(self) -> Job:
        return self._current().job

    @property
    def pipeline(self) -> str:
        return self._current().name

    @property
    def num_workers(self) -> int:
        return self.job.threads if self.job.prefetch else 0

    @property
    def prefetch_factor(self) -> int | None:
        return self.job.prefetch or None

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(C, H, W) of a yielded image."""
        return safely(self._current().image_shape, self.device)

    @property
    def skipped(self) -> dict[int, str]:
        """By index, a line that names each damaged sample that this rank has met, and the cause."""
        return dict(sorted(self._assembly.skipper.skipped.items()))

    @property
    def dataset(self) -> Any:
        """For loops written for DataLoader, which ask for `len(loader.dataset)`."""
        dataset: Any = self.source if self.source.given is None else self.source.given
        samples = self._counted().samples
        return dataset if len(samples) == len(self.source) else Subset(dataset, samples.tolist())

    @property
    def sampler(self) -> frameworks.Sampler:
        """For loops written for DataLoader, and Lightning, which call `loader.sampler.set_epoch`."""
        return frameworks.Sampler(self)

    @property
    def batch_sampler(self) -> frameworks.BatchSampler:
        return frameworks.BatchSampler(self.sampler)

    def preload(self) -> None:
        """Decode now what the resident pipeline would decode in its first epochs. Others do nothing."""
        self._current().preload(self.skip_unreadable)

    def _ranks(self) -> tuple[int, int]:
        # Looked up at each use: Lightning starts its processes after the loader has been made.
        return self._shard or rank_and_world_size()

    def _sharding(self) -> Sharding:
        if (sampling := self._sampling) is None:
            return Sharding(self.batch_size, self.shuffle, self.drop_last, *self._ranks())
        ranks = (0, 1) if sampling.own_shard else self._ranks()
        return Sharding(self.batch_size, not sampling.is_fixed, self.drop_last, *ranks)

    def _per_step(self) -> int:
        """How far a step moves the position, which counts for all ranks."""
        return self.batch_size * ((self._sampling and self._sampling.own_shard) or self._ranks())[1]

    def _samples(self) -> np.ndarray:
        if self.skip_unreadable and self.drop_last and not self.shuffle:
            return self._assembly.skipper.readable()  # nothing less gives full batches and no repeats
        return self._counted().samples

    def _places(self) -> range:
        count = self._sampling.length(self.seed, self._start()[0]) if self._sampling else len(self._samples())
        return self._sharding().places(count)

    def _start(self) -> tuple[int, int]:
        """The next iteration's epoch and position. The user may have set the epoch on the sampler."""
        if self._sampling:
            self._sampling.count = self.num_samples
        if self._sampling and (asked := self._sampling.asked_epoch()) is not None:
            self.set_epoch(asked)
        return self._next

    def _share(self, number: int, position: int = 0) -> Epoch:
        sharding, sampling = self._sharding(), self._sampling
        if self._seed_is_own and sharding.shuffle and self._ranks()[1] > 1:
            self._agree_on_seed()
        stays = sharding.shuffle and frameworks.overfits()
        epoch = partial(Epoch, seed=derive_seed(self.seed), number=number, device=self.device)
        if sampling is None:
            indices = sharding.indices(self._samples(), None if stays else self.seed, number, position)
            return epoch(indices, self.batch_size)
        indices, repeats, ends, pool = sampling.share(sharding, self.seed, 0 if stays else number, position)
        largest = self.batch_size if ends is None else int(np.diff(ends, prepend=0).max(initial=1))
        samples = self._assembly.samples
        return epoch(samples[indices], largest, ends=ends, repeats=repeats, pool=samples[pool])

    def _promises(self) -> Sharding:
        """What the skipper has to keep to. A sampler's full batches are kept full by stand-ins."""
        sharding = self._sharding()
        return replace(sharding, shuffle=True) if self._sampling and self.drop_last else sharding

    def _batch_numbers(self) -> Sequence[int]:
        """Of an epoch's batches, those that are handed out."""
        if self.skip_unreadable and not self._promises().shuffle:
            return self._assembly.skipper.batches_left(self._share(0))
        return range(-(-len(self._places()) // self.batch_size))

    def __len__(self) -> int:
        return len(self._batch_numbers())

    def _agree_on_seed(self) -> None:
        """Ranks that shuffled with different seeds would overlap."""
        seeds = [0]
        if self._shard is None and has_group():
            seeds = [self.seed]
            dist.broadcast_object_list(seeds, src=0)
        self.seed = seeds[0]

    def _epoch(self) -> Generator[tuple[Tensor, Tensor, Draws]]:
        assembly, sharding = self._assembly, self._promises()
        assembly.begin_epoch(self._wishes())
        number, position = self._start()
        self._next = following = (number + 1, 0)
        if self._sampling and sharding.world_size > 1 and self._shard is None and has_group():
            if self._seed_is_own:
                self._agree_on_seed()
            self._sampling.compare_ranks(self.seed, number)
        epoch = self._share(number, position)
        if total := len(epoch):
            make, per_step = assembly.maker(epoch.batch_size), self._per_step()
            with ExitStack() as stack:
                progress = stack.enter_context(frameworks.announced())
                steps: Iterator[tuple[int, Request, tuple[Tensor, Tensor]]]
                if self.skip_unreadable:
                    steps = stack.enter_context(closing(assembly.skipper.steps(make, epoch, sharding)))
                else:
                    stack.enter_context(advising())
                    batches = stack.enter_context(closing(make(epoch)))
                    steps = zip(range(1, total + 1), epoch, batches, strict=True)
                for done, request, (images, labels) in steps:
                    progress.end_of_dataloader = last = done == total
                    if self._next is following:  # and no later iteration or set_epoch has taken over
                        # Past `__setattr__`, since this runs for every batch.
                        vars(self)["_reached"] = following if last else (number, position + done * per_step)
                    yield images, labels, request.draws
        if self._next is following:
            self._reached = following

    def with_draws(self) -> Generator[tuple[Tensor, Tensor, Draws]]:
        """An epoch of (images, labels, the batch's draws), for a method that goes on drawing."""
        return closed_at_exit(self._epoch())

    def _pairs(self) -> Generator[Any]:
        with closing(self.with_draws()) as batches:
            for images, labels, _ in batches:
                yield images if labels is None or self._assembly.yields_no_labels else (images, labels)

    def __iter__(self) -> Iterator[Any]:
        return closed_at_exit(self._pairs())

    def _go_to(self, epoch: int, position: int) -> None:
        self._next = self._reached = (checks.integer("epoch", epoch, 0, states.MAX_EPOCH), position)
        if self._sampling:
            self._sampling.tell(self._next[0])

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. A position just loaded for that epoch is kept."""
        self._go_to(epoch, self._next[1] if self._next[0] == epoch else 0)

    def seek(self, step: int) -> None:
        """Start the next iteration at this batch of the whole training, counted from 0 over all epochs."""
        numbers = self._batch_numbers() or [0]
        epoch, batch = divmod(checks.integer("step", step, low=0), len(numbers))
        self._go_to(epoch, numbers[batch] * self._per_step())

    def state_dict(self) -> dict[str, Any]:
        """Where the last batch that was handed out ended. It is the same on all ranks."""
        self._start()
        return states.state_at(*self._reached, self.seed, self._order())

    def _order(self) -> states.Order:
        return states.Order(self.num_samples, self.shuffle, self._sampling)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there at the next iteration, with any pipeline, batch size and number of ranks."""
        epoch, position = states.place_in(state, self._order())
        self.seed, self._seed_is_own = state["seed"], self._seed_is_own and not (epoch or position)
        self._go_to(epoch, position)
        if self._sampling:
            self._sampling.load(state, self.seed, epoch)

    def __repr__(self) -> str:
        return f"Loader({self.num_samples} samples of {self.source.name}, pipeline={self._assembly.name!r})"
