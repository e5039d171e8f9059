"""`fastaug train`."""

import shlex
from dataclasses import dataclass

from fastaug.common.ranks import on_any_rank
from fastaug.evaluation import describe, evaluate_runs, read_evaluations
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.models.custom import is_import_path
from fastaug.runs.folder import Run
from fastaug.training.options import TrainConfig
from fastaug.training.trainer import train

_QUICK_SAMPLES = 1000


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a classifier. What is not given comes from the recipe, by default that of the method's paper."""

    def run(self) -> None:
        run = Run(train(self))
        if on_any_rank(not run.evaluation.exists()):
            evaluate_runs(
                [run.folder],
                measures=("clean", "pgd20"),
                limit=min(self.limit or _QUICK_SAMPLES, _QUICK_SAMPLES),
                model=self.model,
                batch_size=min(self.batch_size or BATCH_SIZE, BATCH_SIZE),
                device=self.device,
                pipeline=self.pipeline,
            )
        print(describe(read_evaluations(run.evaluation)[0]))
        own_model = ["--model", str(self.model)] if is_import_path(self.model or "") else []
        print("For every measure, run:", shlex.join(["fastaug", "eval", str(run.folder), *own_model]))
