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

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        return cross_entropy(logits_of(model(prepared["images"])), prepared["labels"])


class Mixed(Standard):
    """Soft cross-entropy on what a mixer makes of the batch."""

    def __init__(self, mixer: Mixer, *, seed: int | None = None) -> None:
        super().__init__(seed=seed)
        self.mixer = mixer

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        images, labels = self.mixer(batch.images, batch.labels, draws=batch.draws)
        return {"images": images, "labels": labels}


class AugMixJSD(Method):
    """Cross-entropy, plus `weight` times the JS divergence of the clean and two AugMix views."""

    def __init__(self, weight: float = 12.0, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed=seed)
        self.weight = checks.number("weight", weight, low=0)
        self.augment = AugMix(backend=backend)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        views = {
            name: self.augment(batch.images, draws=batch.draws.child(name)) for name in ("first", "second")
        }
        return {"clean": batch.images, **views, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, *augmented = together(model, prepared["clean"], prepared["first"], prepared["second"])
        return cross_entropy(clean, prepared["labels"]) + self.weight * js_divergence(clean, *augmented)
