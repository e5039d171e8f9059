"""Training methods: each makes the views that it needs from a batch, and turns them into a loss."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from fastaug.attacks.pgd import PGD
from fastaug.augment import image_checks
from fastaug.augment.augmix import AUGRMIXAT_OPS, AugMix
from fastaug.augment.image_checks import unit_floats
from fastaug.augment.mixers import RMix
from fastaug.augment.seeding import Seeded
from fastaug.common import checks
from fastaug.kernels.draws import Draws
from fastaug.methods.dualaug import DualAug
from fastaug.methods.losses import js_divergence, soft_cross_entropy


class Method(Seeded, ABC):
    """`method(model, images, labels)` is the loss of a batch. Neither half may wait on the host."""

    average_decay: float | None = None  # with it, the model that is kept is a moving average

    def __init__(self, seed: int | None, dualaug: DualAug | None = None) -> None:
        super().__init__(seed)
        self.dualaug = dualaug
        self.progress = 1.0  # the share of the training that is done

    @abstractmethod
    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        """The model's inputs and their targets. No gradient flows through this half."""

    @abstractmethod
    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of what `prepare` made."""

    def forward(
        self, model: nn.Module, images: Tensor, labels: Tensor, *, draws: Draws | None = None
    ) -> Tensor:
        images = unit_floats(images)
        if images.shape[0] == 0:
            raise ValueError("an empty batch has no loss")
        labels = image_checks.class_ids(labels, images.shape[0]).to(images.device)
        draws = self._draws(draws, images.shape[0], images.device)
        return self.loss(model, *self.prepare(model, images, labels, draws))

    def augmented(self, model: nn.Module, images: Tensor, draws: Draws) -> Tensor:
        if self.dualaug is None:
            return images
        return self.dualaug(model, images, progress=self.progress, draws=draws)

    @property
    def phase(self) -> bool:
        """`prepare` runs the same code for as long as this stays the same."""
        return self.dualaug is not None and self.dualaug.is_active(self.progress)

    def network(self, model: nn.Module) -> nn.Module:
        """What is trained in order to train `model`."""
        return model

    def decays(self, weight: Tensor) -> bool:
        return True

    def follows_schedule(self, name: str) -> bool:
        return True

    def figures(self) -> dict[str, Tensor]:
        """Scalars of the last step, whose means over an epoch are logged."""
        if self.dualaug is None or self.dualaug.last is None or self.dualaug.selection == "basic":
            return {}
        return {"heavy_kept": self.dualaug.last.kept.float().mean()}

    def scores(self) -> dict[str, Tensor]:
        """Vectors of the last step, of which a sample is stored for the report."""
        last = self.dualaug.last if self.dualaug else None
        if last is None or last.basic_scores is None or last.heavy_scores is None or last.threshold is None:
            return {}
        return {"basic": last.basic_scores, "heavy": last.heavy_scores, "threshold": last.threshold[None]}


class AugRmixAT(Method):
    """AugRmixAT (arXiv 2207.10290): clean, AugMix and adversarial views, all mixed by one RMix draw.

    The loss is the clean view's soft cross-entropy, plus its JS divergence from the AugMix view times
    `lambda1` and from the adversarial view times `lambda2`. A `dualaug` takes the place of AugMix.
    """

    def __init__(
        self,
        num_classes: int,
        lambda1: float = 1.0,
        lambda2: float = 1.0,
        *,
        dualaug: DualAug | None = None,
        alpha: float = 1.0,
        eps: float = 0.031,
        step_size: float = 0.007,
        steps: int = 10,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed, dualaug)
        self.lambda1 = checks.number("lambda1", lambda1, low=0)
        self.lambda2 = checks.number("lambda2", lambda2, low=0)
        self.augment = AugMix(ops=AUGRMIXAT_OPS, backend=backend)
        self.attack = PGD(eps, step_size, steps, "kl")
        self.mixer = RMix(num_classes, alpha, backend=backend)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        augmented = (
            self.augmented(model, images, draws) if self.dualaug else self.augment(images, draws=draws)
        )
        adversarial = self.attack(model, images, draws=draws).to(images.dtype)
        views, targets = self.mixer((images, augmented, adversarial), labels, draws=draws)
        return torch.cat(views), targets

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        clean, augmented, adversarial = model(inputs).chunk(3)  # one batch, so one set of BN statistics
        return (
            soft_cross_entropy(clean, targets)
            + self.lambda1 * js_divergence(clean, augmented)
            + self.lambda2 * js_divergence(clean, adversarial)
        )

    def extra_repr(self) -> str:
        return f"lambda1={self.lambda1}, lambda2={self.lambda2}"
