"""Making several small batches as one, since each call and hand-over costs as much as many small images."""

import math
from collections.abc import Callable
from contextlib import closing, suppress

from fastaug.augment.base import Transform
from fastaug.pipelines.engines.forks import safe_steps, safely
from fastaug.pipelines.job import Batches, Job, Pipeline
from fastaug.pipelines.order import Epoch

_PIXELS_PER_GROUP = 1 << 18
_FEWEST = 4  # batches; with fewer, copying them apart costs what grouping saves


def group_size(job: Job, batch_size: int, image_shape: Callable[[], tuple[int, ...]]) -> int:
    """How many batches to make at once. That is 1 wherever someone could tell the difference."""
    by_sample = job.mixer is None and isinstance(job.transform, Transform | None)
    if not (by_sample and job.source.repeatable):
        return 1
    pixels = max(math.prod(job.size), math.prod(safely(image_shape, job.device)[1:]))
    count = _PIXELS_PER_GROUP // (batch_size * pixels)
    return count if count >= _FEWEST else 1


def in_groups(pipeline: Pipeline, epoch: Epoch, count: int) -> Batches:
    """What `pipeline.batches(epoch)` gives, made `count` at a time."""
    return safe_steps(_in_groups(pipeline, epoch, count), epoch.device)


def _in_groups(pipeline: Pipeline, epoch: Epoch, count: int) -> Batches:
    done = 0
    if count > 1:
        groups = pipeline.batches(epoch.merged(count))
        # A bad sample is met again below, after the batches that come before it.
        with suppress(ValueError, OSError), closing(groups):
            for group, sizes in zip(groups, epoch.sizes_within(count), strict=True):
                for images, labels in zip(*(each.split_with_sizes(sizes) for each in group), strict=True):
                    yield images.clone(), labels.clone()
                    done += 1
    if done < len(epoch):
        yield from pipeline.batches(epoch.after(done))
