"""How long a run has left, though its steps may differ in cost."""

import logging
from statistics import fmean

from fastaug.common.progress import duration
from fastaug.training.learner import Learner
from fastaug.training.recovery import MOST_STEPS
from fastaug.training.registry import row_of

_EFFORT_SAMPLES = 50
logger = logging.getLogger("fastaug")


class Forecast:
    def __init__(self, learner: Learner) -> None:
        self._learner, self._is_announced = learner, False

    def _effort(self, first: int, last: int) -> float:
        """Of the steps from `first` up to `last`."""
        method, total = self._learner.method, self._learner.total_steps
        places = (first + (last - first) * (at + 0.5) / _EFFORT_SAMPLES for at in range(_EFFORT_SAMPLES))
        return (last - first) * fmean(method.effort(place / total) for place in places)

    def seconds_left(self, done: int, steps: int, seconds: float) -> float:
        """If the last `steps` of those that are `done` took these `seconds`."""
        return seconds * self._effort(done, self._learner.total_steps) / self._effort(done - steps, done)

    def announce(self, done: int, steps: int, seconds: float) -> None:
        """Only the first call logs."""
        spec = self._learner.spec
        if not self._is_announced and done < self._learner.total_steps:
            is_the_papers = "fast" in row_of(spec.task.method).reads and spec.attack.steps >= MOST_STEPS
            advice = "; --fast needs a small part of that" * (is_the_papers and not spec.task.fast)
            left = duration(self.seconds_left(done, steps, seconds))
            logger.info("The training will take about %s more%s", left, advice)
        self._is_announced = True
