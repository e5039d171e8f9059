"""What each optimisation adds to the speed of an AugRmixAT step, on top of those before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from bench.harness.step_cases import Case, prevent_folding
from bench.harness.timing import Figures, Setting, Work, speeds_apart
from bench.headline.step import CASES
from bench.peers import training
from fastaug.training.learner import training_on


def _ladder(case: Case) -> dict[str, Callable[[], Work]]:
    """What builds each step, so that a GPU need hold only one at a time."""
    device, plain = case.setting.device, {"graphs": "off", "compile": "off"}
    cached = training.Style(cached=True)
    rungs = {
        "The published loop": partial(case.peer, training.Style()),
        "The clean output cached, and a fused optimiser": partial(case.peer, cached),
        "Channels-last": partial(case.peer, replace(cached, layout=torch.channels_last)),
        f"AMP in {case.precision}": partial(case.peer, training.eager(device)),
        "fastaug's attack and mixer, and AugMix as well": partial(case.ours, prevent_folding, **plain),
        "BN folded in the attack": partial(case.ours, **plain),
    }
    if device.type == "cuda":
        rungs["CUDA graphs"] = partial(case.ours, compile="off")
    torch.compiler.reset()
    return rungs | {"torch.compile in place of folding": partial(case.ours, compile="on")}


def rows(setting: Setting) -> Iterator[Figures]:
    with training_on(setting.device):
        for model, batch_size, _ in CASES[setting.device.type]:
            case = Case(setting, "augrmixat", model, batch_size)
            case.check()
            rungs = _ladder(case)
            measured = speeds_apart(
                [*rungs.values()], setting.seconds, setting.device, warm_up=case.warm_up, rounds=3
            )
            for name, speed, before in zip(rungs, measured, [measured[0], *measured], strict=False):
                facts = {
                    "Images/s": speed.images_per_s,
                    "Ratio to the line above": speed.images_per_s / before.images_per_s,
                    "To the first line": speed.images_per_s / measured[0].images_per_s,
                    "First step, s": speed.first_call_s,
                }
                yield Figures(f"Each line adds to those above it: AugRmixAT, {case.title}", name, facts)
