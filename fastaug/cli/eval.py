"""`fastaug eval`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from fastaug.training.evaluation import describe, evaluate_run
from fastaug.training.runs import Run


@dataclass(frozen=True)
class Eval:
    """Measure a run's clean and PGD-20 accuracy, and write them to its eval.json."""

    folder: Positional[Path]
    """The run folder."""
    data: str | None = None
    """By default the data that the run was trained on. Its held-out split is used, if it has one."""
    limit: int | None = None
    """Use a class-balanced subset of this many images."""
    eps: float | None = None
    """Radius of the attack, for pixels in [0, 1]. By default the run's."""
    batch_size: int = 128
    """Images attacked at once. It does not affect the attack's draws."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""
    pipeline: str = "auto"
    """auto, resident, stream, dali or ffcv."""

    def run(self) -> None:
        results = evaluate_run(
            self.folder,
            self.data,
            limit=self.limit,
            eps=self.eps,
            batch_size=self.batch_size,
            device=self.device,
            pipeline=self.pipeline,
        )
        print(describe(results))
        Run(self.folder).save_evaluation(results)
