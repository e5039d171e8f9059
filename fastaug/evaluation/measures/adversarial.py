"""The paper's attacks, one with no bound, and AutoAttack."""

import numpy as np
import torch
from torch import Tensor

from fastaug.attacks.ball import Ball
from fastaug.attacks.pgd import PGD
from fastaug.common.extras import require
from fastaug.common.precision import in_tf32
from fastaug.common.progress import counting
from fastaug.common.ranks import own_share
from fastaug.evaluation.measures.trials import ANY_CLASS, Phase, Trial
from fastaug.evaluation.network import Network, within_top
from fastaug.evaluation.samples import Chunk, Samples, collect
from fastaug.kernels.draws import derive_seed

PAPER_ATTACKS = {"fgsm": (1, "ce"), "pgd10": (10, "ce"), "pgd20": (20, "ce"), "cw20": (20, "cw")}
TRANSFER_ATTACK = "pgd10"
# Of the radius. The first is the paper's step; a step along the surface of an L2 ball achieves less.
_STEP_SHARES = {"linf": 0.003 / 0.031, "l2": 0.25}
_UNBOUNDED = (Phase("cosine", 50, reach=0.1),)
_AUTOATTACK_CLASSES = 4  # its targeted loss reads the fourth logit


def paper_examples(name: str, network: Network, batch: Chunk, eps: float, norm: str, seed: int) -> Tensor:
    steps, loss = PAPER_ATTACKS[name]
    step_size = eps * _STEP_SHARES[norm] if steps > 1 else eps
    attack = PGD(eps, step_size, steps, loss, norm=norm, random_start=steps > 1)
    with in_tf32(batch.images.device):
        return attack(network, batch.images, batch.labels, draws=batch.draws(seed, name))


def clean_and_fgsm(network: Network, batch: Chunk, eps: float, norm: str, seed: int) -> Tensor:
    """A column for each. FGSM's own pass is over the clean images, so it serves if it is in true fp32."""
    seen: list[Tensor] = []
    with network.register_forward_hook(lambda _, inputs, logits: seen.append(logits.detach())):
        examples = paper_examples("fgsm", network, batch, eps, norm, seed)
    return torch.stack([within_top(seen[0], batch.labels), network.passes(examples, batch)], 1)


def survives_unbounded(network: Network, batch: Chunk) -> Tensor:
    """With any image in reach only a useless gradient fails. A random start would hide that."""
    rivals = torch.full_like(batch.labels, ANY_CLASS)
    trial = Trial(network, batch, rivals, Ball(batch.images, 1.0, "linf"), "fp32")
    return ~trial.run(_UNBOUNDED, None)[:, 1].isposinf()


def check_autoattack(classes: int) -> None:
    require("autoattack")
    if classes < _AUTOATTACK_CLASSES:
        raise ValueError(
            f"AutoAttack needs a model with {_AUTOATTACK_CLASSES} classes or more, not {classes}"
        )


def survives_autoattack(
    title: str,
    network: Network,
    samples: Samples,
    among: np.ndarray,
    classes: int,
    eps: float,
    norm: str,
    seed: int,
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
            model, device=device, eps=eps, norm=norm.capitalize(), seed=batch_seed, version=version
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
