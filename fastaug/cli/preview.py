"""`fastaug preview`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from fastaug.common import checks
from fastaug.preview import grid, views


@dataclass(frozen=True)
class Preview:
    """Save a labelled grid of clean, AugMix, mixed, adversarial and DualAug views."""

    data: str | None = None
    """A path or a data set's name. By default the run's data, or else the synthetic set."""
    run_folder: Annotated[Path | None, arg(name="run")] = None
    """A run, whose model is attacked and scores DualAug's views. Without one, the model is untrained."""
    model: str | None = None
    """For a run of your own model, its import path, module:callable."""
    out: Path = Path("preview.png")
    """The PNG file. Only an earlier preview is ever replaced."""
    split: str | None = None
    """train, val or test. By default the training split."""
    count: int = 8
    """Images to show, up to 64."""
    size: int | None = None
    """Resize the shorter side to this and centre-crop. By default as in the run, or at most 224."""
    eps: Annotated[str | None, arg(metavar="NUMBER")] = None
    """Radius of the attack, for pixels in [0, 1]. By default the run's, or 0.031."""
    seed: int = 0
    """Picks the images and every draw."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""

    def run(self) -> None:
        out = self.out.expanduser()
        grid.check_free(out)
        rows = views.views(
            self.data,
            self.run_folder,
            model=self.model,
            split=self.split,
            count=self.count,
            size=self.size,
            eps=None if self.eps is None else checks.pixel_distance("eps", self.eps),
            seed=self.seed,
            device=self.device,
        )
        grid.save(rows, out)
        untrained = ". The model is untrained; --run gives a trained one" if self.run_folder is None else ""
        print(f"Wrote {out}{untrained}")
