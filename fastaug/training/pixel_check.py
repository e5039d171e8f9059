"""Checking a run's own loaders and views against the CPU, on the user's card."""

import copy
import logging
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.common.ranks import from_all_ranks
from fastaug.common.trees import leaves, mapped
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.pipelines import Loader
from fastaug.pipelines.order import index_of
from fastaug.training.batches import Feed
from fastaug.training.data import RunData
from fastaug.training.learner import Learner, OwnParts
from fastaug.training.selfcheck import Disagreement, as_it_was, attempted
from fastaug.training.settings.options import RunSpec

_IMAGES_CHECKED = 8
# The mean error, as a share of the pixels' deviation. About 3 levels: room for nvJPEG, and none for a shift.
_PIXEL_SLACK = 0.05
logger = logging.getLogger("fastaug")


def compare(what: str, found: Tensor, expected: Tensor) -> None:
    found, expected = found.cpu().float(), expected.float()
    if found.shape != expected.shape:
        raise Disagreement(f"its {what} have shape {found.shape}, not {expected.shape}")
    allowed = max(_PIXEL_SLACK * expected.std(correction=0).item(), 1 / 255) if found.ndim == 4 else 1e-3
    if not (error := (found - expected).abs().mean().item()) <= allowed:
        raise Disagreement(f"its {what} are {error:.3g} from the reference on average")


def check_loader(loader: Loader, reference: str) -> None:
    """Against a few samples that are read one by one, and transformed by the `reference` back end."""
    with closing(loader.with_draws()) as batches:
        images, labels, draws = next(batches)
    job, ids = loader.job, draws.ids[:_IMAGES_CHECKED].cpu()
    indices = index_of(ids).numpy()
    compare("labels", labels[: len(ids)], torch.from_numpy(job.source.labels_of(indices)))
    if not job.source.repeatable or not isinstance(job.transform, Transform | None):
        return  # someone else's draws cannot be repeated
    expected = []
    for index, own_id in zip(indices.tolist(), ids.split(1), strict=True):
        image = torch.tensor(job.source.pixels(index)).permute(2, 0, 1)[None]
        for part, dtype in ((job.framing, torch.uint8), (job.transform, job.dtype)):
            plans = part.plans(image, Draws(draws.seed, own_id)) if part else []
            image = dispatch.execute(plans, image, dtype=dtype, backend=reference)
        expected.append(image)
    compare("pixels", images[: len(ids)], torch.cat(expected))


def _check_views(learner: Learner, feed: Feed) -> None:
    """Each transform and mixer that the method calls is called again on the CPU, with the same draws."""
    calls: list[tuple[nn.Module, Any, Any, Any]] = []

    def note(module: nn.Module, arguments: Any, options: Any, result: Any) -> None:
        calls.append((module, mapped(lambda each: each.cpu(), arguments), options.get("draws"), result))

    with as_it_was(learner.step), ExitStack() as hooks:
        for module in learner.method.modules():
            if isinstance(module, Transform | Mixer):
                hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        learner.step.prepare(feed.first_batch())
    for module, arguments, draws, result in calls:
        if draws is not None:
            twin: Any = copy.deepcopy(module).cpu()
            for member in twin.modules():
                member.backend = None
            expected = twin(*arguments, draws=Draws(draws.seed, draws.ids.cpu()))
            for found, right in zip(leaves(result), leaves(expected), strict=True):
                compare(f"{type(module).__name__} results", found, right)


def _triton_problem(learner: Learner, feed: Feed) -> str | None:
    """Why Triton cannot be trusted with this run, if the run would use it."""
    device = learner.device
    if device.type != "cuda" or "triton" not in (
        learner.spec.runtime.backend,
        dispatch.default_backend(device),
    ):
        return None

    def check() -> None:
        for loader in feed.loaders.values():
            if loader.pipeline != "dali":  # whose decoder is not the reference's
                check_loader(loader, "numba")
        _check_views(learner, feed)

    # These are the faults of the data or the job, which no back end would get past.
    return attempted(check, passing=(ValueError, OSError, torch.OutOfMemoryError))


def with_proven_pixels(
    spec: RunSpec, data: RunData, own: OwnParts | None = None
) -> tuple[Learner, list[str]]:
    """The run's learner, and why Triton was dropped, if it was. The back end after it has the same draws."""
    learner = Learner(spec, data.shape, len(data.loader), own)
    if not (problem := next(filter(None, from_all_ranks(_triton_problem(learner, data.feed))), None)):
        return learner, []
    logger.warning("%s", line := f"Training without Triton, because {problem}")
    dispatch.distrust_triton(spec.device)
    spec = spec.changed(backend="auto") if spec.runtime.backend == "triton" else spec
    data.make_loaders(spec)
    return Learner(spec, data.shape, len(data.loader), own), [line]
