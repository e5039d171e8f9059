"""FixMatch (Sohn et al., 2020)."""

from torch import Tensor, nn

from fastaug.methods.base import Batch, Prepared
from fastaug.methods.dualaug import WithDualAug
from fastaug.methods.losses import cross_entropy
from fastaug.methods.passes import together

CONFIDENCE = 0.95


class FixMatch(WithDualAug):
    """Cross-entropy on the labelled images, and on each strong view whose weak view has a confident guess.

    A batch has the view "labelled", and two crops of the unlabelled images: "weak" and "strong".
    """

    average_decay = 0.999

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        strong = self.chosen(model, batch.views["strong"], batch.draws)
        return {**batch.views, "strong": strong, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        labelled, weak, strong = together(model, prepared["labelled"], prepared["weak"], prepared["strong"])
        confidence, guesses = weak.detach().softmax(1).max(1)
        confident = confidence >= CONFIDENCE
        self.record(confident=confident.float().mean())
        agreement = nn.functional.cross_entropy(strong, guesses, reduction="none")
        return cross_entropy(labelled, prepared["labels"]) + (agreement * confident).mean()

    def decays(self, weight: Tensor) -> bool:
        return weight.ndim > 1
