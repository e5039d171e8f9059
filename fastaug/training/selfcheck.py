"""A quick check, on the user's own card, that replaying the training step equals running it."""

import copy

import torch
from torch import Tensor

from fastaug.common.precision import default_precision
from fastaug.methods.augrmixat import AugRmixAT
from fastaug.models.builtin import create_model
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.step import TrainStep

# Both sizes are captured and replayed, and the first is replayed again after the second.
_BATCH_SIZES = [16] * (WARM_UP_CALLS + 3) + [5] * (WARM_UP_CALLS + 2) + [16] * 2


def _train(step: TrainStep, device: torch.device) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    losses = []
    for number, count in enumerate(_BATCH_SIZES):
        images = torch.rand(count, 16, 16, 3, generator=generator).permute(0, 3, 1, 2).to(device)
        labels = torch.randint(10, (count,), generator=generator).to(device)
        ids = torch.arange(count, device=device) + 100 * number
        losses.append(step(images, labels, ids, lr=0.1 / (1 + number)))
    return {"losses": torch.stack(losses), **step.state()}


def graph_disagreement(device: torch.device, precision: str | None = None) -> str | None:
    """How AugRmixAT updates through CUDA graphs differ from eager ones, or None if they agree."""
    with torch.random.fork_rng(devices=[]):
        model = create_model("wrn-10-1").to(device)
    precision = precision or default_precision(device)
    results = []
    for graphs in (False, True):
        step = TrainStep(copy.deepcopy(model), AugRmixAT(10, steps=3), precision=precision, graphs=graphs)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
            results.append(_train(step, device))
    eager, replayed = results
    for name, expected in eager.items():
        if not torch.allclose(replayed[name], expected, rtol=1e-4, atol=1e-6):
            gap = (replayed[name] - expected).abs().max().item()
            return f"graph replay differs from eager training in {name}, by up to {gap:.3g}"
    return None
