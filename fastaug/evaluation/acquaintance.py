"""Finding out, before any measure, what a model's outputs are and whether they are random."""

import logging

import numpy as np
import torch

from fastaug.common.randomness import differ, generator_states, seeded_generators
from fastaug.common.ranks import from_all_ranks
from fastaug.evaluation.class_order import logit_order
from fastaug.evaluation.network import Network
from fastaug.evaluation.samples import Samples
from fastaug.models import outputs

_TRIES = 4  # a model may pick one of a few transforms, and so repeat itself by chance
logger = logging.getLogger("fastaug")


def _varies(network: Network, samples: Samples, seeds: list[int]) -> bool:
    scores = []
    for seed in seeds:
        with seeded_generators(seed, samples.examples.device):
            scores.append(network.scores(samples.examples))
    return any(differ(scores[0], other) for other in scores[1:])


def _check_randomness(name: str, network: Network, samples: Samples, seed: int, attacked: bool) -> None:
    if not _varies(network, samples, list(range(_TRIES))):
        return
    if attacked and _varies(network, samples, [0] * _TRIES):
        raise ValueError(
            f"{name} is randomised by a generator or a state of its own, so chance would pass for an "
            "attack's success; let it draw from the global generator of torch, NumPy or Python, or leave the "
            "attacks out of measures="
        )
    network.judging_seed = seed
    logger.info("%s is randomised, so each gradient takes %d passes", name, network.passes_per_gradient)


def _check_single_column(name: str, network: Network, samples: Samples) -> None:
    """No sigmoid was seen, but a compiled model would hide one."""
    values = samples.collect("Reading outputs", lambda batch: network.scores(batch.images)[:, 0].float())
    if 0 <= values.min() < 0.5 < values.max() <= 1:
        raise ValueError(
            f"{name} gives one number for each image, always between 0 and 1, which may be a probability or "
            "a logit; make it return the logit, or the probabilities of both classes"
        )


def _check_probabilities(name: str, network: Network, samples: Samples, attacked: bool) -> None:
    with torch.enable_grad():
        scores = network.scores(samples.examples.clone().requires_grad_())
    network.gives_probabilities = outputs.are_probabilities(scores)
    if network.gives_probabilities and attacked:
        lost = samples.collect("Reading outputs", lambda b: outputs.saturated(network.scores(b.images)))
        if lost.any():
            raise ValueError(outputs.SATURATED)
    elif not network.gives_probabilities and scores.shape[1] == 1 and outputs.may_be_probabilities(scores):
        _check_single_column(name, network, samples)


def acquaint(
    name: str,
    network: Network,
    samples: Samples,
    seed: int,
    *,
    classes_given: bool,
    attacked: bool,
    pressed: bool,
) -> int:
    """Set the network up for these samples, or say why it cannot be measured. Returns its class count.

    Blank images show most habits. Real ones are used to confirm them, and before a model is `pressed` for
    its worst case, which any randomness that went unnoticed would spoil.
    """
    blank = torch.zeros_like(samples.examples[:2])
    before = generator_states(blank.device)
    scores = network.scores(blank)
    has_drawn = generator_states(blank.device) != before
    count = max(scores.shape[1], 2)
    names = samples.loader.source.names
    order = logit_order(name, network.model, count, names, classes_given)
    if order is None and count <= samples.labels.max():
        needed = samples.labels.max() + 1
        raise ValueError(
            f"{name} must give a logit for each of {needed} classes, but gives {scores.shape[1]}"
        )
    if order is not None:
        rest = np.setdiff1d(np.arange(count), order)
        network.order = torch.tensor([*order, *rest.tolist()], device=scores.device)
    if outputs.may_be_probabilities(scores) or scores.isnan().any():
        _check_probabilities(name, network, samples, attacked)
    # The ranks must agree, and another thread may have drawn on just one.
    if any(from_all_ranks(pressed or has_drawn or differ(scores, network.scores(blank)))):
        _check_randomness(name, network, samples, seed, attacked)
    return count
