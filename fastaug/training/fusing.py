"""Lending the built-in models a faster BN and ReLU on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from fastaug.training.frozen import is_compiled
from fastaug.training.models import Classifier, PreActBlock
from fastaug.training.patching import is_plain, patched


def _fuses(norm: Any) -> bool:
    usual = is_plain(norm, nn.BatchNorm2d) and norm.track_running_stats and norm.momentum is not None
    return usual and norm.weight.is_cpu and norm.weight.dtype == torch.float32


@contextmanager
def fused_norms(model: nn.Module) -> Iterator[None]:
    """Other models are left alone, because one might differentiate twice, and so are compiled ones."""
    everything = list(model.modules())
    modules = [each for root in everything if isinstance(root, Classifier) for each in root.modules()]
    norms = set(filter(_fuses, modules))
    if not norms or any(map(is_compiled, everything)):
        yield
        return
    from fastaug.training.cpu_norm import normalised  # only a CPU needs Numba for this

    blocks = [each for each in modules if type(each) is PreActBlock and {each.norm1, each.norm2} <= norms]
    with (
        patched("forward", {norm: partial(normalised, norm, relu=False) for norm in norms}),
        patched("activate", dict.fromkeys(blocks, partial(normalised, relu=True))),
    ):
        yield
