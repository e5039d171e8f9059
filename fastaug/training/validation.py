"""Measuring the model after an epoch, on clean and on attacked images, and which epoch measured best."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastaug.attacks.pgd import PGD
from fastaug.common.precision import autocast
from fastaug.common.ranks import summed
from fastaug.kernels.draws import Draws
from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import NO_GRADIENT, logits_of
from fastaug.pipelines.order import index_of
from fastaug.training.data import RunData
from fastaug.training.learner import Learner, cudnn_set

_STEPS, _STEP_SHARE = 10, 0.25  # of the radius
_STANDARD_ERRORS = 2
logger = logging.getLogger("fastaug")


def survivors(learner: Learner, batches: Iterable[tuple[Tensor, Tensor, Tensor]], attacks: bool) -> list[int]:
    """How many images there are, and how many are right when clean, also under FGSM, and also under PGD.

    A batch is images, labels and indices. An image gets the same random start in every epoch.
    """
    eps, norm = learner.spec.attack.eps, learner.spec.attack.norm
    one_step = PGD(eps, eps, 1, norm=norm, random_start=False)
    stages = [None, *[one_step, PGD(eps, _STEP_SHARE * eps, _STEPS, norm=norm)] * attacks]
    counts = [0] * (1 + len(stages))
    with (
        frozen(learner.model) as model,
        torch.no_grad(),
        autocast(learner.device, learner.precision),
        cudnn_set(benchmark=False),  # which would search anew for each number of survivors
    ):
        for images, labels, indices in batches:
            counts[0] += len(labels)
            for stage, attack in enumerate(stages, 1):
                shown = attack(model, images, labels, draws=Draws(0, indices)) if attack else images
                right = logits_of(model(shown)).argmax(1) == labels
                images, labels, indices = images[right], labels[right], indices[right]
                counts[stage] += len(labels)
                if not len(labels):
                    break
    return counts


def share_on_all_ranks(part: int, whole: int) -> float:
    part, whole = summed(torch.tensor([part, whole])).tolist()
    return part / max(whole, 1)


class Validator:
    """A method that has an attack is also measured under one, on some of the validation images."""

    def __init__(self, learner: Learner, data: RunData) -> None:
        self._learner, self.attacks = learner, learner.attack is not None
        self._clean, self._attacked = data.validation, data.for_attack() if self.attacks else data.validation

    def count(self, stop_signal: Callable[[], int]) -> dict[str, tuple[int, int]]:
        """For each accuracy, this rank's images that are right, and all of them."""

        def counted(attacks: bool) -> list[int]:
            loader = self._attacked if attacks else self._clean
            batches = takewhile(lambda _: not stop_signal(), loader.with_draws())
            return survivors(self._learner, ((x, y, index_of(each.ids)) for x, y, each in batches), attacks)

        try:
            attacked = counted(attacks=True) if self.attacks else None
        except ValueError as error:
            if str(error) != NO_GRADIENT:
                raise
            logger.warning("Robust accuracy is not measured, because the model gives its input no gradient")
            self.attacks, attacked = False, None
        clean = attacked if attacked and self._attacked is self._clean else counted(attacks=False)
        robust = {"robust_accuracy": (attacked[-1], attacked[0])} if attacked else {}
        return {"accuracy": (clean[1], clean[0]), **robust}


def accuracy_beyond_guessing(labels: np.ndarray) -> float:
    """What clearly beats always naming the largest class of these images."""
    guessing = float(np.bincount(labels).max() / len(labels))
    noise = _STANDARD_ERRORS * math.sqrt(guessing * (1 - guessing) / len(labels))
    return guessing + min(noise, (1 - guessing) / 2)  # which a few images can still reach


def best_epoch(metrics: Sequence[Mapping[str, Any]], least_accuracy: float) -> int:
    """The most robust of those with this clean accuracy, or else the most accurate. Of equals, the last.

    A model that only guesses cannot be fooled, so it may well have the highest robust accuracy.
    """

    def merit(line: Mapping[str, Any]) -> tuple[float, ...]:
        clean, robust = line["accuracy"], line.get("robust_accuracy", -1)
        has_learnt = clean >= least_accuracy
        return has_learnt, *((robust, clean) if has_learnt else (clean, robust)), line["epoch"]

    return max(metrics, key=merit)["epoch"]
