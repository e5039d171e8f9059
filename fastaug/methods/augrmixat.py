"""AugRmixAT (arXiv 2207.10290)."""

from torch import Tensor, nn

from fastaug.attacks.base import Attack
from fastaug.augment.augmix import AUGRMIXAT_OPS, AugMix
from fastaug.augment.mixers import RMix
from fastaug.common import checks
from fastaug.methods.adversarial import attacked, chosen_attack
from fastaug.methods.base import Batch, Prepared
from fastaug.methods.dualaug import DualAug, WithDualAug
from fastaug.methods.losses import js_divergence, soft_cross_entropy
from fastaug.methods.passes import together

_VIEWS = ("clean", "augmented", "adversarial")


class AugRmixAT(WithDualAug):
    """Trains on clean, AugMix and adversarial views, all mixed by one RMix draw.

    The loss is the clean view's soft cross-entropy, plus its JS divergence from the AugMix view times
    `lambda1` and from the adversarial view times `lambda2`. A `dualaug` takes the place of AugMix. The attack
    is PGD on the KL divergence, with `eps`, `step_size` and `steps`, unless `attack` is given.
    """

    def __init__(
        self,
        num_classes: int,
        lambda1: float = 1.0,
        lambda2: float = 1.0,
        *,
        dualaug: DualAug | None = None,
        alpha: float = 1.0,
        attack: Attack | None = None,
        eps: float | None = None,
        step_size: float | None = None,
        steps: int | None = None,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(dualaug, seed=seed)
        self.lambda1 = checks.number("lambda1", lambda1, low=0)
        self.lambda2 = checks.number("lambda2", lambda2, low=0)
        self.augment = AugMix(ops=AUGRMIXAT_OPS, backend=backend)
        self.attack = chosen_attack(attack, "kl", eps, step_size, steps)
        self.mixer = RMix(num_classes, alpha, backend=backend)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        clean, draws = batch.images, batch.draws
        augmented = self.chosen(model, clean, draws) if self.dualaug else self.augment(clean, draws=draws)
        adversarial = attacked(self.attack, model, batch)
        views, labels = self.mixer((clean, augmented, adversarial), batch.labels, draws=draws)
        return dict(zip(_VIEWS, views, strict=True), labels=labels)

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, augmented, adversarial = together(model, *(prepared[name] for name in _VIEWS))
        return (
            soft_cross_entropy(clean, prepared["labels"])
            + self.lambda1 * js_divergence(clean, augmented)
            + self.lambda2 * js_divergence(clean, adversarial)
        )

    def extra_repr(self) -> str:
        return f"lambda1={self.lambda1}, lambda2={self.lambda2}"
