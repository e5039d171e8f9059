"""Noticing that a model has learnt to beat a one-step attack and no other, and undoing that."""

import logging
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import torch

from fastaug.attacks.pgd import PGD
from fastaug.common.ranks import summed, world_size
from fastaug.common.trees import mapped
from fastaug.methods.adversarial import Adversarial
from fastaug.training.batches import Feed
from fastaug.training.learner import Learner
from fastaug.training.registry import row_of
from fastaug.training.validation import survivors

MOST_STEPS = 10  # the papers' attack, which is left as it is
_IMAGES = 64
# Of the images that survive FGSM, PGD breaks over half, and so many of all. Sound models lose about 8%.
_GAP, _FEWEST_BROKEN = 0.2, 8
logger = logging.getLogger("fastaug")


class CollapseGuard:
    """It judges by training images, so that no held-out one has a say in the weights."""

    def __init__(self, learner: Learner, feed: Feed) -> None:
        self._learner, self._feed = learner, feed
        self._epoch_start: dict[str, Any] = {}
        self._steps, self._has_warned = learner.spec.attack.steps, False

    @property
    def _can_recover(self) -> bool:
        spec = self._learner.spec
        return (
            "recover" in row_of(spec.task.method).reads and spec.attack.recover and self._steps < MOST_STEPS
        )

    def begin_epoch(self) -> None:
        if self._can_recover and not self._epoch_start:
            self._epoch_start = mapped(lambda each: each.detach().to("cpu", copy=True), self._learner.state())

    def end_epoch(self) -> None:
        self._epoch_start = {}

    def _collapse(self, steps_done: int) -> str | None:
        """In words, if there is one. During a curriculum the model is not yet meant to be robust."""
        method = self._learner.method
        method.progress = (steps_done - 1) / self._learner.total_steps
        if isinstance(method, Adversarial) and not method.is_at_full_strength:
            return None
        parts, wanted = (
            self._learner.spec.optimizer.accumulate,
            -(-_IMAGES // (self._feed.batch_size * world_size())),
        )
        with closing(self._feed.batches(0)) as batches:
            passes = (
                each
                for batch in islice(batches, wanted)
                for each in zip(
                    *(part.chunk(parts) for part in (batch.images, batch.labels, batch.draws.ids)),
                    strict=True,
                )
            )
            counts = survivors(self._learner, passes, attacks=True)
        images, _, one_step, many = summed(torch.tensor(counts)).tolist()
        if one_step - many < max(_GAP * images, _FEWEST_BROKEN, many + 1):
            return None
        return (
            f"{one_step / images:.0%} of {images} training images survive FGSM, but {many / images:.0%} PGD"
        )

    def _attack_with(self, steps: int) -> None:
        method, step = self._learner.method, self._learner.step
        weak = self._learner.attack
        assert isinstance(method, Adversarial) and isinstance(weak, PGD)
        method.attack, self._steps = PGD(weak.eps, None, steps, weak.loss, norm=weak.norm), steps
        step.use(graphs=step.graphs, compile=step.compile)

    def undoes(self, epoch: int, steps_done: int) -> bool:
        """Whether the epoch ended in a collapse, and must be trained again. All ranks call it."""
        if (self._has_warned and not self._can_recover) or not (collapse := self._collapse(steps_done)):
            return False
        if not self._can_recover:
            logger.warning("After epoch %d, robustness may have collapsed: %s", epoch, collapse)
            self._has_warned = True
            return False
        self._attack_with(min(2 * self._steps, MOST_STEPS))
        self._learner.load(self._epoch_start)
        logger.warning(
            "Epoch %d collapsed: %s. It is repeated with %d attack steps", epoch, collapse, self._steps
        )
        return True

    def figures(self) -> dict[str, float]:
        return {} if self._steps == self._learner.spec.attack.steps else {"attack_steps": self._steps}

    def state(self, *, in_an_epoch: bool) -> dict[str, Any]:
        return self.figures() | (
            {"epoch_start": self._epoch_start} if in_an_epoch and self._epoch_start else {}
        )

    def load(self, state: Mapping[str, Any]) -> None:
        self._epoch_start = state.get("epoch_start", {})
        if "attack_steps" in state:
            self._attack_with(state["attack_steps"])
