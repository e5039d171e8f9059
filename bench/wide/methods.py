"""Every method's step, beside the best of stock PyTorch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench.harness.costs import peak_mebibytes, share_of_ceiling
from bench.harness.step_cases import Case
from bench.harness.timing import Row, Setting, race_apart
from bench.headline.step import with_share
from bench.peers import training
from fastaug.training.learner import training_on
from fastaug.training.registry import METHODS

_USUAL = {"cpu": ("wrn-10-1", 128), "cuda": ("preact-resnet18", 128)}  # for every method
_OTHERS = {  # for AugRmixAT
    "cpu": [
        ("preact-resnet18", 32, (32, 32)),
        ("wrn-10-1", 1, (32, 32)),
        ("wrn-10-1", 1024, (32, 32)),
        ("wrn-10-1", 32, (64, 64)),
        ("wrn-10-1", 32, (33, 47)),
        ("resnet18", 4, (224, 224)),
    ],
    "cuda": [
        ("wrn-34-10", 128, (32, 32)),
        ("preact-resnet18", 1, (32, 32)),
        ("preact-resnet18", 1024, (32, 32)),
        ("preact-resnet18", 128, (64, 64)),
        ("preact-resnet18", 128, (33, 47)),
        ("resnet50", 32, (224, 224)),
    ],
}
_GPU_TARGET = 2.0


def _row(case: Case) -> Row:
    device = case.setting.device
    peers = {name: partial(case.peer, style) for name, style in training.styles(device).items()}
    peers[training.PUBLISHED] = partial(case.peer, training.Style())
    headline = (device.type, case.method, case.batch_size, case.sides) == ("cuda", "augrmixat", 128, (32, 32))
    row = race_apart(
        f"{case.method}, {case.title}",
        case.ours,
        peers,
        case.setting,
        check=case.check,
        target=_GPU_TARGET if headline else 1.0,
        warm_up=case.warm_up,
        rounds=3,
    )
    facts = {
        "Ratio to the published loop": row.ours.images_per_s / row.peers[training.PUBLISHED].images_per_s,
        "Peak MiB": peak_mebibytes(case.ours(graphs="off", compile="off"), device),
        "Stock's, eager": peak_mebibytes(case.peer(training.eager(device)), device),
    }
    share = share_of_ceiling(row.ours, peers["stock, eager"](), device, case.precision)
    return with_share(replace(row, facts=facts), share)


def rows(setting: Setting) -> Iterator[Row]:
    kind = setting.device.type
    cases = [Case(setting, method, *_USUAL[kind]) for method in METHODS]
    cases[1:1] = [Case(setting, "augrmixat", *other) for other in _OTHERS[kind]]
    with training_on(setting.device):
        yield from map(_row, cases)
