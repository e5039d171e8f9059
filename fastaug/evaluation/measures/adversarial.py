"""The paper's attacks, a stronger one, and AutoAttack."""

import math

import numpy as np
import torch
from torch import Tensor

from fastaug.attacks.pgd import PGD
from fastaug.common.extras import require
from fastaug.common.progress import counting
from fastaug.common.ranks import own_share
from fastaug.evaluation.network import Network, within_top
from fastaug.evaluation.samples import Chunk, Samples, collect
from fastaug.kernels.draws import derive_seed

PAPER_ATTACKS = {"fgsm": (1, "ce"), "pgd10": (10, "ce"), "pgd20": (20, "ce"), "cw20": (20, "cw")}
TRANSFER_ATTACK = "pgd10"
_STEP_SHARE = 0.003 / 0.031  # the paper's step for its radius; a fixed step could not cross a larger one
_STRONG_STEPS = 50
_STRONG_TARGETS = 3
_STEPS_BETWEEN_DROPS = 5  # each drop waits for the device and makes a new batch size
_AUTOATTACK_CLASSES = 4  # its targeted loss reads the fourth logit


def paper_examples(name: str, network: Network, batch: Chunk, eps: float, seed: int) -> Tensor:
    steps, loss = PAPER_ATTACKS[name]
    attack = (
        PGD(eps, eps * _STEP_SHARE, steps, loss) if steps > 1 else PGD(eps, eps, 1, loss, random_start=False)
    )
    return attack(network, batch.images, batch.labels, draws=batch.draws(seed, name))


def _ascent(network: Network, points: Tensor, labels: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of the rivals' lead."""
    with torch.enable_grad():
        logits = network(points.requires_grad_())
        lead = logits.masked_fill(~rivals, -torch.inf).logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]
        return logits, torch.autograd.grad(lead.sum(), points)[0]


def _survives(
    network: Network, batch: Chunk, start: Tensor, rivals: Tensor, eps: float, step_size: float
) -> Tensor:
    """Whether every iterate is classified right, on an ascent of the `rivals` logits over the label's.

    Against all other classes, logsumexp(rivals) - own rises with cross-entropy but never saturates.
    A randomised model's gradient is a sum over several passes, and only its last iterate is judged.
    """
    labels, standing = batch.labels, torch.ones_like(batch.labels, dtype=torch.bool)
    lower, upper = (batch.images - eps).clamp_(0, 1), (batch.images + eps).clamp_(0, 1)
    points, rows = start.clamp(lower, upper), torch.arange(len(labels), device=labels.device)
    for step in range(_STRONG_STEPS):
        logits, gradient = _ascent(network, points, labels, rivals)
        for _ in range(network.passes_per_gradient - 1):
            gradient = gradient + _ascent(network, points, labels, rivals)[1]
        if network.judging_seed is None:
            standing[rows] &= within_top(logits, labels)
        size = step_size * (1 + math.cos(math.pi * step / _STRONG_STEPS)) / 2
        points = points.add(gradient.sign(), alpha=size).clamp_(lower, upper)
        if step % _STEPS_BETWEEN_DROPS == 1:
            kept = standing[rows]
            rows, points, labels, rivals, lower, upper = (
                t[kept] for t in (rows, points, labels, rivals, lower, upper)
            )
            if not len(rows):
                return standing
    standing[rows] &= network.passes(points, Chunk(points, labels, batch.ids[rows]))
    return standing


def _other_classes(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.arange(logits.shape[1], device=labels.device) != labels[:, None]


def survives_restart(network: Network, batch: Chunk, eps: float, seed: int, restart: int) -> Tensor:
    """Restart 0 is untargeted, and restart k aims at the k-th likeliest wrong class of the clean image."""
    logits = network(batch.images)
    rivals = _other_classes(logits, batch.labels)
    if restart:
        target = logits.masked_fill(~rivals, -torch.inf).topk(restart).indices[:, -1]
        rivals = ~_other_classes(logits, target)
    noise = batch.draws(seed, "strong", restart).uniform(batch.images[0].numel()).view(batch.images.shape)
    return _survives(network, batch, batch.images + (2 * noise - 1) * eps, rivals, eps, step_size=eps)


def restarts(classes: int) -> range:
    return range(1 + min(_STRONG_TARGETS, classes - 1))


def survives_unbounded(network: Network, batch: Chunk) -> Tensor:
    """With any image in reach only a useless gradient fails. A random start would hide that."""
    rivals = _other_classes(network(batch.images), batch.labels)
    return _survives(network, batch, batch.images, rivals, eps=1, step_size=0.1)


def check_autoattack(classes: int) -> None:
    require("autoattack")
    if classes < _AUTOATTACK_CLASSES:
        raise ValueError(
            f"AutoAttack needs a model with {_AUTOATTACK_CLASSES} classes or more, not {classes}"
        )


def survives_autoattack(
    title: str, network: Network, samples: Samples, among: np.ndarray, classes: int, eps: float, seed: int
) -> np.ndarray:
    """The standard version, or the one for randomised models.

    It draws for a batch as a whole, so batches are cut before they are shared.
    """
    version = "standard" if network.judging_seed is None else "rand"
    device, size = samples.loader.device, samples.loader.batch_size

    def model(images: Tensor) -> Tensor:
        images = images.view_as(images)
        if images.requires_grad and torch.is_grad_enabled():
            images.register_hook(Tensor.contiguous)  # it calls .view on gradients
        return network(images)

    def survives(batch: Chunk) -> Tensor:
        images, labels = batch.images.contiguous().to(device), batch.labels.to(device)
        batch_seed = derive_seed(seed, "autoattack", int(batch.ids[0]))
        attack = require("autoattack").AutoAttack(
            model, device=device, eps=eps, seed=batch_seed, version=version
        )
        for targeted in (attack.apgd_targeted, attack.fab):
            targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
        with torch.enable_grad():
            examples, _ = attack.run_standard_evaluation(images, labels, batch_size=size)
        return network.passes(examples, batch._replace(labels=labels))

    everyones, share = samples.gather(among), own_share()
    starts = range(0, len(everyones.ids), size)[share["rank"] :: share["world_size"]]
    generators = torch.random.fork_rng(range(torch.cuda.device_count()) if device.type == "cuda" else [])
    with generators, counting(title, len(starts)) as advance:
        return collect((everyones.rows(slice(start, start + size)) for start in starts), survives, advance)
