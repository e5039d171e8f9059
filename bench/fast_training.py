"""`--fast` against the papers' recipes, in accuracy, time and passes: python -m bench.fast_training DATA"""

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
import tyro

import fastaug as fa
from bench.harness.passes import counted_passes
from bench.publish import fast_training as publish
from fastaug.common.allocator import keep_freed_pages
from fastaug.evaluation import evaluate_runs
from fastaug.profiler.machine import hardware, versions
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.data import OwnData, RunData
from fastaug.training.learner import Learner, training_on
from fastaug.training.settings.options import Options, RunSpec
from fastaug.training.settings.spec import resolve

_METHODS: dict[str, Options] = {
    "augrmixat": {"method": "augrmixat", "lambda2": 32},
    "trades": {"method": "trades"},
    "pgdat": {"method": "pgdat"},
}
# By name: the options that a comparison's runs share, the reference's epochs, and the fast runs' own options.
COMPARISONS: dict[str, tuple[Options, int, Options]] = {
    **{name: ({**options, "model": "wrn-10-1"}, 20, {}) for name, options in _METHODS.items()},
    "wrn-16-2": ({**_METHODS["augrmixat"], "model": "wrn-16-2"}, 10, {"epochs": 2}),
    "preact-resnet18": ({**_METHODS["augrmixat"], "model": "preact-resnet18"}, 20, {}),
}
_LONG: Options = {"method": "pgdat", "model": "wrn-10-1", "fast": True, "epochs": 30}
_PLACES, _ROUNDS = 8, 3  # the places are spread evenly over a run, and so over its curriculum
_GPU_STEPS = 5  # timed together, so that the host works ahead as in a run


def plan() -> Iterator[tuple[str, Options]]:
    for name, (shared, epochs, own) in COMPARISONS.items():
        for seed in range(3 if name in _METHODS else 1):
            yield f"{name}-reference-seed{seed}", {**shared, "epochs": epochs, "seed": seed}
            yield f"{name}-fast-seed{seed}", {**shared, "fast": True, "seed": seed, **own}
    yield "long-fast-seed0", _LONG


def trained(data: str, folder: Path, options: Options) -> dict[str, Any]:
    """The seconds are those of the whole job up to each epoch's end. On a CPU they are the processor's."""
    record = folder / "seconds.json"
    seconds = json.loads(record.read_text()) if record.exists() else []
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    start = clock() - (seconds[-1] if seconds else 0)

    def note(line: dict[str, float]) -> None:
        seconds.append(round(clock() - start, 1))
        record.write_text(json.dumps(seconds))

    run = fa.train(data, out=folder / "run", on_epoch=note, **options)
    lines = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    curves = {name: [line.get(name) for line in lines] for name in ("accuracy", "robust_accuracy")}
    return {"options": options, "seconds": seconds, **curves, "recovered": "attack_steps" in lines[-1]}


def accuracies(run: Path, attacked: int) -> dict[str, Any]:
    (clean,) = evaluate_runs([run], measures=["clean"])
    (robust,) = evaluate_runs([run], measures=["worst_case"], limit=attacked)
    return {"clean": clean["clean"], "worst_case": robust["worst_case"], "attacked": robust.setting.samples}


class Stepper:
    """Takes the steps of a run, at any place in it. An untrained model serves, since it costs the same."""

    def __init__(self, images: str, options: Options) -> None:
        spec = resolve(data=images, pipeline="stream", compile="off", **options).changed(lr=0.0)
        data = RunData(spec, OwnData())
        self.learner, self._batch = Learner(spec, data.shape, len(data.loader)), data.feed.first_batch()
        self.places = [int((at + 0.5) / _PLACES * self.learner.total_steps) for at in range(_PLACES)]
        self._images = data.loader.num_samples

    def seconds(self, number: int) -> float:
        """That the whole run would take at this step's pace."""
        on_gpu = self.learner.device.type == "cuda"
        for steps in (WARM_UP_CALLS + 1, _GPU_STEPS) if on_gpu else (1, 1):
            start = time.perf_counter()
            losses = [self.learner.take_step(self._batch, number) for _ in range(steps)]
            losses[-1].item()
        return (time.perf_counter() - start) / steps * self.learner.total_steps

    def passes_per_image(self) -> float:
        self.learner.step.use(graphs=False, compile=False)
        with counted_passes(self.learner.network, self._batch.images[0, 0].numel()) as passes:
            for number in self.places:
                self.learner.take_step(self._batch, number)
        return sum(passes) / _PLACES * self.learner.total_steps / self._images


def side_by_side(data: str, reference: Options, fast: Options) -> dict[str, Any]:
    """Their steps take turns, so that a machine whose speed drifts over hours treats both alike."""
    pair = Stepper(data, reference), Stepper(data, fast)
    with training_on(pair[0].learner.device):
        ratios = []
        for _ in range(_ROUNDS):
            turns = [[each.seconds(each.places[at]) for each in pair] for at in range(_PLACES)]
            slow, quick = map(fmean, zip(*turns, strict=True))
            ratios.append(slow / quick)
        passes = [each.passes_per_image() for each in pair]
    return {
        "options": reference,
        "step_ratio": median(ratios),
        "spread": [min(ratios), max(ratios)],
        "passes_per_image": passes,
    }


def fast_training(
    data: str,
    /,
    only: str = "",
    attacked: int = 2000,
    out: Path = Path("runs/fast-training"),
    timed: bool = True,
) -> None:
    """Train and measure each run, and add it to docs/results/fast-training.json. The same command resumes.

    Args:
        data: CIFAR-10.
        only: A pattern for the names of the runs, such as pgdat-fast or seed0. A comparison's
            side-by-side timing, which needs no trained run, has a name such as pgdat-steps.
        attacked: The test images behind each worst case.
        out: Gets a folder for each run.
        timed: Turn this off if other work shares the GPU. Then only the runs' accuracy is kept.
    """
    keep_freed_pages()  # as the command line does
    machine = hardware(RunSpec.of({}).device)
    for name, options in plan():
        if re.search(only, name):
            (out / name).mkdir(parents=True, exist_ok=True)
            figures = trained(data, out / name, options) | accuracies(out / name / "run", attacked)
            if not timed:
                del figures["seconds"]
            publish.add(machine, "runs", name, figures | {"torch": versions()["torch"]})
    for name in COMPARISONS:
        if timed and re.search(only, f"{name}-steps"):
            pair = (dict(plan())[f"{name}-{kind}-seed0"] for kind in ("reference", "fast"))
            publish.add(machine, "steps", name, side_by_side(data, *pair))
    publish.update()


if __name__ == "__main__":
    tyro.cli(fast_training)
