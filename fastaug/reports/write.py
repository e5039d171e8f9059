"""Writing a report's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from fastaug.common.files import replacing
from fastaug.reports import plots
from fastaug.reports.build import compose
from fastaug.reports.formats import csv as spreadsheet
from fastaug.reports.formats import html as page
from fastaug.reports.formats import latex, markdown
from fastaug.reports.runs import read_entries


def write_report(
    runs: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str], *, title: str = "Robustness report"
) -> Path:
    """Write report.html, .md, .tex and .csv, and the Markdown's plots, into `out`. Returns the page.

    The same runs give the same bytes, and no file holds an absolute path.
    """
    entries, folder = read_entries(runs), Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a report needs a folder")
    document = compose(title, entries)
    contents = {
        "report.html": page.render(document),
        "report.md": markdown.render(document),
        "report.tex": latex.render(document),
        "report.csv": spreadsheet.render(entries),
        **{
            f"{each.key}.svg": plots.svg(each.panels, each.plotted)
            for each in document.sections
            if each.panels
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content.encode())
    return folder / "report.html"
