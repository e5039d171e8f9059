"""Training methods: each makes the views that it needs from a batch, and turns them into a loss."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from fastaug.augment import checks
from fastaug.augment.augmix import AUGRMIXAT_OPS, AugMix
from fastaug.augment.mixers import RMix
from fastaug.augment.seeding import Seeded
from fastaug.kernels.draws import Draws
from fastaug.training.attacks import PGD, unit_floats
from fastaug.training.losses import js_divergence, soft_cross_entropy


class Method(Seeded, ABC):
    """`method(model, images, labels)` is the loss of a batch. Neither half may wait on the host."""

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
        labels = checks.class_ids(labels, images.shape[0]).to(images.device)
        draws = self._draws(draws, images.shape[0], images.device)
        return self.loss(model, *self.prepare(model, images, labels, draws))


class AugRmixAT(Method):
    """AugRmixAT (arXiv 2207.10290): clean, AugMix and adversarial views, all mixed by one RMix draw.

    The loss is the clean view's soft cross-entropy, plus its JS divergence from the AugMix view times
    `lambda1` and from the adversarial view times `lambda2`.
    """

    def __init__(
        self,
        num_classes: int,
        lambda1: float = 1.0,
        lambda2: float = 1.0,
        *,
        alpha: float = 1.0,
        eps: float = 0.031,
        step_size: float = 0.007,
        steps: int = 10,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed)
        self.lambda1 = checks.number("lambda1", lambda1, low=0)
        self.lambda2 = checks.number("lambda2", lambda2, low=0)
        self.augment = AugMix(ops=AUGRMIXAT_OPS, backend=backend)
        self.attack = PGD(eps, step_size, steps, "kl")
        self.mixer = RMix(num_classes, alpha, backend=backend)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        augmented = self.augment(images, draws=draws)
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
