"""Borrowing a model for an attack or an evaluation, and giving it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from fastaug.models.parallel import without_ddp


def is_compiled(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


@contextmanager
def frozen(model: nn.Module) -> Iterator[nn.Module]:
    """The model in eval mode. Under autocast, its weights are cast once for all the passes inside."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    model = without_ddp(model)
    modules = list(model.modules())
    training = [module for module in modules if getattr(module, "training", False)]  # frozen scripts lack it
    # A compiled backward pass computes every weight's gradient, asked for or not. An eager one does not,
    # and autocast keeps the casts only of weights that require a gradient.
    held = [p for p in model.parameters() if p.requires_grad] if any(map(is_compiled, modules)) else []
    try:
        for module in training:
            module.training = False  # not eval(), whose overrides may do more than train() undoes
        for parameter in held:
            parameter.requires_grad_(False)
        yield model
    finally:
        for module in training:
            module.training = True
        for parameter in held:
            parameter.requires_grad_(True)
        torch.clear_autocast_cache()  # casts made under no_grad would cut their weights off from the loss
