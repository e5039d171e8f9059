"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator, Sequence

from fastaug.reports.document import Cell, Document, Section, Table
from fastaug.reports.text import printable

# The last three would start an emoji or a link, or end a heading.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=\S)|(?<=www)\.|#(?!\d)")


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable(text))


def _cell(cell: Cell) -> str:
    text = f"**{_escaped(cell.text)}**" if cell.best else _escaped(cell.text)
    mark = f"<sup>({cell.mark})</sup>" if cell.mark else ""
    return text + mark + (f" <sub>{cell.interval}</sub>" if cell.interval else "")


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _listed(notes: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(note)}" for note in notes)


def _table(table: Table) -> str:
    titles = [
        "<br>".join(_escaped(part) for part in (column.group, column.title) if part)
        for column in table.columns
    ]
    lines = [
        _row([table.corner, *titles]),
        _row([":--", *("--:" if column.numeric else ":--" for column in table.columns)]),
        *(_row([_escaped(table.heading(subject)), *map(_cell, cells)]) for subject, cells in table.rows),
    ]
    return "\n".join(lines)


def _blocks(section: Section) -> Iterator[str]:
    yield f"## {section.title}"
    yield _escaped(section.introduction)
    for table in section.tables:
        yield f"{_escaped(table.caption)}:"
        yield _table(table)
        yield _listed(table.notes)
    if section.panels:
        yield f"![{section.title}]({section.key}.svg)"
    yield from map(_escaped, section.notes)


def render(document: Document) -> str:
    blocks = [f"# {_escaped(document.title)}", _escaped(document.introduction), _listed(document.cautions)]
    blocks += [block for section in document.sections for block in _blocks(section)]
    return "\n\n".join(filter(None, blocks)) + "\n"
