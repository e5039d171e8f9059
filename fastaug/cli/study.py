"""`fastaug study`."""

from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional, Suppress

from fastaug.common import checks
from fastaug.common.ranks import is_main
from fastaug.evaluation import DEFAULT_MEASURES, check_corruptions, evaluate_runs
from fastaug.evaluation.api import BATCH_SIZE
from fastaug.evaluation.suite import GENERATED
from fastaug.training.options import TrainConfig
from fastaug.training.recipes import RECIPES
from fastaug.training.spec import resolve
from fastaug.training.trainer import train


@dataclass(frozen=True)
class Study(TrainConfig):
    """Train and evaluate every run of a recipe, and write the report. The same command resumes it."""

    recipe: Positional[str] = "small"
    """Such as cifar10, lambda-sweep, small, dualaug-cifar10, fixmatch-250 or dualaug-small."""
    out: Path | None = None
    """Gets the report, and a folder for each run. By default runs/RECIPE."""
    corruptions: str | None = None
    """A folder of CIFAR-10-C, CIFAR-100-C or Tiny-ImageNet-C, or "generated" as for AugRmixAT's recipes."""
    method: Suppress[str | None] = None
    lambda1: Suppress[float] = TrainConfig.lambda1
    lambda2: Suppress[float] = TrainConfig.lambda2
    beta: Suppress[float] = TrainConfig.beta

    def run(self) -> None:
        recipe = RECIPES[checks.choice("recipe", self.recipe, RECIPES)]
        out = self.out or Path("runs", self.recipe)
        configs = [replace(self, out=out / name, **row) for name, row in recipe.rows.items()]
        first, *_ = map(resolve, configs)  # every mistake now, and not after days of training
        corruptions = self.corruptions or (GENERATED if recipe.robustness else None)
        if corruptions:
            check_corruptions(corruptions, first.data, first.size)
        folders = [train(config) for config in configs]
        limits = [limit for limit in (self.limit, recipe.evaluated) if limit]
        evaluate_runs(
            folders,
            measures=DEFAULT_MEASURES if recipe.robustness else ("clean",),
            limit=min(limits, default=None),
            corruptions=corruptions,
            corruption_limit=recipe.corrupted and min(recipe.corrupted, *limits),
            model=self.model,
            batch_size=min(first.batch_size, BATCH_SIZE),
            device=self.device,
            pipeline=self.pipeline,
        )
        if is_main():
            from fastaug.reports import write_report

            print("The report is", write_report(folders, out, title=f"The {self.recipe} study"))
