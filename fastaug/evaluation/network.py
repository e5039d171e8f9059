"""A user's model as the attacks need it: in true fp32, in eval mode, and given back as it was."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.attacks.target import RANDOM_PASSES
from fastaug.common.precision import autocast, without_tf32
from fastaug.common.randomness import seeded_generators
from fastaug.evaluation.samples import Chunk
from fastaug.kernels.draws import derive_seed
from fastaug.models import outputs
from fastaug.models.eval_mode import checked_module, frozen
from fastaug.models.folding import folded


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def _weights(model: nn.Module) -> list[Tensor]:
    """Frozen TorchScript holds them as constants of its graph."""
    if (tensors := _tensors(model)) or not isinstance(model, torch.jit.ScriptModule):
        return tensors
    graph: Any = model.graph
    constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    return [each for each in constants if isinstance(each, Tensor) and each.ndim and not each.is_mkldnn]


def device_of(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in _weights(checked_module(model))), None)


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for tensor in _weights(model.model if isinstance(model, Network) else model):
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Network(nn.Module):
    """Hands a model its own copy of each batch, in the layout of its weights.

    It gives logits in the order of the data's classes, once `acquaint` has set it up.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, False
        # A model that calls .view on its activations fails on channels-last images.
        channels_last = any(p.ndim == 4 and not p.is_contiguous() for p in model.parameters())
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.gives_probabilities = False
        self.order: Tensor | None = None  # the model's logit for each class of the data, and then the rest
        self.judging_seed: int | None = None  # set if the model is randomised
        self.witness: Callable[[Tensor, Tensor, Chunk], None] | None = None  # of each judged image and logit

    def scores(self, images: Tensor) -> Tensor:
        return outputs.scores_for(self.model, images.clone(memory_format=self.layout))

    def forward(self, images: Tensor) -> Tensor:
        read = outputs.log_probabilities if self.gives_probabilities else outputs.logits_of
        logits = read(self.scores(images))
        if images.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            raise ValueError(outputs.NO_GRADIENT)
        return logits if self.order is None else logits[:, self.order]

    @property
    def passes_per_gradient(self) -> int:
        return 1 if self.judging_seed is None else RANDOM_PASSES

    def passes(self, images: Tensor, batch: Chunk, top: int = 1) -> Tensor:
        """Whether it is right on these forms of the batch's images."""
        return within_top(self.judged_logits(images, batch), batch.labels, top)

    def judged_logits(self, images: Tensor, batch: Chunk) -> Tensor:
        """The logits that count for these forms of the batch's images.

        A randomised model judges all forms of an image by one draw, which no attack sees. With a new draw
        for each, chance alone would break every image in the end.
        """
        if self.judging_seed is None:
            logits = self(images)
        else:
            rows = []
            for image, index in zip(images, batch.ids.tolist(), strict=True):
                with seeded_generators(derive_seed(self.judging_seed, "judge", index), images.device):
                    rows.append(self(image[None]))
            logits = torch.cat(rows)
        if self.witness:
            self.witness(images, logits, batch)
        return logits


def within_top(logits: Tensor, labels: Tensor, top: int = 1) -> Tensor:
    """Whether each label is among the `top` classes. Ties go as with argmax, and NaN is wrong."""
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=labels.device) < labels[:, None]
    ahead = (logits > own) | ((logits == own) & earlier)
    return (ahead.sum(1) < top) & ~logits.isnan().any(1)


def pass_table(networks: Sequence[Network], images: Tensor, batch: Chunk, top: int = 1) -> Tensor:
    """A row for each image and a column for each network."""
    return torch.stack([network.passes(images, batch, top) for network in networks], 1)


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[Network]:
    """The model itself if it is in fp32 on `device`, and otherwise a copy that is."""
    with frozen(model) as model, ExitStack() as restore:
        if any(
            t.device != device or (t.is_floating_point() and t.dtype != torch.float32)
            for t in _tensors(model)
        ):
            model = copy.deepcopy(model).to(device, torch.float32)
        for parameter in model.parameters():  # AutoAttack calls backward(), which would add to their .grad
            restore.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        yield Network(restore.enter_context(folded(model)))


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Neither autocast nor TF32, which cuDNN uses by default. Gradients are off outside the attacks."""
    with without_tf32(), autocast(device, "fp32"), torch.inference_mode(False), torch.no_grad():
        yield
