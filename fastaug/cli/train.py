"""`fastaug train`."""

import shlex
from dataclasses import dataclass

from fastaug.evaluation import describe, evaluate_runs, read_evaluations
from fastaug.training.config import TrainConfig
from fastaug.training.distributed import on_any_rank
from fastaug.training.own_models import is_import_path
from fastaug.training.runs import Run
from fastaug.training.trainer import train

_QUICK_SAMPLES = 1000


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a classifier. On real data the defaults are the AugRmixAT paper's recipe."""

    def run(self) -> None:
        run = Run(train(self))
        if on_any_rank(not run.evaluation.exists()):
            evaluate_runs(
                [run.folder],
                measures=("clean", "pgd20"),
                limit=min(self.limit or _QUICK_SAMPLES, _QUICK_SAMPLES),
                model=self.model,
                batch_size=self.batch_size,
                device=self.device,
                pipeline=self.pipeline,
            )
        print(describe(read_evaluations(run.evaluation)[0]))
        own_model = ["--model", str(self.model)] if is_import_path(self.model or "") else []
        print("For every measure, run:", shlex.join(["fastaug", "eval", str(run.folder), *own_model]))
