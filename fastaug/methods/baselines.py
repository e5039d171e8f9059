"""The methods that the AugRmixAT paper compares with."""

import torch
from torch import Tensor, nn

from fastaug.attacks.pgd import PGD
from fastaug.augment.augmix import AugMix
from fastaug.augment.mixers import Mixer, Mixup
from fastaug.common import checks
from fastaug.kernels.draws import Draws
from fastaug.methods.augrmixat import Method
from fastaug.methods.dualaug import DualAug
from fastaug.methods.losses import cross_entropy, js_divergence, kl_divergence, soft_cross_entropy
from fastaug.models.parallel import halves_apart


class Standard(Method):
    """Cross-entropy on the images as they are, or on the views that `dualaug` picks."""

    def __init__(self, dualaug: DualAug | None = None, *, seed: int | None = None) -> None:
        super().__init__(seed, dualaug)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        return self.augmented(model, images, draws), labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(model(inputs), targets)


class Mixed(Method):
    """Soft cross-entropy on what a mixer makes of the batch."""

    def __init__(self, mixer: Mixer, *, seed: int | None = None) -> None:
        super().__init__(seed)
        self.mixer = mixer

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        return self.mixer(images, labels, draws=draws)

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return soft_cross_entropy(model(inputs), targets)


class AugMixJSD(Method):
    """Cross-entropy, plus `weight` times the JS divergence of the clean and two AugMix views."""

    def __init__(self, weight: float = 12.0, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed)
        self.weight = checks.number("weight", weight, low=0)
        self.augment = AugMix(backend=backend)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        views = [self.augment(images, draws=draws.child(name)) for name in ("first", "second")]
        return torch.cat([images, *views]), labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = model(inputs).chunk(3)
        return cross_entropy(logits[0], targets) + self.weight * js_divergence(*logits)


class PGDAT(Standard):
    """Cross-entropy on adversarial images alone (Madry et al., 2018)."""

    def __init__(
        self, *, eps: float = 0.031, step_size: float = 0.007, steps: int = 10, seed: int | None = None
    ) -> None:
        super().__init__(seed=seed)
        self.attack = PGD(eps, step_size, steps, "ce")

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        return self.attack(model, images, labels, draws=draws).to(images.dtype), labels


class TRADES(Method):
    """Cross-entropy, plus `beta` times KL(clean || adversarial) (Zhang et al., 2019)."""

    def __init__(
        self,
        beta: float = 6.0,
        *,
        eps: float = 0.031,
        step_size: float = 0.007,
        steps: int = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.beta = checks.number("beta", beta, low=0)
        self.attack = PGD(eps, step_size, steps, "kl")

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        return torch.cat([images, self.attack(model, images, draws=draws).to(images.dtype)]), labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        clean, adversarial = halves_apart(model, inputs)
        return cross_entropy(clean, targets) + self.beta * kl_divergence(clean, adversarial)


class IAT(Method):
    """The mean of Mixup's loss on the clean and on the adversarial batch, mixed apart (Lamb et al., 2019)."""

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        eps: float = 0.031,
        step_size: float = 0.007,
        steps: int = 10,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed)
        self.attack = PGD(eps, step_size, steps, "ce")
        self.mixer = Mixup(num_classes, alpha, backend=backend)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        adversarial = self.attack(model, images, labels, draws=draws).to(images.dtype)
        clean, clean_targets = self.mixer(images, labels, draws=draws.child("clean"))
        adversarial, adversarial_targets = self.mixer(adversarial, labels, draws=draws.child("adversarial"))
        return torch.cat([clean, adversarial]), torch.cat([clean_targets, adversarial_targets])

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return soft_cross_entropy(torch.cat(halves_apart(model, inputs)), targets)
