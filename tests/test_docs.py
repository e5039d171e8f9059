import inspect
import re

import pytest

import fastaug as fa
from bench.publish import tables

PAGES = sorted([*tables.ROOT.glob("*.md"), *tables.ROOT.glob("docs/**/*.md")])


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_benchmark_tables_are_those_of_the_results(page):
    assert page.read_text() == tables.render(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(tables.ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_signature():
    page = (tables.ROOT / "docs" / "api.md").read_text().splitlines()
    for name in fa.__all__:
        signature = inspect.signature(getattr(fa, name))
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        assert f"{name}{inspect.Signature(bare)}" in page
