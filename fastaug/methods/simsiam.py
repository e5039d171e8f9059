"""SimSiam (Chen and He, 2021), and the linear probe that measures what it has learnt."""

from torch import Tensor, nn

from fastaug.common.precision import widened
from fastaug.methods.base import Batch, Prepared
from fastaug.methods.baselines import Standard
from fastaug.methods.dualaug import DualAug, WithDualAug
from fastaug.methods.losses import cross_entropy
from fastaug.methods.passes import apart
from fastaug.models.builtin import Classifier
from fastaug.runs.folder import Run, load_model

_WIDTH, _BOTTLENECK = 2048, 512


def _built_in(model: nn.Module) -> Classifier:
    if not isinstance(model, Classifier):
        raise ValueError("simsiam and linear need one of the built-in models, whose features they can reach")
    return model


def _hidden(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)]


class Siamese(nn.Module):
    """A classifier's features, a projector and a predictor. The predictor's output is what DualAug scores."""

    def __init__(self, classifier: Classifier, layers: int) -> None:
        super().__init__()
        self.classifier = classifier
        widths = [classifier.head.in_features, *[_WIDTH] * (layers - 2)]
        hidden = [module for width in widths for module in _hidden(width, _WIDTH)]
        last = nn.Linear(_WIDTH, _WIDTH, bias=False), nn.BatchNorm1d(_WIDTH, affine=False)
        self.projector = nn.Sequential(*hidden, *last)
        self.predictor = nn.Sequential(*_hidden(_WIDTH, _BOTTLENECK), nn.Linear(_BOTTLENECK, _WIDTH))

    def forward(self, images: Tensor, everything: bool = False) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        embedding = self.classifier.embed(images)
        projection = self.projector(embedding)
        prediction = self.predictor(projection)
        if everything:
            return projection, prediction, self.classifier.classify(embedding.detach())
        return prediction


def _similarity(prediction: Tensor, projection: Tensor) -> Tensor:
    return nn.functional.cosine_similarity(widened(prediction), widened(projection.detach())).mean()


class SimSiam(WithDualAug):
    """Each view predicts the other's projection. A batch has two crops, "first" and "second".

    The classifier's head learns alongside, on features that it cannot change, so that each epoch has an
    accuracy. `large` is the ImageNet form: a third projector layer, and a predictor whose rate stays high.
    """

    def __init__(self, augment: DualAug, *, large: bool = False) -> None:
        super().__init__(augment)
        self.large = large

    def network(self, model: nn.Module) -> nn.Module:
        for name, weight in _built_in(model).named_parameters():
            if name.endswith("bn3.weight"):  # ResNet-50's blocks start as the identity
                nn.init.zeros_(weight)
        return Siamese(_built_in(model), layers=3 if self.large else 2)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        views = {
            name: self.chosen(model, crop, batch.draws.child(name)) for name, crop in batch.views.items()
        }
        return {**views, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        first, second = apart(model, prepared["first"], prepared["second"], everything=True)
        (projection, prediction, logits), (other_projection, other_prediction, _) = first, second
        similarity = (
            _similarity(prediction, other_projection) + _similarity(other_prediction, projection)
        ) / 2
        self.record(similarity=similarity)
        return cross_entropy(logits, prepared["labels"]) - similarity

    def follows_schedule(self, name: str) -> bool:
        return not (self.large and name.startswith("predictor."))


class LinearProbe(Standard):
    """Only the head learns, on the frozen features of a run's model or, without one, of a random model."""

    def __init__(self, backbone: str | None) -> None:
        super().__init__()
        self.backbone = backbone

    def network(self, model: nn.Module) -> nn.Module:
        features, head = _built_in(model).features, _built_in(model).head
        if self.backbone is not None:
            trained = _built_in(load_model(Run(self.backbone, together=True)))
            try:
                features.load_state_dict(trained.features.state_dict())
            except RuntimeError:
                raise ValueError(
                    f"the model of {self.backbone} does not fit --model and the images"
                ) from None
        features.requires_grad_(False).eval()
        nn.init.normal_(head.weight, std=0.01)
        return model
