"""AugRmixAT (arXiv 2207.10290)."""

from torch import Tensor, nn

from fastaug.attacks.base import Attack
from fastaug.augment.augmix import AUGRMIXAT_OPS, AugMix
from fastaug.augment.mixers import RMix
from fastaug.common import checks
from fastaug.methods.adversarial import Adversarial, chosen_attack
from fastaug.methods.base import Batch, Prepared
from fastaug.methods.curriculum import Curriculum
from fastaug.methods.dualaug import DualAug, WithDualAug
from fastaug.methods.losses import js_divergence
from fastaug.methods.passes import together

_VIEWS = ("clean", "augmented", "adversarial")


class AugRmixAT(WithDualAug, Adversarial):
    """Trains on clean, AugMix and adversarial views, all mixed by one RMix draw.

    The loss is the clean view's soft cross-entropy, plus its JS divergence from the AugMix view times
    `lambda1` and from the adversarial view times `lambda2`. A `dualaug` takes the place of AugMix. The attack
    is PGD on the KL divergence, with `eps`, `step_size` and `steps`, unless `attack` is given. With
    `augmix_every`, only one image in so many has its AugMix view in the loss, which makes an update cheaper.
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
        augmix_every: int = 1,
        curriculum: Curriculum | None = None,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(dualaug, curriculum=curriculum, label_smoothing=label_smoothing, seed=seed)
        self._augmix_every = checks.integer("augmix_every", augmix_every)
        self._views = 2 + 1 / self._augmix_every
        self.lambda1 = checks.number("lambda1", lambda1, low=0)
        self.lambda2 = checks.number("lambda2", lambda2, low=0)
        self.augment = AugMix(ops=AUGRMIXAT_OPS, backend=backend)
        self.attack = chosen_attack(attack, "kl", eps, step_size, steps)
        self.mixer = RMix(num_classes, alpha, backend=backend)

    def robust_views(self, model: nn.Module, batch: Batch) -> Prepared:
        clean, draws = batch.images, batch.draws
        augmented = self.chosen(model, clean, draws) if self.dualaug else self.augment(clean, draws=draws)
        adversarial = self.attacked(model, batch)
        views, labels = self.mixer((clean, augmented, adversarial), batch.labels, draws=draws)
        return dict(zip(_VIEWS, views, strict=True), labels=labels)

    def robust_loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        some = slice(None, None, self._augmix_every)
        clean, augmented, adversarial = together(
            model, prepared["clean"], prepared["augmented"][some], prepared["adversarial"]
        )
        return (
            self._cross_entropy(clean, prepared["labels"])
            + self.lambda1 * js_divergence(clean[some], augmented)
            + self.lambda2 * js_divergence(clean, adversarial)
        )

    def _shown(self) -> list[str]:
        fewer = [f"augmix_every={self._augmix_every}"] * (self._augmix_every > 1)
        return [f"lambda1={self.lambda1}, lambda2={self.lambda2}", *fewer, *super()._shown()]
