"""Borrowing a model for an attack or an evaluation, and giving it back as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

import torch
from torch import nn

from fastaug.models.parallel import without_ddp

_SOUND_GRAPHS: WeakSet[nn.Module] = WeakSet()


def is_compiled(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


def checked_module(model: object) -> nn.Module:
    if not isinstance(model, nn.Module):
        advice = "; pass its .module()" if type(model).__name__ == "ExportedProgram" else ""
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}{advice}")
    return model


def _always_updates_statistics(module: nn.Module) -> bool:
    """Tracing and exporting fix BN's mode. Its operators take the statistics fourth and the mode sixth."""
    if isinstance(module, torch.fx.GraphModule):
        calls = [node.args for node in module.graph.nodes if "batch_norm" in str(node.target)]
        return any(len(given) > 5 and given[5] is True and given[3] is not None for given in calls)
    graph = getattr(module, "inlined_graph", None)
    inputs = [list(node.inputs()) for node in graph.findAllNodes("aten::batch_norm")] if graph else []
    return any(given[5].toIValue() is True and given[3].type().kind() == "TensorType" for given in inputs)


def _check_graphs(modules: list[nn.Module]) -> None:
    for module in modules:
        if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule) and module not in _SOUND_GRAPHS:
            if _always_updates_statistics(module):
                raise ValueError(
                    "the model was traced or exported in training mode, so its BatchNorm layers cannot be "
                    "put in eval mode; call model.eval() before tracing or exporting it"
                )
            _SOUND_GRAPHS.update(module.modules())


@contextmanager
def frozen(model: nn.Module) -> Iterator[nn.Module]:
    """The model in eval mode. Under autocast, its weights are cast once for all the passes inside."""
    model = without_ddp(checked_module(model))
    modules = list(model.modules())
    _check_graphs(modules)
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
