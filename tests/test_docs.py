"""The pages' links, anchors and paths lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    without_code = re.sub(r"`[^`]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


@pytest.mark.parametrize("name", PAGES)
def test_links_and_anchors_resolve(name):
    page = ROOT / name
    for link in links_of(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pytest.mark.parametrize("name", PAGES)
def test_the_paths_that_a_page_names_exist(name):
    """Capitals stand for a name of the reader's."""
    pattern = r"(?<![\w/.-])(?:app|bench|cmake|examples|include|scripts|src|tests)/[\w./*-]*[\w*]"
    paths = re.findall(pattern, (ROOT / name).read_text())
    assert not [
        path for path in paths if not re.search("[A-Z]{3}", path) and not any(ROOT.glob(path))
    ]


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert {page for page in PAGES if page.startswith("docs/")} <= linked
