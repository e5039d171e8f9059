"""Checking each path before it is timed, so that no wrong result can win."""

import copy
from collections.abc import Sequence
from contextlib import closing

import torch
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.pipelines import Loader
from fastaug.training.batches import Batch
from fastaug.training.learner import Learner, seed_torch

_IMAGES_CHECKED = 8
_INDEX_BITS = 0xFFFF_FFFF  # of a sample's id
# The mean error, as a share of the pixels' deviation. About 3 levels: room for nvJPEG, and none for a shift.
_PIXEL_SLACK = 0.05
_LOSS_SLACK = 0.1  # an attack's signs, and so its loss, change with the precision


def reference_for(backend: str) -> str:
    return "kornia" if backend == "numba" else "numba"


def _compare(what: str, found: Tensor, expected: Tensor) -> None:
    found, expected = found.cpu().float(), expected.float()
    if found.shape != expected.shape:
        raise ValueError(f"parity check failed: its {what} have shape {found.shape}, not {expected.shape}")
    allowed = max(_PIXEL_SLACK * expected.std(correction=0).item(), 1 / 255) if found.ndim == 4 else 1e-3
    if not (error := (found - expected).abs().mean().item()) <= allowed:
        raise ValueError(f"parity check failed: its {what} are {error:.3g} from the reference on average")


def check_loader(loader: Loader, backend: str) -> None:
    """Against a few samples that are read one by one, and transformed on another back end."""
    with closing(loader.with_draws()) as batches:
        images, labels, draws = next(batches)
    job, ids = loader.job, draws.ids[:_IMAGES_CHECKED].cpu()
    indices = (ids & _INDEX_BITS).numpy()
    _compare("labels", labels[: len(ids)], torch.from_numpy(job.source.labels_of(indices)))
    if not job.source.repeatable or not isinstance(job.transform, Transform | None):
        return  # someone else's draws cannot be repeated
    expected = []
    for index, own_id in zip(indices.tolist(), ids.split(1), strict=True):
        image = torch.tensor(job.source.pixels(index)).permute(2, 0, 1)[None]
        for part, dtype in ((job.framing, torch.uint8), (job.transform, job.dtype)):
            plans = part.plans(image, Draws(draws.seed, own_id)) if part else []
            image = dispatch.execute(plans, image, dtype=dtype, backend=reference_for(backend))
        expected.append(image)
    _compare("pixels", images[: len(ids)], torch.cat(expected))


def check_views(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for what, mine, theirs in zip(("views", "targets"), found, expected, strict=True):
        _compare(what, mine, theirs)


def check_step(learner: Learner, batch: Batch) -> None:
    """Against the method's loss on the same weights, in eager fp32."""
    (images, labels, ids), method, network = batch, learner.method, copy.deepcopy(learner.network)
    seed_torch(0, learner.device)
    with torch.no_grad():
        prepared = method.prepare(network, images, labels, learner.step.draws(ids))
        expected = method.loss(network, *prepared).item()
    seed_torch(0, learner.device)
    found = learner.step(images, labels, ids, 0.0).item()
    if not abs(found - expected) <= _LOSS_SLACK * max(abs(expected), 1):
        raise ValueError(
            f"parity check failed: the step's loss is {found:.4g}, but {expected:.4g} in eager fp32; "
            "try --precision fp32, --graphs off or --compile off"
        )
