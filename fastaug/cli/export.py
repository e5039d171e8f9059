"""`fastaug export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fastaug.common import checks
from fastaug.common.files import check_free
from fastaug.deployment.export import export
from fastaug.runs.folder import Run, load_model


@dataclass(frozen=True)
class Export:
    """Write a run's model, with its class names and preprocessing, to a file that needs no fastaug."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """The run folder."""
    out: Path = Path("model.onnx")
    """Ends in .onnx, in .pt2 for torch.export, or in .safetensors for timm's or torchvision's weights."""
    overwrite: bool = False
    """Replace that file if it exists."""
    model: str | None = None
    """For a run of your own model, its import path, module:callable."""
    sides: tuple[int, int] | None = None
    """The height and width of the input. By default those that the run was trained at."""

    def run(self) -> None:
        settings, model = Run(self.folder).settings(), load_model(self.folder, self.model)
        check_free(self.out, self.overwrite)
        if not all(sides := self.sides or settings["sides"] or (settings["size"],) * 2):
            raise ValueError(
                f"{self.folder} does not say how large its images were; give --sides HEIGHT WIDTH"
            )
        height, width = (checks.integer("sides", side) for side in sides)
        gap = export(model, settings, (height, width), self.out)
        pixels = "normalised as its metadata says" if self.out.suffix == ".safetensors" else "in [0, 1]"
        print(f"Wrote {self.out}. It takes (N, {settings['channels']}, {height}, {width}) pixels {pixels}.")
        print(f"Its logits are within {gap:.1e} of the run's. Its metadata has classes and preprocessing.")
