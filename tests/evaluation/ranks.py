"""Run under torchrun: several commands in one process group, then `fa.evaluate` on a model inside DDP."""

import json
import sys
import weakref

import torch
from torch.nn.parallel import DistributedDataParallel

import fastaug as fa
from fastaug.cli.main import main
from fastaug.common.ranks import process_group
from tests.evaluation.problems import EPS, Linear, problem, truly_robust

with process_group():
    group = weakref.ref(torch.distributed.group.WORLD)
    for arguments in json.loads(sys.argv[1]):
        assert main(arguments) == 0

    images, labels, _ = problem(41)
    padded = fa.Loader((images, labels), 8, shuffle=True)  # one image goes to both ranks
    result = fa.evaluate(DistributedDataParallel(Linear()), padded, measures=["worst_case"], radii=[0.01])
    assert result.scores["worst_case"].samples == 41
    assert (result.outcomes["strong"] == truly_robust(Linear(), images, labels, EPS)).all()
    assert result.by_radius[0.01].accuracy == truly_robust(Linear(), images, labels, 0.01).mean()
assert group() is None, "its threads could abort the process as it exits"
