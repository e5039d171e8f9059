"""The methods without an attack that the AugRmixAT paper compares with."""

from torch import Tensor, nn

from fastaug.augment.augmix import AugMix
from fastaug.augment.mixers import Mixer
from fastaug.common import checks
from fastaug.methods.base import Batch, Method, Prepared
from fastaug.methods.losses import cross_entropy, js_divergence
from fastaug.methods.passes import together
from fastaug.models.outputs import logits_of


class Standard(Method):
    """Cross-entropy on the images as they are."""

    def __init__(self, *, label_smoothing: float = 0.0, seed: int | None = None) -> None:
        super().__init__(seed=seed)
        self._smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)

    def _cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels, self._smoothing)

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        return self._cross_entropy(logits_of(model(prepared["images"])), prepared["labels"])

    def _shown(self) -> list[str]:
        """A run knows its method again by this text, so a new setting appears only away from its default."""
        return [f"label_smoothing={self._smoothing}"] * bool(self._smoothing)

    def extra_repr(self) -> str:
        return ", ".join(self._shown())


class Mixed(Standard):
    """Soft cross-entropy on what a mixer makes of the batch."""

    def __init__(self, mixer: Mixer, *, label_smoothing: float = 0.0, seed: int | None = None) -> None:
        super().__init__(label_smoothing=label_smoothing, seed=seed)
        self.mixer = mixer

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        images, labels = self.mixer(batch.images, batch.labels, draws=batch.draws)
        return {"images": images, "labels": labels}


class AugMixJSD(Standard):
    """Cross-entropy, plus `weight` times the JS divergence of the clean and two AugMix views."""

    def __init__(
        self,
        weight: float = 12.0,
        *,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(label_smoothing=label_smoothing, seed=seed)
        self.weight = checks.number("weight", weight, low=0)
        self.augment = AugMix(backend=backend)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        views = {
            name: self.augment(batch.images, draws=batch.draws.child(name)) for name in ("first", "second")
        }
        return {"clean": batch.images, **views, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, *augmented = together(model, prepared["clean"], prepared["first"], prepared["second"])
        return self._cross_entropy(clean, prepared["labels"]) + self.weight * js_divergence(clean, *augmented)
