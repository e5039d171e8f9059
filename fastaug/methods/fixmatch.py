"""FixMatch (Sohn et al., 2020)."""

import torch
from torch import Tensor, nn

from fastaug.common.precision import widened
from fastaug.kernels.draws import Draws
from fastaug.methods.augrmixat import Method
from fastaug.methods.dualaug import DualAug
from fastaug.methods.losses import cross_entropy

CONFIDENCE = 0.95


class FixMatch(Method):
    """Cross-entropy on the labelled images, and on each strong view whose weak view has a confident guess.

    A batch is the labelled images and then two crops of the unlabelled ones. `strong` augments the second.
    """

    average_decay = 0.999

    def __init__(self, strong: DualAug) -> None:
        super().__init__(None, strong)

    def prepare(
        self, model: nn.Module, images: Tensor, labels: Tensor, draws: Draws
    ) -> tuple[Tensor, Tensor]:
        weak, crops = images.split([len(images) - len(draws.ids), len(draws.ids)])
        return torch.cat([weak, self.augmented(model, crops, draws)]), labels

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = widened(model(inputs))
        weak, strong = logits[len(targets) :].chunk(2)
        confidence, guesses = weak.detach().softmax(1).max(1)
        confident = confidence >= CONFIDENCE
        self._confident = confident.float().mean()
        agreement = nn.functional.cross_entropy(strong, guesses, reduction="none")
        return cross_entropy(logits[: len(targets)], targets) + (agreement * confident).mean()

    def decays(self, weight: Tensor) -> bool:
        return weight.ndim > 1

    def figures(self) -> dict[str, Tensor]:
        return super().figures() | {"confident": self._confident}
