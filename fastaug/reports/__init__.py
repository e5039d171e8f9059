"""Comparing runs: one HTML page, and the same tables as Markdown, LaTeX and CSV."""

from fastaug.reports.write import write_report

__all__ = ["write_report"]
