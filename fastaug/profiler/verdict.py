"""From the figures to the bottleneck and the recommendation."""

from collections.abc import Sequence
from typing import NamedTuple

from fastaug.profiler.results import OWN, Bottleneck, Recommendation, Row, speed_of, timed_rows
from fastaug.profiler.timing import Speed

MARGIN = 0.05  # a smaller difference counts as noise, however steady the rounds were


class _Cost(NamedTuple):
    """Seconds for an image."""

    usual: float = 0.0
    least: float = 0.0
    most: float = 0.0

    def less(self, other: "_Cost") -> "_Cost":
        parts = self.usual - other.usual, self.least - other.most, self.most - other.least
        return _Cost(*(max(part, 0.0) for part in parts))


def _cost(speed: Speed | None) -> _Cost:
    return _Cost(1 / speed.images_per_s, 1 / speed.fastest, 1 / speed.slowest) if speed else _Cost()


def is_faster(one: Speed | None, other: Speed | None) -> bool:
    """Beyond the noise: by the margin, and in its slowest round than the other in its fastest."""
    if one is None or other is None:
        return False
    return one.slowest > other.fastest and one.images_per_s > (1 + MARGIN) * other.images_per_s


def find_bottleneck(rows: Sequence[Row], pipeline: str, backend: str) -> Bottleneck:
    """The loader's figure includes its transform and the step's its views; both count as augmentation."""
    augmentation = _cost(speed_of(rows, "augmentation", backend=backend))
    in_loader, in_step = augmentation, _Cost()
    if transform := speed_of(rows, "transform"):  # timed only for a method that makes views
        in_loader = _cost(transform)
        in_step = augmentation.less(in_loader)
    costs = {
        "loader": _cost(speed_of(rows, "loader", pipeline)).less(in_loader),
        "augmentation": augmentation,
        "step": _cost(speed_of(rows, "step")).less(in_step),
    }
    stage = max(costs, key=lambda name: costs[name].usual)
    level_with = [
        name
        for name, cost in costs.items()
        if name != stage
        and (cost.most >= costs[stage].least or (1 + MARGIN) * cost.usual >= costs[stage].usual)
    ]
    return Bottleneck(stage, level_with, {name: cost.usual for name, cost in costs.items()})


def could_gain(rows: Sequence[Row], pipeline: str, backend: str, step_images_per_s: float) -> bool:
    """Whether a loader and an augmentation that took no time at all would show beside such a step."""
    loader, augmentation = speed_of(rows, "loader", pipeline), speed_of(rows, "augmentation", backend=backend)
    return (_cost(loader).usual + _cost(augmentation).usual) * step_images_per_s > MARGIN


def pairs_to_try(rows: Sequence[Row], pipeline: str, backend: str) -> list[tuple[str, str]]:
    """This pair, each change of one of its two, and the two that were fastest alone."""
    pipelines = {str(row.pipeline): speed.images_per_s for row, speed in timed_rows(rows, "loader")}
    backends = {str(row.backend): speed.images_per_s for row, speed in timed_rows(rows, "augmentation")}
    pipelines.pop(OWN, None)
    pairs = [
        (pipeline, backend),
        *((other, backend) for other in pipelines),
        *((pipeline, other) for other in backends),
        (max(pipelines, key=pipelines.__getitem__), max(backends, key=backends.__getitem__)),
    ]
    return list(dict.fromkeys(pairs))


def recommend(rows: Sequence[Row], pipeline: str, backend: str) -> Recommendation:
    """This pair, unless another is faster as a whole and a part of it that is faster alone explains that."""
    usual = speed_of(rows, "whole", pipeline, backend)
    loader, augmentation = speed_of(rows, "loader", pipeline), speed_of(rows, "augmentation", backend=backend)
    better = [
        (speed.images_per_s, str(row.pipeline), str(row.backend))
        for row, speed in timed_rows(rows, "whole")
        if row.pipeline != OWN
        and is_faster(speed, usual)
        and (
            is_faster(speed_of(rows, "loader", row.pipeline), loader)
            or is_faster(speed_of(rows, "augmentation", backend=row.backend), augmentation)
        )
    ]
    if usual is None or not better:
        return Recommendation(pipeline, backend, None)
    rate, *pair = max(better)
    return Recommendation(pair[0], pair[1], rate / usual.images_per_s)
