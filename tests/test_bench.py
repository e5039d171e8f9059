"""The peers of the step benchmarks must do the work that they stand for."""

import pytest
import torch

import fastaug as fa
from bench.harness.costs import peak_mebibytes
from bench.harness.step_cases import Case
from bench.harness.timing import Setting
from bench.peers import training
from fastaug.training.registry import METHODS
from tests.training.models import batch, seeded, with_bn


@pytest.mark.parametrize("name", METHODS)
def test_each_method_has_a_peer_that_learns(name, device, real_data):
    case = Case(Setting(device, real_data("cifar10-jpeg").parent, 0), name, "wrn-10-1", 8)
    learner, (images, labels, _) = case.learner(compile="off"), case.batch
    loop = training.Loop(name, learner.method, learner.network, training.eager(device, "fp32"))
    loop(images, images, labels)
    learnt, before = (each.state_dict().values() for each in (loop.model, learner.network))
    assert not all(map(torch.equal, learnt, before))
    assert all(weight.isfinite().all() for weight in learnt)


@pytest.mark.parametrize("loss", ["ce", "cw"])
def test_the_plain_attack_takes_our_step(loss):
    model, (images, labels) = seeded(with_bn).double(), batch()
    ours = fa.PGD(0.03, 0.03, 1, loss, random_start=False)(model, images.double(), labels)
    plain = training.attack(model, images.double(), labels, loss, eps=0.03, step_size=0.03, steps=1)
    torch.testing.assert_close(plain, ours)


def test_peak_memory_counts_what_is_held_at_once(device):
    def work():
        for _ in range(3):
            torch.ones(2**20, device=device).neg()

    assert peak_mebibytes(work, device) == pytest.approx(8, abs=0.01)
