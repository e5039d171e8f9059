"""What a pipeline is given, and what it has to provide."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fastaug.augment.base import Transform
from fastaug.augment.framing import Framing
from fastaug.augment.mixers import Mixer
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.kernels.numba.runtime.threads import spares_cores
from fastaug.kernels.plan import FramePlan, Size
from fastaug.pipelines.order import Epoch, Request
from fastaug.pipelines.sources.base import Source

Batches = Generator[tuple[Tensor, Tensor]]
BatchTransform = Callable[[Tensor], Tensor]
BatchMixer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Wishes:
    """The attributes of a loader that its job follows."""

    transform: BatchTransform | None
    mixer: BatchMixer | None
    size: int | None
    dtype: torch.dtype | None
    memory_format: torch.memory_format | None
    skip_unreadable: bool

    @property
    def are_plain(self) -> bool:
        """Whether they ask for no more than DataLoader does."""
        return all(wish is None for wish in (self.transform, self.mixer, self.size, self.dtype))


@dataclass(frozen=True)
class Job:
    """A loader's settings. Each sample is decoded, framed to `size`, transformed and mixed."""

    source: Source
    samples: np.ndarray  # the sorted indices that an epoch may ask for
    framing: Framing | None  # without it, every sample must already be of `size`
    size: Size
    source_pixels: float  # of a sample before framing, on average; an estimate
    transform: BatchTransform | None  # what follows the framing: a `Transform`, or someone else's callable
    mixer: BatchMixer | None  # a `Mixer`, or someone else's callable
    device: torch.device
    dtype: torch.dtype
    threads: int  # for decoding; at least 1
    prefetch: int  # batches to work ahead; with 0, read on the calling thread
    memory_format: torch.memory_format = torch.channels_last  # of the result
    reads_whole: bool = False  # so that whether a file is found damaged does not depend on its crop
    source_size: Size | None = None  # before framing, if the probed samples all have one
    # The rest is for the `workers` pipeline.
    make_batch: Callable[[Request], Any] | None = None  # on the CPU; `transform` and `mixer` follow
    keeps_dtype: bool = False  # of that batch, in place of `dtype`
    worker_options: Mapping[str, Any] = field(default_factory=dict)  # for DataLoader

    @property
    def most_pixels(self) -> float:
        """Of a sample, before or after framing; what reading one costs."""
        return max(self.source_pixels, self.size[0] * self.size[1])

    @property
    def channels_last(self) -> bool:
        return self.memory_format == torch.channels_last

    @property
    def only_frames(self) -> bool:
        """Whether framed uint8 images are the result as they are, but for a mixer."""
        return self.transform is None and self.dtype == torch.uint8 and self.channels_last

    def frame(self, request: Request, sizes: np.ndarray) -> FramePlan | None:
        """The frames of samples with these (N, 2) upright sizes, or the error for one that does not fit."""
        indices = request.indices
        if self.framing is None:
            if (odd := sizes != self.size).any():
                at = odd.any(1).argmax()
                raise MixedSizes.of(self.source, indices[at], tuple(sizes[at]), self.size)
            return None
        plan = self.framing.plan(torch.from_numpy(sizes), request.host_draws)
        if plan.size != self.size:
            raise MixedSizes.of(self.source, indices[0], plan.size, self.size)
        return plan

    def labels(self, request: Request) -> Tensor:
        """(N,) int64 on the device. Call it after the samples have been read."""
        return torch.from_numpy(self.source.labels_of(request.indices)).to(self.device, non_blocking=True)

    def finish(
        self, images: Tensor, labels: Tensor, draws: Draws, index: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Transform and mix framed uint8 (N, C, H, W) `images`, or `images[index]`.

        The result is a new tensor, except that with `only_frames` it may be `images` itself.
        """
        if self.only_frames and index is None:
            return self.mix(images, labels, draws)
        ours = self.transform if isinstance(self.transform, Transform) else None
        plans = ours.plans(images, draws, len(labels)) if ours else []
        backend = ours.backend if ours else None
        images = dispatch.execute(
            plans, images, index=index, dtype=self.dtype, channels_last=self.channels_last, backend=backend
        )
        if self.transform is not None and ours is None:
            images = call_on_batch(self.transform, images).contiguous(memory_format=self.memory_format)
        return self.mix(images, labels, draws)

    def finish_read(self, request: Request, images: Tensor) -> tuple[Tensor, Tensor]:
        """`finish` for a batch that has just been read, while threads may be working on the next."""
        before = spares_cores.set(self.prefetch > 0 and (self.source.encoded or self.framing is not None))
        try:
            return self.finish(images, self.labels(request), request.draws)
        finally:
            spares_cores.reset(before)

    def mix(self, images: Tensor, labels: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        if isinstance(self.mixer, Mixer):
            return self.mixer(images, labels, draws=draws)
        return (images, labels) if self.mixer is None else self.mixer(images, labels)


class Pipeline(Protocol):
    """Built once for each loader. It raises an ImportError or a ValueError for a job that it cannot do."""

    def __init__(self, job: Job) -> None: ...

    def batches(self, epoch: Epoch) -> Batches:
        """What `job.finish` would give for each request of `epoch`, in tensors that are never reused.

        Several of these may be open at once, and each must free what it holds when it is closed early.
        """


class MixedSizes(ValueError):
    @classmethod
    def of(cls, source: Source, index: int, size: tuple[int, ...], others: Size) -> "MixedSizes":
        return cls(
            f"the images differ in size: {source.describe(index)} comes to {size[0]}x{size[1]} and others to "
            f"{others[0]}x{others[1]}; pass size= (--size on the command line), or start the transform with "
            "RandomResizedCrop, or with Resize and CenterCrop"
        )


def snapshot(value: object) -> object:
    """Compares equal to a later one unless a transform or a mixer in `value` has been changed meanwhile."""
    if isinstance(value, Transform | Mixer | nn.ModuleList):
        public = {name: snapshot(each) for name, each in vars(value).items() if not name.startswith("_")}
        return value, public, snapshot(list(value._modules.values()))
    if isinstance(value, list):
        return [snapshot(each) for each in value]
    if isinstance(value, dict):
        return {key: snapshot(each) for key, each in value.items()}
    return value.tolist() if isinstance(value, Tensor | np.ndarray) else value


def call_on_batch(transform: BatchTransform, images: Tensor) -> Tensor:
    rule = "Loader calls its transform on a whole (N, C, H, W) tensor, and needs such a tensor back"
    try:
        result = transform(images)
    except (TypeError, ValueError, AttributeError) as error:
        raise TypeError(
            f"{rule}; a transform for single images belongs in the Dataset. It raised: {error}"
        ) from error
    if not isinstance(result, Tensor) or result.ndim != 4 or len(result) != len(images):
        raise TypeError(f"{rule}, not {getattr(result, 'shape', type(result).__name__)}")
    return result
