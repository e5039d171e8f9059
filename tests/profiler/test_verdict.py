"""The bottleneck and the recommendation, on given figures."""

import random

import pytest

from fastaug.profiler.output.table import figure
from fastaug.profiler.results import OWN, Row
from fastaug.profiler.timing import Speed
from fastaug.profiler.verdict import could_gain, find_bottleneck, pairs_to_try, recommend

USUAL = ("stream", "numba")


def row(stage, pipeline, backend, rate, spread=0.01):
    return Row(stage, pipeline, backend, Speed(rate, rate * (1 - spread), rate * (1 + spread), 0.0))


def stages(loader, augmentation, step, transform=None, spread=0.01):
    return [
        row("loader", "stream", None, loader, spread),
        row("augmentation", None, "numba", augmentation, spread),
        *([row("transform", None, "numba", transform, spread)] if transform else []),
        row("step", None, "numba", step, spread),
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (stages(1e5, 1e4, 100, 1e6), "step"),
        (stages(100, 1e4, 1000, 1e6), "loader"),
        (stages(1e5, 1000, 900, 1e6), "augmentation"),  # the step is slowest only because of its views
        (stages(900, 1000, 5000), "augmentation"),  # the loader is slowest only because of its transform
        (stages(900, 1000, 700), "step"),  # a step that makes no views has nothing taken off
    ],
)
def test_the_bottleneck_is_the_costliest_stage(rows, expected):
    found = find_bottleneck(rows, *USUAL)
    assert (found.stage, found.level_with) == (expected, [])


def test_no_work_is_counted_twice():
    reading, cropping, views, network = 3e-4, 1e-5, 2e-4, 1e-3
    rows = stages(1 / (reading + cropping), 1 / (cropping + views), 1 / (views + network), 1 / cropping)
    expected = {"loader": reading, "augmentation": cropping + views, "step": network}
    assert find_bottleneck(rows, *USUAL).seconds_per_image == pytest.approx(expected)


@pytest.mark.parametrize("rows", [stages(100, 1e6, 103, spread=0), stages(100, 1e6, 130, spread=0.2)])
def test_stages_within_the_noise_are_named_together(rows):
    found = find_bottleneck(rows, *USUAL)
    assert (found.stage, found.level_with) == ("loader", ["step"])


def with_rival(alone, whole, spread=0.01, pipeline="dali"):
    return [
        *stages(100, 1e4, 1000),
        row("loader", pipeline, None, alone),
        Row("loader", "ffcv", reason="absent"),
        row("whole", *USUAL, 90, spread),
        row("whole", pipeline, "numba", whole, spread),
    ]


def test_a_clear_gain_is_recommended():
    advice = recommend([*with_rival(300, 225), row("whole", "stream", "kornia", 50)], *USUAL)
    assert advice.flags == ["--pipeline", "dali", "--backend", "numba"]
    assert advice.loader_arguments == {"pipeline": "dali"} and advice.gain == pytest.approx(2.5)


@pytest.mark.parametrize(
    "rows",
    [
        with_rival(300, 93, spread=0),
        with_rival(300, 120, spread=0.2),
        with_rival(100, 200),
        with_rival(300, 200, pipeline=OWN),
    ],
    ids=["under the margin", "rounds overlap", "no part explains it", "not a pipeline"],
)
def test_otherwise_the_usual_pair_stays(rows):
    advice = recommend(rows, *USUAL)
    assert (advice.pipeline, advice.backend, advice.gain) == (*USUAL, None)


def test_noise_alone_is_seldom_recommended():
    generator = random.Random(0)

    def noisy(stage, pipeline, backend):
        return Row(stage, pipeline, backend, Speed.of([generator.uniform(70, 130) for _ in range(5)], 0))

    def rows():
        pipelines = ("stream", "resident", "dali", "ffcv")
        return [noisy(stage, name, "numba") for name in pipelines for stage in ("loader", "whole")]

    assert sum(recommend(rows(), *USUAL).gain is not None for _ in range(1000)) <= 1


def test_the_pairs_change_one_part_or_join_the_fastest():
    rows = [*with_rival(300, 0.1), row("augmentation", None, "dali", 1e5), row("loader", OWN, None, 1e9)]
    assert pairs_to_try(rows, *USUAL) == [USUAL, ("dali", "numba"), ("stream", "dali"), ("dali", "dali")]


def test_a_gain_needs_a_share_of_the_time():
    assert could_gain(stages(1000, 1000, 1), *USUAL, 30) and not could_gain(stages(1000, 1000, 1), *USUAL, 20)


def test_figures_have_three_digits():
    values = (0.012345, 1.0, 67.14, 99.97, 172.4, 1234567)
    assert list(map(figure, values)) == ["0.0123", "1.00", "67.1", "100", "172", "1,230,000"]
