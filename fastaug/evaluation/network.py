"""A user's model as the attacks need it: in true fp32, in eval mode, and given back as it was."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.common.precision import autocast
from fastaug.models.eval_mode import frozen
from fastaug.models.folding import folded
from fastaug.models.outputs import logits_of


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


def device_of(model: nn.Module) -> torch.device | None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return next((tensor.device for tensor in _tensors(model)), None)


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for tensor in _tensors(model):
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Network(nn.Module):
    """Hands a model its own copy of each batch, in the layout of its weights."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, False
        # A model that calls .view on its activations fails on channels-last images.
        channels_last = any(p.ndim == 4 and not p.is_contiguous() for p in model.parameters())
        self.layout = torch.channels_last if channels_last else torch.contiguous_format

    def forward(self, images: Tensor) -> Tensor:
        logits = logits_of(self.model(images.clone(memory_format=self.layout)))
        if images.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            raise ValueError(
                "the model's output has no gradient with respect to its input, so no attack can run"
            )
        return logits

    def passes(self, images: Tensor, labels: Tensor, top: int = 1) -> Tensor:
        return within_top(self(images), labels, top)


def within_top(logits: Tensor, labels: Tensor, top: int = 1) -> Tensor:
    """Whether each label is among the `top` classes. Ties go as with argmax, and NaN is wrong."""
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=labels.device) < labels[:, None]
    ahead = (logits > own) | ((logits == own) & earlier)
    return (ahead.sum(1) < top) & ~logits.isnan().any(1)


def pass_table(networks: Sequence[Network], images: Tensor, labels: Tensor, top: int = 1) -> Tensor:
    """A row for each image and a column for each network."""
    return torch.stack([network.passes(images, labels, top) for network in networks], 1)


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
    backends: Any = torch.backends
    libraries = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    with ExitStack() as restore, autocast(device, "fp32"), torch.inference_mode(False), torch.no_grad():
        for library in libraries:
            restore.callback(setattr, library, "fp32_precision", library.fp32_precision)
            library.fp32_precision = "ieee"
        yield
