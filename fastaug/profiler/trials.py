"""Starting and checking every route through a workload, and then timing them."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from time import perf_counter

import torch

from fastaug.augment import image_checks
from fastaug.common.ranks import on_any_rank, summed, world_size
from fastaug.kernels.dispatch import BACKENDS
from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch
from fastaug.pipelines.engines.select import PIPELINES
from fastaug.profiler import verdict, verify
from fastaug.profiler.results import OWN, Row
from fastaug.profiler.rounds import Route, endless, rates, sustained, synchronize
from fastaug.profiler.user_inputs import OwnLoader
from fastaug.profiler.workload import MEMORY, Workload
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.learner import Learner

_LONGEST_CALL = 3.0  # seconds for one batch on a CPU, unless more are asked for
_GROWTH = 4  # of the batch, while looking for the largest that takes no longer than that
_SMALLEST_BATCH = 2  # that BN allows
_CHECKED_BY_KORNIA = 8  # images, since it takes seconds for a batch of photographs
logger = logging.getLogger("fastaug")


@dataclass
class _Trial:
    row: Row
    route: Route | None = None
    start_up: float = 0.0


def _first_batch(route: Route) -> Batch:
    with closing(route.epoch()) as batches:
        return next(batches)


def _on_cpu(batch: Batch) -> Batch:
    views = {name: view.cpu() for name, view in batch.views.items()}
    return Batch(views, batch.labels.cpu(), Draws(0, batch.draws.ids.cpu()))


def _usual_first(usual: str, everything: Sequence[str], setting: str) -> list[str]:
    return [usual, *(name for name in everything if setting == "auto" and name not in (usual, "auto"))]


class Trials:
    """Building it starts the loaders, the augmentation and the step, so any error comes before the timing."""

    def __init__(self, workload: Workload, own: OwnLoader | None, seconds: float) -> None:
        self._workload, self._own, self._seconds, self._device = workload, own, seconds, workload.device
        self._feeds: dict[tuple[str, str, int], tuple[Route, float]] = {}
        self._steps: dict[str, tuple[Route, float]] = {}
        self._longest_call, self._slow_backends = max(_LONGEST_CALL, seconds), set[str]()
        self.notes = workload.notes
        spec, pipeline, backend = workload.spec, workload.pipeline, workload.backend
        with self._stopwatch() as building:
            self.learners = {backend: workload.learner(backend)}
        self._loaders = [
            self._attempt(Row("loader", name), partial(self._feed, name, backend), needed=name == pipeline)
            for name in _usual_first(pipeline, PIPELINES, spec.runtime.pipeline)
        ]
        self._augmentations = [
            self._attempt(
                Row("augmentation", None, name), partial(self._augment, name), needed=name == backend
            )
            for name in _usual_first(backend, BACKENDS, spec.runtime.backend)
        ]
        if (usual := self._augmentations[0].route) and usual.consume:
            self._augmentations.append(_Trial(Row("transform", None, backend), *self._feed(MEMORY, backend)))
        logger.info("Starting the step")
        self._step_batch, first_call, learner = spec.optimizer.batch_size, 0.0, self.learners[backend]
        if not learner.step.compile:  # which it would do again for each size
            self._step_batch, first_call = self._affordable_batch(
                "The step and the whole", lambda size: self._stepping(workload.held(size), learner)
            )
        self._held = workload.held(self._step_batch)
        self._step(backend, building() + first_call)
        is_timed = any(trial.route and trial.row.pipeline == "resident" for trial in self._loaders)
        if is_timed and workload.resident_samples < workload.loader.num_samples:
            self.notes.append(
                f"The resident pipeline held {workload.resident_samples:,} of the "
                f"{workload.loader.num_samples:,} images; its start-up grows with their number."
            )

    @contextmanager
    def _stopwatch(self) -> Iterator[Callable[[], float]]:
        """Afterwards, the function gives the seconds that the block took."""
        start = perf_counter()
        yield lambda: stop - start
        synchronize(self._device)
        stop = perf_counter()

    def _attempt(self, row: Row, start: Callable[[], tuple[Route, float]], *, needed: bool) -> _Trial:
        """A route that fails on any rank is left out on all, with the reason."""
        if row.stage != "whole":
            logger.info("Starting the %s: %s", row.stage, row.pipeline or row.backend)
        try:
            trial = _Trial(row, *start())
        except Exception as error:  # a library, a compiler or a driver may raise anything
            if needed:
                raise
            kind = "" if isinstance(error, ValueError | ImportError) else f"{type(error).__name__}: "
            trial = _Trial(replace(row, reason=kind + str(error).strip().partition("\n")[0]))
        if on_any_rank(trial.route is None) and trial.route:
            return _Trial(replace(row, reason="it failed on another rank"))
        return trial

    def _feed(self, pipeline: str, backend: str, batch_size: int | None = None) -> tuple[Route, float]:
        key = pipeline, backend, batch_size or self._workload.spec.optimizer.batch_size
        if key not in self._feeds:
            with self._stopwatch() as taken:
                feed = self._workload.feed(*key)
                for loader in feed.loaders.values():
                    loader.preload()
                _first_batch(route := self._workload.route(feed))
            verify.check_loader(feed.loader, backend)
            self._feeds[key] = route, taken()
        return self._feeds[key]

    def _warm_up(self, route: Route) -> float:
        """The seconds until compilation, cuDNN's search and graph capture are behind it."""
        calls = WARM_UP_CALLS + 2 if self._device.type == "cuda" else 1
        with self._stopwatch() as taken, closing(endless(route)) as stream:
            for batch, _ in islice(stream, calls):
                if route.consume:
                    route.consume(batch)
        return taken()

    def _augment(self, backend: str) -> tuple[Route, float]:
        workload, learner = self._workload, self.learners[self._workload.backend]
        if backend == "triton" and self._device.type != "cuda":  # though its interpreter might run
            raise ValueError("the triton back end needs a CUDA device")
        graphs = learner.step.graphs and backend != "dali"
        views = workload.views(backend, self._device, learner.precision, graphs)

        def in_batches_of(size: int) -> Route:
            return replace(workload.route(workload.feed(MEMORY, backend, size)), consume=views)

        size, first_call = self._affordable_batch(f"The {backend} back end", in_batches_of)
        if size < workload.batch_size:
            self._slow_backends.add(backend)
        route, start_up = self._feed(MEMORY, backend, size)
        route, other = replace(route, consume=views), verify.reference_for(backend)
        start_up += first_call + self._warm_up(route)
        if views and (reference := workload.views(other, torch.device("cpu"), "fp32", graphs=False)):
            batch = _first_batch(in_batches_of(min(size, _CHECKED_BY_KORNIA)) if other == "kornia" else route)
            verify.check_views(views(batch), reference(_on_cpu(batch)))
        return route, start_up

    def _stepping(self, route: Route, learner: Learner) -> Route:
        """As at the end of the training, when every part of a method is at work."""
        return replace(route, consume=partial(learner.take_step, number=learner.total_steps), lockstep=True)

    def _affordable_batch(self, what: str, in_batches_of: Callable[[int], Route]) -> tuple[int, float]:
        """The batch size, or on a CPU a smaller one if that is too slow; and the first call's time."""
        size, full, calls = _SMALLEST_BATCH, self._workload.batch_size, []

        def too_slow(route: Route, growth: float) -> bool:
            calls.append(self._warm_up(route))
            slow = calls[-1] * growth > self._longest_call
            return on_any_rank(slow) if route.lockstep else slow

        while size < full and self._device.type == "cpu":
            route, larger = in_batches_of(size), min(size * _GROWTH, full)
            if too_slow(route, larger / size) and too_slow(route, larger / size):  # a first call may compile
                self.notes.append(
                    f"{what} ran on batches of {size} and not {full}, to save time. That may understate "
                    "the speed; a larger --seconds allows larger batches."
                )
                return size, calls[0]
            size = larger
        return self._workload.spec.optimizer.batch_size, sum(calls[:1])

    def _step(self, backend: str, start_up: float = 0.0) -> tuple[Route, float]:
        if backend not in self._steps:
            with self._stopwatch() as building:
                if backend not in self.learners:
                    self.learners[backend] = self._workload.learner(backend)
            route = self._stepping(self._held, self.learners[backend])
            start_up += building() + self._warm_up(route)
            verify.check_step(self.learners[backend], _first_batch(route))
            self._steps[backend] = route, start_up
        return self._steps[backend]

    def whole(self, pipeline: str, backend: str) -> tuple[Route, float]:
        route, loading = self._feed(pipeline, backend, self._step_batch)
        stepping = self._step(backend)[1]
        return self._stepping(route, self.learners[backend]), loading + stepping

    def _own_piece(self, own: OwnLoader) -> tuple[Route, float]:
        workload, shape = self._workload, tuple(own.first.shape[1:])
        if not workload.takes_plain_batches:
            raise ValueError(f"the {workload.spec.task.method} method needs several crops of each batch")
        if shape != workload.loader.image_shape:
            raise ValueError(f"its images have shape {shape}, and the step's {workload.loader.image_shape}")
        if own.first.dtype != torch.uint8 and list(self.learners[workload.backend].method.children()):
            image_checks.unit_range(own.first)  # which augmentation and attacks need
        most = min(self._step_batch, len(own.first))
        length = own.length and own.length * math.ceil(len(own.first) / most)
        return Route(partial(own.for_step, most), length, lingers=True), own.start_up

    def _own_whole(self, own: OwnLoader) -> _Trial:
        backend = self._workload.backend
        trial = self._attempt(Row("whole", OWN, backend), partial(self._own_piece, own), needed=False)
        if trial.route:
            trial.route = self._stepping(trial.route, self.learners[backend])
            trial.start_up += self._steps[backend][1]
        return trial

    def _timed(self, title: str, trials: Sequence[_Trial]) -> list[Row]:
        logger.info(title)
        found = iter(rates(title, [each.route for each in trials if each.route], self._seconds, self._device))
        rows = []
        for trial in trials:
            row = trial.row
            if trial.route and any(map(math.isnan, rounds := next(found))):
                row = replace(row, reason="its batches ran out, and iterating over it again gave no more")
            elif trial.route:
                row = replace(row, speed=sustained(rounds, trial.start_up))
            rows.append(row)
        return rows

    def _pairs(self, rows: Sequence[Row]) -> list[tuple[str, str]]:
        pipeline, backend = self._workload.pipeline, self._workload.backend
        pairs, step = verdict.pairs_to_try(rows, pipeline, backend), self._steps[backend][0]
        with self._stopwatch() as taken:
            assert step.consume is not None
            step.consume(batch := _first_batch(step))
        seconds = summed(torch.tensor(taken())).item() / world_size()
        is_slow = seconds > self._longest_call / _GROWTH or self._step_batch < self._workload.batch_size
        rate = len(batch.draws.ids) * world_size() / seconds
        if len(pairs) > 1 and is_slow and not verdict.could_gain(rows, pipeline, backend, rate):
            self.notes.append(
                "No other pipeline or back end was timed as a whole: beside so slow a step, "
                f"none could gain {verdict.MARGIN:.0%}."
            )
            return pairs[:1]
        return pairs

    def run(self) -> list[Row]:
        own, backend = self._own, self._workload.backend
        theirs = (
            [_Trial(Row("loader", OWN), Route(own.epoch, own.length, lingers=True), own.start_up)]
            if own
            else []
        )
        rows = self._timed("Timing the loaders", self._loaders + theirs)
        # A method may draw a kernel that it has not yet compiled.
        drawing = [trial.route for trial in self._augmentations if trial.route and trial.route.consume]
        rates("Warming up", drawing, self._seconds, self._device, rounds=1)
        rows += self._timed("Timing the augmentation", self._augmentations)
        logger.info("Starting the whole")
        trials = [_Trial(Row("step", None, backend), *self._steps[backend])]
        for at, pair in enumerate(self._pairs(rows)):
            if on_any_rank(pair[1] != backend and pair[1] in self._slow_backends):
                trials.append(_Trial(Row("whole", *pair, reason="its augmentation alone takes too long")))
                continue
            # A rank that went on after a failed step would leave the others waiting in theirs.
            needed = at == 0 or world_size() > 1
            trials.append(self._attempt(Row("whole", *pair), partial(self.whole, *pair), needed=needed))
        if own:
            trials.append(self._own_whole(own))
        return rows + self._timed("Timing the step and the whole", trials)
