"""The attack behind the worst case: rounds of trials, each for the survivors that are nearest to breaking."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastaug.attacks.ball import Ball
from fastaug.attacks.losses import logit_of, marked
from fastaug.common.progress import counting
from fastaug.common.ranks import own_share
from fastaug.evaluation.measures.trials import ANY_CLASS, Phase, Trial, search_precision
from fastaug.evaluation.network import Network
from fastaug.evaluation.samples import Chunk, Samples, collect, refilled
from fastaug.kernels.draws import Draws, derive_seed

_RIVALS = 9  # the likeliest wrong classes of the clean image, as in AutoAttack
logger = logging.getLogger("fastaug")


class Round(NamedTuple):
    """Trials for the pairs of an image and a rival that are nearest to breaking."""

    phases: tuple[Phase, ...]
    share: float  # this many pairs for each survivor, and as many again for as long as that pays
    within: float = math.inf  # the largest shortfall that is worth these trials
    restarts: int = 1
    aimed: bool = True  # whether single classes are rivals too, beside ANY_CLASS


_OPENING, _SURVEY = (Phase("cosine", 10),), (Phase("cosine", 2),)
_ORDINARY = (
    Round((Phase("cosine", 10),), 1.5, within=1.0),
    Round((Phase("cosine", 30),), 0.4, within=0.15),
    Round((Phase("apgd", 100),), 0.05, within=0.04),
)
_ESCALATED = (
    Round((Phase("cosine", 50),), 1, restarts=2, aimed=False),
    Round((Phase("square", 200), Phase("cosine", 50, 0.5)), 1, aimed=False),
    Round((Phase("cosine", 50),), 1),
    Round((Phase("apgd", 100),), 0.3, restarts=2, aimed=False),
    Round((Phase("square", 1000), Phase("cosine", 50, 0.5)), 0.3, aimed=False),
    Round((Phase("cosine", 100),), 0.12, restarts=8),
    Round((Phase("square", 5000), Phase("cosine", 50, 0.5)), 0.08, aimed=False),
    Round((Phase("square", 5000), Phase("cosine", 50, 0.5)), 0.03, within=0.1, restarts=4, aimed=False),
)
_FEWEST_PAIRS = 4
_PAYING_SHARE = 0.1  # of a round's pairs were broken
_PILOT_IMAGES, _PILOT_QUERIES = 24, (Phase("square", 60),)
# On ordinary models restarts end within a few hundredths of the gain of each other, and Square far behind.
_MISLEADING_SPREAD, _MISLEADING_SHARE = 0.12, 0.25
_LEAST_GAIN = 0.05  # of the clean margin; differences between smaller gains say nothing


class StrongAttack:
    """All ranks hold the same tables, so they choose the same trials, and each runs those of its own images.

    A table has a row for each image and a column for each rival, of which the first is ANY_CLASS.
    """

    def __init__(
        self, name: str, network: Network, samples: Samples, eps: float, norm: str, seed: int
    ) -> None:
        self._name, self._network, self._samples = name, network, samples
        self._eps, self._norm, self._seed, self._rounds_run = eps, norm, seed, 0
        self._precision = search_precision(network, samples.examples)
        table = samples.collect("Reading outputs", self._clean_rivals)
        self._rivals, self._clean_leads = table[:, 0].astype(np.int64), table[:, 1]
        self._leads = self._clean_leads.copy()  # the highest so far
        self.standing = np.ones(len(samples), bool)

    def _clean_rivals(self, batch: Chunk) -> Tensor:
        logits = self._network.judged_logits(batch.images, batch)
        leads = logits - logit_of(batch.labels, logits)[:, None]
        top = leads.masked_fill(marked(batch.labels, logits), -torch.inf).topk(
            min(_RIVALS, logits.shape[1] - 1)
        )
        table = torch.stack([top.indices.float(), top.values.float()], 1)
        table = torch.cat([table[..., :1], table], 2) if table.shape[2] > 1 else table
        table[:, 0, 0] = ANY_CLASS
        return table

    def _shortfalls(self) -> np.ndarray:
        """What each rival still lacks, as a share of what the attack has gained for it so far."""
        with np.errstate(all="ignore"):
            shares = np.abs(self._leads / (self._leads - self._clean_leads))
        shares = np.where(np.isfinite(shares), shares, np.finfo(shares.dtype).max)
        return np.where(self.standing[:, None], shares, np.inf)

    def _trial_batches(self, places: np.ndarray) -> Iterator[Chunk]:
        """A row for each of this rank's trials, whose id is its place in `places`."""
        ids, size = self._samples.ids[places], self._samples.loader.batch_size
        for batch in self._samples.share(np.unique(places)):
            own = batch.ids.numpy(force=True)
            trials, order = np.flatnonzero(np.isin(ids, own)), own.argsort()
            rows = order[np.searchsorted(own, ids[trials], sorter=order)]
            for part in torch.from_numpy(np.stack([rows, trials])).to(batch.ids.device).split(size, 1):
                yield batch.rows(part[0])._replace(ids=part[1])

    def _try(
        self,
        phases: tuple[Phase, ...],
        places: np.ndarray,
        columns: np.ndarray,
        restarts: int = 1,
        *,
        from_clean: bool = False,
    ) -> np.ndarray:
        """Run these pairs' trials. Returns the lead of each one's rival, with a column for each restart."""
        self._rounds_run += 1
        if not len(places):
            return np.zeros((0, restarts))
        loader, pairs = self._samples.loader, len(places)
        places, columns = places.repeat(restarts), columns.repeat(restarts)
        variants = np.tile(np.arange(restarts), pairs) * (_RIVALS + 1) + columns
        ids = self._samples.ids[places]
        plan = torch.from_numpy(np.stack([ids, ids + (variants << 32), self._rivals[places, columns]]))
        plan, seed = plan.to(loader.device), derive_seed(self._seed, "strong", self._rounds_run)

        def run(batch: Chunk) -> Tensor:
            image_ids, draw_ids, rivals = plan[:, batch.ids]
            ball = Ball(batch.images, self._eps, self._norm)
            trial = Trial(self._network, batch._replace(ids=image_ids), rivals, ball, self._precision)
            return trial.run(phases, None if from_clean else Draws(seed, draw_ids))

        title = f"Strong attack on {self._name}, round {self._rounds_run}"
        with counting(
            title, math.ceil(len(places) / loader.batch_size / own_share()["world_size"])
        ) as advance:
            leads = collect(refilled(self._trial_batches(places), loader.batch_size), run, advance)
        np.maximum.at(self._leads, (places, columns), leads[:, 0])
        np.maximum.at(self._leads[:, 0], places, leads[:, 1])
        self.standing[places[np.isposinf(leads[:, 1])]] = False
        return leads[:, 0].reshape(pairs, restarts)

    def _play(self, this: Round) -> None:
        untried = (self._rivals == ANY_CLASS) | this.aimed
        while True:
            shortfalls = np.where(untried, self._shortfalls(), np.inf)
            most = max(math.ceil(this.share * self.standing.sum()), _FEWEST_PAIRS)
            nearest = shortfalls.argsort(axis=None, kind="stable")[:most]
            places, columns = np.divmod(
                np.sort(nearest[shortfalls.flat[nearest] < this.within]), untried.shape[1]
            )
            untried[places, columns] = False
            self._try(this.phases, places, columns, this.restarts)
            if (~self.standing[places]).sum() <= _PAYING_SHARE * len(places):
                return

    def _pilot(self, opening: np.ndarray) -> np.ndarray:
        """If gradients mislead, the places of the images that show it.

        They do if restarts of the `opening` disagree, or if a few queries of Square get further than it.
        """
        places = np.flatnonzero(self.standing)
        lots = Draws(derive_seed(self._seed, "pilot"), torch.from_numpy(self._samples.ids[places]))
        places = np.sort(places[lots.permutation().numpy()[:_PILOT_IMAGES]])
        columns, clean = np.zeros_like(places), self._clean_leads[places, 0]
        restarts = np.column_stack([opening[places], self._try(_OPENING, places, columns, 2)]).clip(max=0)
        queried = self._try(_PILOT_QUERIES, places, columns)[:, 0].clip(max=0)
        with np.errstate(all="ignore"):
            gains = np.maximum(restarts.max(1) - clean, -_LEAST_GAIN * clean)
            spreads = np.nan_to_num(np.ptp(restarts, axis=1) / gains).clip(max=1)
            outdone = (queried - restarts.max(1)) / gains > _MISLEADING_SPREAD
        count = len(places)
        misleads = spreads.sum() > _MISLEADING_SPREAD * count or outdone.sum() > _MISLEADING_SHARE * count
        return places[(outdone | (spreads > _MISLEADING_SPREAD)) & misleads]

    def run(self, standing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the standing images survive, and which images showed no sign that gradients mislead."""
        self.standing &= standing
        places, steady = np.flatnonzero(self.standing), np.ones_like(standing)
        self._try(_OPENING, places, np.zeros_like(places))
        opening = self._leads[:, 0].copy()
        places, columns = np.nonzero(self.standing[:, None] & (self._rivals != ANY_CLASS))
        self._try(_SURVEY, places, columns, from_clean=True)
        for each in _ORDINARY:
            self._play(each)
        # A randomised model's restarts always disagree, and its noise defeats Square.
        if self._network.judging_seed is None and self.standing.any():
            steady[self._pilot(opening)] = False
        if not steady.all():
            logger.info("The gradients of %s mislead, so a longer search begins, with Square", self._name)
            for each in _ESCALATED:
                self._play(each)
        return self.standing, steady
