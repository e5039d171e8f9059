"""Proving graph replay and compilation against the plain step, on a run's own model, batch and card."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from fastaug.common.precision import autocast, default_precision
from fastaug.common.ranks import from_all_ranks, summed, world_size
from fastaug.common.trees import mapped
from fastaug.kernels.draws import Draws
from fastaug.methods.augrmixat import AugRmixAT
from fastaug.methods.base import Batch, Prepared
from fastaug.models.builtin import create_model
from fastaug.models.eval_mode import frozen
from fastaug.models.outputs import logits_of
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.learner import cudnn_set, seed_torch
from fastaug.training.step import TrainStep

Outcome = dict[str, Tensor]
_STEPS = WARM_UP_CALLS + 2  # the last replays what the one before it captured
_TIMED_STEPS = 5
_SECONDS_WORTH_COMPILING = 600  # it takes a minute or more, and saves a small share of the time
_RATE = 0.1  # of the highest; low, so that rounding does not grow from step to step
# Relative errors. A replay runs the very same kernels, and a compiler rounds differently.
_REPLAY_SLACK, _COMPILE_SLACK = 1e-3, 0.05
_NOISE_FACTOR = 3
_FP16_SCALE = 256.0  # keeps gradients from underflowing
logger = logging.getLogger("fastaug")


class Disagreement(Exception):
    """A fast path gave another result than the plain one."""


def attempted(check: Callable[[], object], passing: tuple[type[Exception], ...] = ()) -> str | None:
    """In one line, why `check` failed. Errors of the `passing` kinds are raised."""
    try:
        check()
    except passing:
        raise
    except Disagreement as error:
        return str(error)
    except Exception as error:  # a compiler or a driver may raise anything
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        return f"it failed with {type(error).__name__}: {' '.join(lines[:2]):.200}"
    return None


@contextmanager
def as_it_was(step: TrainStep) -> Iterator[None]:
    """Trial steps, on this rank alone and with every part of the method at work, that leave no trace."""
    state = mapped(lambda tensor: tensor.detach().to("cpu", copy=True), step.state())
    graphs, compile, progress = step.graphs, step.compile, step.method.progress
    step.use(graphs=False, compile=False, alone=True)
    step.method.progress = 1.0
    try:
        yield
    finally:
        step.use(graphs=graphs, compile=compile)
        step.load(state)
        step.method.progress = progress


def _varied(batch: Batch, number: int) -> Batch:
    """Other pixels and labels in each place, and other draws, so that a replay of old inputs would show."""

    def rolled(tensor: Tensor) -> Tensor:  # in the same layout, or it would get a graph of its own
        return torch.empty_like(tensor).copy_(tensor.roll((number, number), (0, -1)))

    views, labels, indices = mapped(rolled, (batch.views, batch.labels, batch.indices))
    return Batch(views, labels, Draws(0, batch.draws.ids + (number << 32)), indices)


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().float().flatten() for tensor in tensors]).cpu()


def _trained(step: TrainStep, batch: Batch, seed: int = 0, *, graphs: bool, compile: bool) -> Outcome:
    with as_it_was(step), cudnn_set(benchmark=False, deterministic=True):
        step.use(graphs=graphs, compile=compile, alone=True)
        before, losses = _flat([*step.weights.values()]), []
        for number in range(_STEPS):
            seed_torch(seed + number, step.device)
            losses.append(step(_varied(batch, number), _RATE / (1 + number)))
        return {"losses": _flat(losses), "updates": _flat([*step.weights.values()]) - before}


def _passes(step: TrainStep, batch: Batch, prepared: Prepared, seed: int = 0, *, compile: bool) -> Outcome:
    """What an attack and an update get from the network. A `seed` also nudges the pixels."""
    with as_it_was(step):
        step.use(graphs=False, compile=compile, alone=True)
        seed_torch(seed, step.device)
        images, prepared = mapped(partial(_nudged, seed=seed), (next(iter(batch.views.values())), prepared))
        with autocast(step.device, step.precision), frozen(step.network) as network:
            logits = logits_of(network(images.requires_grad_()))
            (slope,) = torch.autograd.grad(logits[:, 0].sum() * _FP16_SCALE, images)
        with autocast(step.device, step.precision):
            loss = step.method.loss(step.network, prepared)
        slopes = torch.autograd.grad(loss * _FP16_SCALE, [*step.weights.values()], materialize_grads=True)
        parts = {"logits": [logits], "input gradients": [slope], "losses": [loss], "gradients": [*slopes]}
        return {name: _flat(tensors) for name, tensors in parts.items()}


def _nudged(tensor: Tensor, seed: int) -> Tensor:
    is_image = tensor.ndim == 4 and tensor.is_floating_point()
    return tensor + (torch.rand_like(tensor) - 0.5) / 255 if seed and is_image else tensor.detach()


def _gap(found: Tensor, expected: Tensor) -> float:
    """Where the plain path overflows too, nothing counts."""
    finite = expected.isfinite()
    return float((found - expected)[finite].norm() / expected[finite].norm().clamp_min(1e-30))


def _compare(found: Outcome, expected: Outcome, slack: float, again: Callable[[], Outcome]) -> None:
    """`again` shows how far the plain path differs from itself, through dropout or rounding."""
    gaps = {name: _gap(found[name], values) for name, values in expected.items()}
    if not all(gap <= slack for gap in gaps.values()):
        for name, values in again().items():
            if not gaps[name] <= slack + _NOISE_FACTOR * _gap(values, expected[name]):
                raise Disagreement(f"its {name} differ from the plain ones by {gaps[name]:.1%}")


def replay_problem(step: TrainStep, batch: Batch, compile: bool = False) -> str | None:
    trained = partial(_trained, step, batch, compile=compile)
    expected, again = trained(graphs=False), partial(trained, _STEPS, graphs=False)
    return attempted(lambda: _compare(trained(graphs=True), expected, _REPLAY_SLACK, again))


def compile_problem(step: TrainStep, batch: Batch) -> str | None:
    with as_it_was(step):
        passes = partial(_passes, step, batch, step.prepare(batch))
    expected, again = passes(compile=False), partial(passes, 1, compile=False)

    def check() -> None:
        _compare(passes(compile=True), expected, _COMPILE_SLACK, again)
        with as_it_was(step):  # a method may call the model in further ways
            step.use(graphs=False, compile=True, alone=True)
            step(batch, 0.0)

    return attempted(check)


def _seconds(step: TrainStep, batch: Batch, *, graphs: bool, compile: bool) -> float:
    with as_it_was(step):
        step.use(graphs=graphs, compile=compile, alone=True)
        for steps in (_STEPS, _TIMED_STEPS):
            start = time.perf_counter()
            for _ in range(steps):
                loss = step(batch, 0.0)
            loss.item()
        return (time.perf_counter() - start) / _TIMED_STEPS


def choose_fast_paths(step: TrainStep, batch: Batch, *, race_over: int | None) -> list[str]:
    """Keep those of the step's fast paths that pass on every rank. Returns, and logs, why others did not.

    If a number of steps is given to `race_over`, they must take long enough to repay compiling, and
    compiling must beat folding, which it replaces.
    """
    dropped: list[str] = []

    def passes(path: str, problem: str | None) -> bool:
        if problem := next(filter(None, from_all_ranks(problem)), None):
            dropped.append(f"Training without {path}, because {problem}")
            logger.warning("%s", dropped[-1])
        return problem is None

    graphs = step.graphs and passes("graph replay", replay_problem(step, batch))

    def seconds(compile: bool) -> float:
        return (
            summed(torch.tensor(_seconds(step, batch, graphs=graphs, compile=compile))).item() / world_size()
        )

    if (compile := step.compile) and race_over is not None:
        compile = (folding := seconds(compile=False)) * race_over >= _SECONDS_WORTH_COMPILING
    if compile:
        logger.info("Compiling the model, which may take a few minutes")
        compile = passes("torch.compile", compile_problem(step, batch))
    if graphs and compile:
        compile = passes("torch.compile inside a graph", replay_problem(step, batch, compile=True))
    if compile and race_over is not None:
        compile = (compiling := seconds(compile=True)) < folding
        kept = "torch.compile" if compile else "BN folding"
        logger.info(
            "A compiled step takes %.2f times as long as a folded one, so %s stays", compiling / folding, kept
        )
    step.use(graphs=graphs, compile=compile)
    return dropped


def graph_disagreement(device: torch.device, precision: str | None = None) -> str | None:
    """How small AugRmixAT updates through CUDA graphs differ from eager ones, or None if they agree."""
    with torch.random.fork_rng([device]):
        model, ids = create_model("wrn-10-1").to(device), torch.arange(16, device=device)
        images = Draws(0, ids).uniform(16 * 16 * 3).view(16, 16, 16, 3).permute(0, 3, 1, 2)
        step = TrainStep(model, AugRmixAT(10, steps=3), precision=precision or default_precision(device))
        return replay_problem(step, Batch({"images": images}, ids % 10, Draws(0, ids)))
