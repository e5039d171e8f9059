"""What every training method is: it makes views of a batch, and turns them into a loss."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from fastaug.augment import image_checks
from fastaug.augment.seeding import Seeded
from fastaug.kernels.draws import Draws

Prepared = dict[str, Tensor]
_THE_TRAINERS_FIGURES = ("epoch", "loss", "accuracy", "images_per_s", "data_wait")


@dataclass(frozen=True)
class Batch:
    """What a method's `prepare` is given at each step.

    `images` are floats in [0, 1], and `views` holds them by name. `labels` are class ids or soft labels.
    `draws` gives each sample's random numbers, and `indices` its place in the source.
    """

    views: Mapping[str, Tensor]  # floats in [0, 1]; usually just one, called "images"
    labels: Tensor  # class ids (N,), or soft labels (N, classes)
    draws: Draws  # the samples' random numbers for this epoch
    indices: Tensor | None = None  # of the samples in their source; the trainer always gives them

    @property
    def images(self) -> Tensor:
        return self.views["images"]


class DataShape(NamedTuple):
    samples: int  # every index is below this
    classes: int
    image: tuple[int, ...]  # (C, H, W)


class Method(Seeded, ABC):
    """`method(model, images, labels)` is the loss of a batch. A subclass writes `loss`, and often `prepare`.

    The trainer learns a method's parameters, and saves them and its buffers in each checkpoint. For CUDA
    graphs, neither half may wait on the host, and whatever changes between steps must be a buffer.
    """

    average_decay: float | None = None  # with it, the model that is kept is a moving average

    def __init__(self, *, seed: int | None = None) -> None:
        super().__init__(seed)
        self.progress = 1.0  # the share of the training that is done
        self.recorded: dict[str, Tensor] = {}
        self.per_sample: set[str] = set()

    def setup(self, data: DataShape) -> None:
        """Called before the first step, to make state whose size depends on the data."""

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        """The tensors that `loss` needs, by name. No gradient flows through this half."""
        indices = {} if batch.indices is None else {"indices": batch.indices}
        return {**batch.views, "labels": batch.labels, **indices}

    @abstractmethod
    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        """The loss of what `prepare` returned."""

    def forward(
        self,
        model: nn.Module,
        images: Tensor,
        labels: Tensor,
        *,
        indices: Tensor | None = None,
        draws: Draws | None = None,
    ) -> Tensor:
        images = image_checks.unit_floats(images)
        if not (count := images.shape[0]):
            raise ValueError("an empty batch has no loss")
        soft = isinstance(labels, Tensor) and labels.is_floating_point() and labels.shape[:-1] == (count,)
        labels = (labels if soft else image_checks.class_ids(labels, count)).to(images.device)
        batch = Batch({"images": images}, labels, self._draws(draws, count, images.device), indices)
        self.recorded = {}
        return self.loss(model, self.prepare(model, batch))

    def register_per_sample(self, name: str, tensor: Tensor) -> None:
        """A buffer with a row for each sample. A row follows its sample from one rank to another."""
        self.register_buffer(name, tensor)
        self.per_sample.add(name)

    def record(self, **tensors: Tensor) -> None:
        """Report on this step. The trainer logs the mean of each scalar, and a sample of each vector."""
        if taken := [name for name in tensors if name in _THE_TRAINERS_FIGURES]:
            raise ValueError(f"the trainer logs {taken[0]} itself, so record it under another name")
        self.recorded |= {name: tensor.detach().float() for name, tensor in tensors.items()}

    def figures(self) -> dict[str, Tensor]:
        """The scalars that the last step recorded."""
        return {name: tensor for name, tensor in self.recorded.items() if not tensor.ndim}

    def state(self) -> dict[str, Any]:
        """What training may change, and a checkpoint therefore holds."""
        return self.state_dict(keep_vars=True)

    @property
    def phase(self) -> Hashable:
        """Both halves run the same Python for as long as this stays the same."""
        return None

    def effort(self, progress: float) -> float:
        """The work of a step when this share of the training is done, in any unit. It predicts the time."""
        return 1.0

    def network(self, model: nn.Module) -> nn.Module:
        """What is trained in order to train `model`."""
        return model

    def decays(self, weight: Tensor) -> bool:
        return True

    def follows_schedule(self, name: str) -> bool:
        return True
