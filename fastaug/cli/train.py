"""`fastaug train`."""

from dataclasses import dataclass

from fastaug.training.config import TrainConfig
from fastaug.training.evaluation import describe, evaluate_run
from fastaug.training.runs import Run
from fastaug.training.trainer import train

_QUICK_SAMPLES = 1000


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a classifier. On real data the defaults are the AugRmixAT paper's recipe."""

    def run(self) -> None:
        run = Run(train(self))
        results = evaluate_run(
            run.folder,
            limit=min(self.limit or _QUICK_SAMPLES, _QUICK_SAMPLES),
            batch_size=self.batch_size,
            device=self.device,
            pipeline=self.pipeline,
        )
        print(describe(results))
        if not run.evaluation.exists():
            run.save_evaluation(results)
        if results["samples"] == _QUICK_SAMPLES:
            print(f"For all the images, run: fastaug eval {run.folder}")
