import pytest

from fastaug.reports.build import compose
from fastaug.reports.formats import markdown
from fastaug.reports.runs import read_entries
from tests.reports import parsers


class Read:
    """A report's text and tables by section, from its Markdown. Nothing is drawn, which keeps it quick."""

    def __init__(self, *folders):
        self.document = compose("Report", read_entries(folders))
        self.text, self.tables, section = {}, {}, None
        for block in parsers.markdown(markdown.render(self.document)).find("body"):
            if block.tag in ("h1", "h2"):
                section = block.text
                self.text[section], self.tables[section] = "", []
            elif block.tag == "table":
                for gap in block.iter("br"):
                    gap.text = ": "
                self.tables[section].append(parsers.rows(block))
            else:
                self.text[section] += parsers.words(block) + "\n"

    def panels(self, key):
        return next(section.panels for section in self.document.sections if section.key == key)


@pytest.fixture
def read():
    return Read
