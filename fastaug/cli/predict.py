"""`fastaug predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fastaug.common.files import check_free
from fastaug.deployment.predict import guesses, write_guesses
from fastaug.runs.folder import Run, load_model


@dataclass(frozen=True)
class Predict:
    """Label images with a run's model, into a CSV file with the columns file, class and probability."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """The run folder."""
    images: Annotated[Positional[str], arg(metavar="PATH")]
    """An image, a folder with images at any depth, or any other data set."""
    out: Path = Path("guesses.csv")
    """The file to write."""
    overwrite: bool = False
    """Replace that file if it exists."""
    skip_unreadable: bool = False
    """List a damaged file with no class, instead of stopping."""
    pixel_range: tuple[float, float] | None = None
    """The stored values that mean black and white. By default the run's own."""
    model: str | None = None
    """For a run of your own model, its import path, module:callable."""
    batch_size: int = 64
    """Images in each pass."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""

    def run(self) -> None:
        settings, model = Run(self.folder).settings(), load_model(self.folder, self.model)
        check_free(self.out, self.overwrite)
        rows = guesses(
            model,
            self.images,
            channels=settings["channels"],
            pixel_range=self.pixel_range or settings["pixel_range"],
            **{name: getattr(self, name) for name in ("skip_unreadable", "batch_size", "device")},
        )
        print(f"Wrote {self.out}: {write_guesses(rows, self.out):,} images")
