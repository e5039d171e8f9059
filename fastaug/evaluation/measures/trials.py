"""One try at each image of a batch. It may search in 16 bits, but only fp32 says that an image is broken."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastaug.attacks import losses
from fastaug.attacks.apgd import AdaptiveAscent
from fastaug.attacks.ball import Ball, unit_length
from fastaug.attacks.search import Search, by_row
from fastaug.attacks.square import SquareSearch
from fastaug.attacks.target import logit_gradient
from fastaug.common.precision import autocast, default_precision
from fastaug.evaluation.network import Network, within_top
from fastaug.evaluation.samples import Chunk
from fastaug.kernels.draws import Draws

ANY_CLASS = -1  # as a rival
_STEPS_BETWEEN_DROPS, _QUERIES_BETWEEN_DROPS = 5, 25  # each drop waits for the device
_LEAST_AGREEMENT = 0.9  # the cosine between the gradients in 16 bits and in fp32


class Phase(NamedTuple):
    """A part of a trial, which starts where the part before it ended."""

    kind: str  # "cosine", "apgd" or "square"
    steps: int
    reach: float = 1.0  # of "cosine": the first step, in radii


class CosineAscent(Search):
    """Its step falls to 0 along a cosine. It compares no losses, so coarse arithmetic does it little harm."""

    def __init__(self, ball: Ball, start: Tensor, phase: Phase) -> None:
        super().__init__(ball, start)
        # In L2 a step along the surface is mostly projected away, so it must be longer.
        self._size, self._steps = phase.reach * ball.eps * (1 if ball.norm == "linf" else 3), phase.steps

    def advance(self, loss: Tensor, gradient: Tensor) -> None:
        ball, size = self.ball, self._size * (1 + math.cos(math.pi * self.step / self._steps)) / 2
        if ball.norm == "l2":  # a pixel that cannot move must not use up the radius
            gradient = gradient * torch.where(gradient > 0, self.points < 1, self.points > 0)
        self.best = self.points = ball.project(self.points.add(ball.steepest(gradient), alpha=size))
        self.step += 1


def rival_lead(logits: Tensor, labels: Tensor, rivals: Tensor, *, smooth: bool = False) -> Tensor:
    """How far each rival's logit is above the label's. `smooth` lets all classes pull in ANY_CLASS."""
    aimed = losses.logit_of(rivals.clamp_min(0), logits) - losses.logit_of(labels, logits)
    return aimed.where(rivals != ANY_CLASS, (losses.cross_entropy if smooth else losses.lead)(logits, labels))


def _gradient(
    network: Network, points: Tensor, labels: Tensor, rivals: Tensor, precision: str
) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of the rivals' lead. A randomised model's is a sum over several passes."""
    points, gradients = points.detach().requires_grad_(), []
    for _ in range(network.passes_per_gradient):
        with torch.enable_grad(), autocast(points.device, precision):
            logits = network(points)
        direction = logit_gradient(lambda each: rival_lead(each, labels, rivals, smooth=True), logits)
        gradients.append(torch.autograd.grad(logits, points, losses.rescaled(direction))[0])
    return logits.detach(), sum(gradients[1:], gradients[0])


def search_precision(network: Network, images: Tensor) -> str:
    """16 bits, if the device has them and they give this model the gradient that fp32 gives."""
    precision = default_precision(images.device)
    if precision == "fp32" or network.gives_probabilities or network.judging_seed is not None:
        return "fp32"
    labels = network(images).argmax(1)
    rivals = torch.full_like(labels, ANY_CLASS)
    exact = _gradient(network, images, labels, rivals, "fp32")[1]
    try:
        coarse = _gradient(network, images, labels, rivals, precision)[1]
    except (RuntimeError, TypeError):  # not every operator has a 16-bit form
        return "fp32"
    agreement = (unit_length(exact) * unit_length(coarse)).sum() / len(images)
    return precision if agreement > _LEAST_AGREEMENT else "fp32"


class Trial:
    """Searches the ball of each image for a point where its rival leads. Broken images leave the batch."""

    def __init__(self, network: Network, batch: Chunk, rivals: Tensor, ball: Ball, precision: str) -> None:
        self._network, self._batch, self._rivals, self._precision = network, batch, rivals, precision
        self._ball, self._rows = ball, torch.arange(len(rivals), device=rivals.device)

    def _follow(self, search: SquareSearch | CosineAscent | AdaptiveAscent, steps: int) -> None:
        """A randomised model is not judged on the way, since chance would break every image in the end."""
        network, rows = self._network, self._rows
        labels, rivals = self._batch.labels[rows], self._rivals[rows]
        suspects, suspected = search.points, torch.zeros_like(rows, dtype=torch.bool)
        between_drops = _QUERIES_BETWEEN_DROPS if isinstance(search, SquareSearch) else _STEPS_BETWEEN_DROPS
        for step in range(steps):
            points = search.points
            if isinstance(search, SquareSearch):
                search.advance(rival_lead(logits := network(points), labels, rivals))
            else:
                precision = self._precision if isinstance(search, CosineAscent) else "fp32"
                logits, gradient = _gradient(network, points, labels, rivals, precision)
                search.advance(rival_lead(logits, labels, rivals, smooth=True), gradient)
            if network.judging_seed is not None:
                continue
            wrong = ~within_top(logits, labels)
            suspects, suspected = by_row(wrong, points, suspects), suspected | wrong
            if (step % between_drops == 2 or step == steps - 1) and suspected.any():
                kept = ~suspected
                kept[suspected] = network.passes(suspects[suspected], self._batch.rows(self._rows[suspected]))
                search.keep(kept)
                self._ball, self._rows = search.ball, self._rows[kept]
                labels, rivals, suspects, suspected = labels[kept], rivals[kept], suspects[kept], ~kept[kept]
                if not len(labels):
                    return

    def run(self, phases: tuple[Phase, ...], draws: Draws | None) -> Tensor:
        """For each image, the lead that its rival and that any class ends with: infinite if it was broken.

        Without `draws` it starts from the clean images.
        """
        result = self._ball.images.new_full((len(self._rows), 2), torch.inf)
        by_chance = draws is not None and phases[0].kind != "square"
        points = self._ball.random_points(draws) if draws is not None and by_chance else self._ball.images
        for phase in phases:
            search: SquareSearch | CosineAscent | AdaptiveAscent
            if phase.kind == "square":
                assert draws is not None and phase is phases[0]
                search = SquareSearch(self._ball, draws, phase.steps)
            elif phase.kind == "apgd":
                search = AdaptiveAscent(self._ball, points, phase.steps)
            else:
                search = CosineAscent(self._ball, points, phase)
            self._follow(search, phase.steps)
            if not len(points := search.best):
                return result
        batch, rivals = self._batch.rows(self._rows), self._rivals[self._rows]
        logits = self._network.judged_logits(points, batch)
        leads = torch.stack([rival_lead(logits, batch.labels, rivals), losses.lead(logits, batch.labels)], 1)
        result[self._rows] = leads.where(within_top(logits, batch.labels)[:, None], torch.inf).to(
            result.dtype
        )
        return result
