"""The report's tables as a LaTeX document, from which each table can be copied."""

import re
from collections.abc import Iterator, Sequence

from fastaug.reports.document import Cell, Document, Section, Table
from fastaug.reports.text import printable

_ESCAPES = str.maketrans(
    {
        **{special: f"\\{special}" for special in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",
        "]": "{]}",
        "\N{EN DASH}": r"\textendash{}",
        "ε": r"$\epsilon$",
        "λ": r"$\lambda$",
        "₁": r"\textsubscript{1}",
        "₂": r"\textsubscript{2}",
    }
)
_LIGATURE = re.compile(r"([-,])(?=\1)")
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=18mm]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{lmodern}
\else
  \usepackage{fontspec} % For names in other scripts, choose a font that has them with \setmainfont.
\fi
\raggedright
\setlength{\parskip}{4pt}
\setlength{\tabcolsep}{4pt}
% A figure above its interval, and a table shrunk to the page if need be.
\newcommand{\estimate}[2]{\begin{tabular}[t]{@{}r@{}}#1\\[-3pt]{\tiny #2}\end{tabular}}
\newcommand{\fitted}[1]{\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%
  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}}"""


def _escaped(text: str) -> str:
    return _LIGATURE.sub(r"\1\\/", printable(text).translate(_ESCAPES))


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{_escaped(cell.text)}}}" if cell.best else _escaped(cell.text)
    text += rf"\textsuperscript{{({cell.mark})}}" if cell.mark else ""
    return rf"\estimate{{{text}}}{{{_escaped(cell.interval)}}}" if cell.interval else text


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _groups(table: Table) -> Iterator[str]:
    yield _row(["", *(rf"\multicolumn{{{span}}}{{c}}{{{_escaped(name)}}}" for name, span in table.groups)])
    first = 2
    for name, span in table.groups:
        if name:
            yield rf"\cmidrule(lr){{{first}-{first + span - 1}}}"
        first += span


def _table(table: Table) -> Iterator[str]:
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    yield rf"{{\small\textbf{{{_escaped(table.caption)}}}\par\nopagebreak"
    yield rf"\fitted{{\begin{{tabular}}{{l{alignment}}}"
    yield r"\toprule"
    if table.groups:
        yield from _groups(table)
    yield _row([table.corner, *(_escaped(column.title) for column in table.columns)])
    yield r"\midrule"
    for subject, cells in table.rows:
        yield _row([_escaped(table.heading(subject)), *map(_cell, cells)])
    yield r"\bottomrule"
    yield r"\end{tabular}}\par"
    yield from (rf"{{\footnotesize {_escaped(note)}\par}}" for note in table.notes)
    yield "}\\medskip\n"


def _section(section: Section) -> Iterator[str]:
    yield rf"\section*{{{_escaped(section.title)}}}"
    yield _escaped(section.introduction) + r"\par\nopagebreak"
    for table in section.tables:
        yield from _table(table)
    yield from (_escaped(note) + "\n" for note in section.notes)


def _stand_ins(body: str) -> Iterator[str]:
    """pdfLaTeX stops at a character that it does not know, so each such one prints as its code point."""
    for letter in sorted(letter for letter in set(body) if not letter.isascii()):
        code = f"{ord(letter):04X}"
        yield (
            rf"\ifPDFTeX\ifcsname u8:\detokenize{{{letter}}}\endcsname\else"
            rf"\DeclareUnicodeCharacter{{{code}}}{{{{[U+{code}]}}\allowbreak}}\fi\fi"
        )


def render(document: Document) -> str:
    paragraphs = [_escaped(text) + "\n" for text in (document.introduction, *document.cautions)]
    tables = [line for section in document.sections if section.tables for line in _section(section)]
    body = "\n".join([rf"\section*{{\LARGE {_escaped(document.title)}}}", *paragraphs, *tables])
    return "\n".join([_PREAMBLE, *_stand_ins(body), r"\begin{document}", body, r"\end{document}", ""])
