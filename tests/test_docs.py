import re

import pytest

from bench import tables

PAGES = sorted([*tables.ROOT.glob("*.md"), *tables.ROOT.glob("docs/**/*.md")])


def test_the_benchmark_tables_are_those_of_the_results():
    assert tables.PAGE.read_text() == tables.render()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(tables.ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
