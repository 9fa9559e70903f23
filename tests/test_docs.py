"""The docs' links, and the pages that the program's own messages name."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def without_code(page):
    return re.sub(r"(?ms)^```.*?^```|^    [^\n]*", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", without_code(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (bool(anchor) and anchor not in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?://)([^)\s]+)\)", without_code(page))
    assert [link for link in links if is_broken(page, link)] == []


def test_every_page_that_the_source_names_exists():
    sources = [*ROOT.glob("proxy/**/*.py"), *ROOT.glob("examples/*.*"), *ROOT.glob("scripts/**/*.py")]
    named = {name for source in sources for name in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
