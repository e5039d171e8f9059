"""Run folders without weights, written through the formats' own writers."""

import json
from dataclasses import replace
from functools import cache

from fastaug.evaluation.measures.corruptions_generated import GeneratedSet
from fastaug.evaluation.results import (
    CORRUPTIONS,
    Corruptions,
    Evaluation,
    Score,
    Setting,
    Transfer,
    file_content,
)
from fastaug.runs.folder import FORMAT_VERSION, Run
from fastaug.training.settings.spec import identity, resolve

DATA = "/home/someone/private/cifar10-jpeg"
ATTACKS = ["fgsm", "pgd10", "pgd20", "cw20", "strong"]
ACCURACIES = {
    "clean": 0.9,
    "fgsm": 0.6,
    "pgd10": 0.55,
    "pgd20": 0.5,
    "cw20": 0.48,
    "worst_case": 0.4,
    "occlusion_untargeted": 0.7,
    "occlusion_targeted": 0.8,
    "occlusion": 0.75,
}


def corruptions(scale=1.0, source=GeneratedSet.source, path=None, types=CORRUPTIONS, samples=200):
    """At scale 1, the error of the nth type is 10 + n percent."""
    scores = {name: Score.of(scale * (0.9 - 0.01 * CORRUPTIONS.index(name)), samples) for name in types}
    return Corruptions(source, path, scores)


def evaluation(weights="w", scale=1.0, only=ACCURACIES, transfer=(), setting=(), **parts):
    """`transfer` maps an attacker's weights to the accuracy under its examples."""
    base = replace(Setting(weights, "0123456789abcdef", 1000, 0.031, 0, DATA, "test"), **dict(setting))
    scores = {name: Score.of(scale * ACCURACIES[name], base.samples) for name in only}
    attacked = [
        Transfer(f"/private/{w}", w, Score.of(accuracy, base.samples))
        for w, accuracy in dict(transfer).items()
    ]
    whole = {"corruptions": [corruptions(scale)], "worst_case_of": ATTACKS} if only is ACCURACIES else {}
    return Evaluation(base, scores, transfer=attacked, **whole | parts)


@cache
def defaults(method):
    return identity(resolve(data=DATA, method=method, model="wrn-10-1", epochs=3))


def make_run(folder, evaluated=None, done=3, pace=1.0, logged=(), **settings):
    """`logged` maps a method's own figures to their values by epoch."""
    run = Run(folder)
    run.folder.mkdir(parents=True)
    config = defaults(settings.get("method", "standard"))
    facts = {"format_version": FORMAT_VERSION, "classes": ["a", "b"], "channels": 3, "samples": 5000}
    run.config.write_text(json.dumps(config | facts | {"held_out": True} | settings))
    if done:
        lines = [
            {
                "epoch": n,
                "loss": 2 / (n * pace) ** 0.5,
                "accuracy": pace * n / (n + 1),
                "images_per_s": 900 * pace,
                **{name: values[n - 1] for name, values in dict(logged).items()},
            }
            for n in range(1, done + 1)
        ]
        run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines))
    if evaluated:
        run.save_evaluation(file_content([evaluated]))
    return folder
