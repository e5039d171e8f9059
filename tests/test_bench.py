"""The benchmarks time fairly, and their peers do the work that they stand for."""

import weakref

import pytest
import torch

import fastaug as fa
from bench.harness import timing
from bench.harness.costs import peak_mebibytes
from bench.harness.step_cases import Case
from bench.harness.timing import Setting
from bench.peers import training
from fastaug.training.registry import METHODS
from tests.training.models import batch, seeded, with_bn


@pytest.mark.parametrize("name", METHODS)
def test_each_method_has_a_peer_that_learns(name, device, real_data):
    case = Case(Setting(device, real_data("cifar10-jpeg").parent, 0), name, "wrn-10-1", 8)
    learner, fed = case.learner(compile="off"), case.fed()
    loop = training.Loop(name, learner.method, learner.network, training.eager(device, "fp32"))
    loop(dict(fed.views), fed.labels)
    learnt, before = (each.state_dict().values() for each in (loop.model, learner.network))
    assert not all(map(torch.equal, learnt, before))
    assert all(weight.isfinite().all() for weight in learnt)


@pytest.mark.parametrize("loss", ["ce", "cw"])
def test_the_plain_attack_takes_our_step(loss):
    model, (images, labels) = seeded(with_bn).double(), batch()
    ours = fa.PGD(0.03, 0.03, 1, loss, random_start=False)(model, images.double(), labels)
    plain = training.attack(model, images.double(), labels, loss, eps=0.03, step_size=0.03, steps=1)
    torch.testing.assert_close(plain, ours)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.real_gpu])])
def test_peak_memory_counts_what_is_held_at_once(kind):
    device = torch.device(kind)

    def work():
        for _ in range(3):
            torch.ones(2**20, device=device).neg()

    assert peak_mebibytes(work, device) == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize("cost", [0.001, 0.07, 3.0])
def test_a_round_lasts_its_time_though_a_gpu_takes_work_at_once(cost, monkeypatch):
    host = device = 0.0  # their clocks
    waits = []

    def work():
        nonlocal host, device
        host += 1e-5
        device = max(device, host) + cost
        return 10

    def synchronize(_):
        nonlocal host
        waits.append(host := device)

    monkeypatch.setattr(timing, "perf_counter", lambda: host)
    monkeypatch.setattr(timing, "synchronize", synchronize)
    images, elapsed = timing.timed(work, 1.0, torch.device("cuda"))
    assert 1.0 <= elapsed <= 1.001 + cost and len(waits) <= 12
    assert images / elapsed == pytest.approx(10 / cost, rel=0.001)


@pytest.mark.gpu
def test_large_contenders_are_never_on_a_gpu_together():
    alive = weakref.WeakSet()

    def build():
        assert not alive

        def work():
            return int(work in alive)  # which makes it a reference cycle

        alive.add(work)
        return work

    assert len(timing.speeds_apart([build] * 3, 0, torch.device("cuda"))) == 3 and not alive
