"""DualAug (arXiv 2310.08139): heavy augmentation, kept only where the model still knows the image."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.image_checks import unit_floats
from fastaug.augment.policies.published import HeavyAugment
from fastaug.augment.seeding import Seeded
from fastaug.common import checks
from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch, Method, Prepared
from fastaug.methods.baselines import Standard
from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import logits_of

SELECTIONS = ("detector", "basic", "heavy", "random")


@dataclass(frozen=True)
class Choice:
    """Which heavy views of a batch were kept. Only the detector gives scores and a threshold."""

    kept: Tensor  # (N,) bool
    basic_scores: Tensor | None = None
    heavy_scores: Tensor | None = None
    threshold: Tensor | None = None


def _transform(name: str, value: Transform | None) -> Transform | None:
    if value is not None and not isinstance(value, Transform):
        raise TypeError(f"{name} must be a fastaug transform or None, not {type(value).__name__}")
    return value


class DualAug(Seeded):
    """`dualaug(model, images)` gives each image's heavy view if it scores high enough, else its basic view.

    The basic view is `basic(images)`. The heavy view is `extra` of that, or `heavy(images)` if that is given.
    `finish`, such as a cutout, then treats both alike. A score is the model's largest probability at
    `temperature`, and must reach the basic views' mean less `sigmas` standard deviations.

    `selection` may also be "basic", "heavy" or "random", and a `scorer` takes the place of the model.
    """

    def __init__(
        self,
        basic: Transform | None = None,
        *,
        extra: Transform | None = None,
        heavy: Transform | None = None,
        finish: Transform | None = None,
        sigmas: float = 1.0,
        temperature: float = 1000.0,
        warm_up: float = 0.2,
        selection: str = "detector",
        scorer: nn.Module | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        if extra is not None and heavy is not None:
            raise ValueError(
                "give extra, which follows the basic policy, or heavy, which replaces it; not both"
            )
        self.basic, self.heavy = _transform("basic", basic), _transform("heavy", heavy)
        self.extra = _transform("extra", extra) or HeavyAugment(backend=basic.backend if basic else None)
        self.finish = _transform("finish", finish)
        self.sigmas = checks.number("sigmas", sigmas)
        self.temperature = checks.positive("temperature", temperature)
        self.warm_up = checks.number("warm_up, a share of the training,", warm_up, 0, 1)
        self.selection = checks.choice("selection", selection, SELECTIONS)
        self.scorer = scorer
        self.last: Choice | None = None

    def is_active(self, progress: float) -> bool:
        """Whether heavy views are made once this share of the training is done."""
        return self.selection != "basic" and checks.number("progress", progress, 0, 1) >= self.warm_up

    def forward(
        self, model: nn.Module, images: Tensor, *, progress: float = 1.0, draws: Draws | None = None
    ) -> Tensor:
        """The chosen views, in the dtype of `images`. The choice is left in `last`."""
        image_checks.whole_batch(images)
        draws = self._draws(draws, images.shape[0], images.device).child("DualAug")
        if not self.is_active(progress) or not images.shape[0]:
            self.last = Choice(torch.zeros(images.shape[0], dtype=torch.bool, device=images.device))
            return _apply(self.finish, _apply(self.basic, images, draws), draws.child("finish"))
        basic, heavy = self.views(images, draws)
        self.last = self.choose(model, basic, heavy, draws)
        return torch.where(self.last.kept[:, None, None, None], heavy, basic)

    def views(self, images: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """The basic and the heavy view."""
        basic = _apply(self.basic, images, draws)
        heavy = (
            self.heavy(images, draws=draws) if self.heavy else self.extra(basic, draws=draws.child("extra"))
        )
        shared = draws.child("finish")
        return _apply(self.finish, basic, shared), _apply(self.finish, heavy, shared)

    def choose(self, model: nn.Module, basic: Tensor, heavy: Tensor, draws: Draws) -> Choice:
        if self.selection != "detector":
            odds = {"basic": 0.0, "random": 0.5, "heavy": 1.0}[self.selection]
            return Choice(draws.child("choice").uniform(1)[:, 0] < odds)
        with torch.no_grad(), frozen(model if self.scorer is None else self.scorer) as scorer:
            # In fp32 at least: at a high temperature the scores differ only in their later digits.
            basic_scores, heavy_scores = (
                (logits_of(scorer(unit_floats(view))) / self.temperature).softmax(1).amax(1)
                for view in (basic, heavy)
            )
        spread = basic_scores.std(correction=min(len(basic_scores) - 1, 1))  # 0 for a batch of one
        threshold = basic_scores.mean() - self.sigmas * spread
        return Choice(heavy_scores >= threshold, basic_scores, heavy_scores, threshold)

    def extra_repr(self) -> str:
        return f"selection={self.selection!r}, sigmas={self.sigmas}, temperature={self.temperature}"


def _apply(transform: Transform | None, images: Tensor, draws: Draws) -> Tensor:
    return images if transform is None else transform(images, draws=draws)


class WithDualAug(Method):
    """A method that may leave one of its views to a `DualAug`."""

    def __init__(self, dualaug: DualAug | None, **options: Any) -> None:
        super().__init__(**options)
        self.dualaug = dualaug

    def chosen(self, model: nn.Module, images: Tensor, draws: Draws) -> Tensor:
        """The views that DualAug picks. Its choice is recorded for the metrics and the report."""
        assert self.dualaug is not None
        views, last = self.dualaug(model, images, progress=self.progress, draws=draws), self.dualaug.last
        if last is not None and self.dualaug.selection != "basic":
            self.record(heavy_kept=last.kept.float().mean())
            if last.basic_scores is not None and last.heavy_scores is not None and last.threshold is not None:
                self.record(basic=last.basic_scores, heavy=last.heavy_scores, threshold=last.threshold[None])
        return views

    @property
    def phase(self) -> Hashable:
        return super().phase, self.dualaug is not None and self.dualaug.is_active(self.progress)

    def state(self) -> dict[str, Any]:
        """A scorer is fixed."""
        return {
            name: each for name, each in super().state().items() if not name.startswith("dualaug.scorer.")
        }


class DualAugTraining(WithDualAug, Standard):
    """Cross-entropy on the views that DualAug picks."""

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        return {"images": self.chosen(model, batch.images, batch.draws), "labels": batch.labels}
