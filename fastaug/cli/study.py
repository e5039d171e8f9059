"""`fastaug study`."""

from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional, Suppress

from fastaug.augment import checks
from fastaug.evaluation import check_corruptions, evaluate_runs
from fastaug.evaluation.measuring import GENERATED
from fastaug.training.config import TrainConfig
from fastaug.training.distributed import is_main
from fastaug.training.recipes import RECIPES
from fastaug.training.trainer import train


@dataclass(frozen=True)
class Study(TrainConfig):
    """Train and evaluate every run of a recipe, and write the report. The same command resumes it."""

    recipe: Positional[str] = "small"
    """cifar10, cifar100, tiny-imagenet, lambda-sweep or small."""
    out: Path | None = None
    """Gets the report, and a folder for each run. By default runs/RECIPE."""
    corruptions: str = GENERATED
    """A folder of CIFAR-10-C, CIFAR-100-C or Tiny-ImageNet-C, or "generated"."""
    method: Suppress[str] = TrainConfig.method
    lambda1: Suppress[float] = TrainConfig.lambda1
    lambda2: Suppress[float] = TrainConfig.lambda2
    beta: Suppress[float] = TrainConfig.beta

    def run(self) -> None:
        recipe = RECIPES[checks.choice("recipe", self.recipe, RECIPES)]
        check_corruptions(self.corruptions, self.resolved().data, self.size)  # not after days of training
        out = self.out or Path("runs", self.recipe)
        folders = [train(replace(self, out=out / name, **row)) for name, row in recipe.rows.items()]
        limits = [limit for limit in (self.limit, recipe.evaluated) if limit]
        evaluate_runs(
            folders,
            limit=min(limits, default=None),
            corruptions=self.corruptions,
            corruption_limit=recipe.corrupted and min(recipe.corrupted, *limits),
            model=self.model,
            batch_size=self.batch_size,
            device=self.device,
            pipeline=self.pipeline,
        )
        if is_main():
            from fastaug.reports import write_report

            print("The report is", write_report(folders, out, title=f"The {self.recipe} study"))
