"""`fastaug report`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional


@dataclass(frozen=True)
class Report:
    """Compare runs on one HTML page, and export its tables as Markdown, LaTeX and CSV."""

    runs: Positional[list[Path]]
    """Run folders, in the order of the rows. Their figures come from `fastaug eval`."""
    out: Path = Path("report")
    """The folder to write to. An earlier report there is replaced."""
    title: str = "Robustness report"
    """The heading of the page."""

    def run(self) -> None:
        from fastaug.reports import write_report
        from fastaug.reports.text import printable

        page = write_report(self.runs, self.out, title=self.title)
        print(f"Wrote {printable(str(page))}, with report.md, report.tex and report.csv beside it")
