"""Loaders of known speed, on a clock that moves only when they say so."""

import math
from itertools import count

import pytest
import torch

from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch
from fastaug.profiler import rounds
from fastaug.profiler.rounds import Route

IMAGES = 10
BATCH = Batch({}, None, Draws(0, range(IMAGES)))


class Clock:
    now = 0.0

    def __call__(self):
        self.now += 1e-6
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(rounds, "perf_counter", clock := Clock())
    return clock


def measured(*routes):
    return [
        rounds.sustained(each, 0).images_per_s for each in rounds.rates("", routes, 1, torch.device("cpu"))
    ]


@pytest.mark.parametrize("length", [1, 4, 30, 1000])
@pytest.mark.parametrize("restart", [0, 0.05, 2])
def test_the_start_of_an_epoch_is_paid_for(clock, length, restart):
    def epoch():
        clock.sleep(restart)
        for _ in range(length):
            clock.sleep(0.002)
            yield BATCH

    truth = IMAGES * length / (restart + 0.002 * length)
    assert 0.7 * truth < measured(Route(epoch, length))[0] < 1.01 * truth


@pytest.mark.parametrize("step", [0, 0.05, 0.3, 0.45])
def test_a_burst_from_many_workers_does_not_flatter(clock, step):
    def epoch():
        start = clock.now
        for number in count():
            clock.sleep(start + 4 * (number // 8 + 1) - clock.now)  # eight workers take 4 s for a batch each
            yield BATCH

    assert measured(Route(epoch, consume=lambda *_: clock.sleep(step))) == [pytest.approx(2 * IMAGES, 0.03)]


def test_a_queue_that_fills_during_another_turn_does_not_flatter(clock):
    made_at = 0.0

    def queued():
        nonlocal made_at
        while True:
            made_at = max(made_at, clock.now - 50 * 0.01) + 0.01  # up to 50 batches ahead
            clock.sleep(made_at - clock.now)
            yield BATCH

    def slow():
        clock.sleep(5)
        yield BATCH

    assert measured(Route(slow), Route(queued)) == pytest.approx([IMAGES / 5, IMAGES / 0.01], 0.01)


def test_slow_work_gets_fewer_rounds(clock):
    def epoch():
        clock.sleep(0.01)
        yield BATCH

    routes = [Route(epoch), Route(epoch, consume=lambda *_: clock.sleep(3))]
    assert list(map(len, rounds.rates("", routes, 1, torch.device("cpu")))) == [5, 3]


def test_batches_that_run_out_give_no_figure(clock):
    once = iter([BATCH] * 3)
    route = Route(lambda: (batch for batch in once))
    assert all(map(math.isnan, rounds.rates("", [route], 0.01, torch.device("cpu"))[0]))


def test_a_stall_in_one_round_counts():
    assert rounds.sustained([100, 100, 100, 100, 1], 0).images_per_s == pytest.approx(5 / 1.04)
