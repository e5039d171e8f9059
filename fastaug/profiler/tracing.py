"""A profile of a few whole steps, with the stages labelled."""

from contextlib import closing
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from fastaug.attacks.base import Attack
from fastaug.augment.base import Transform
from fastaug.augment.mixers import Mixer
from fastaug.profiler.rounds import Route, endless, synchronize
from fastaug.training.learner import Learner

_STEPS = 3


def _label(owner: Any, function: str, label: str) -> None:
    setattr(owner, function, record_function(label)(getattr(owner, function)))


def traced(route: Route, learner: Learner) -> profile:
    """The labels stay on the learner, so this comes after all timing."""
    _label(learner.method, "loss", "forward")
    for module in learner.method.modules():
        if isinstance(module, Transform | Mixer | Attack):
            _label(module, "forward", "attack" if isinstance(module, Attack) else "augmentation")
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (learner.device.type == "cuda")]
    assert route.consume is not None
    with closing(endless(route)) as stream:
        next(stream)  # the start of an epoch is not typical
        with profile(activities=activities, acc_events=True) as profiler:
            for _ in range(_STEPS):
                with record_function("loader"):
                    batch, _ = next(stream)
                with record_function("step"):
                    route.consume(batch)
            synchronize(learner.device)
    return profiler
