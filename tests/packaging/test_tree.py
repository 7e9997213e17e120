"""Rules about the tree itself."""

import re

from headrace.base.settings import ModelSettings, OwnerSettings, Settings
from tests.support.cluster import ROOT

DOCS = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_docs_name_real_tests_and_pages():
    tests = set(re.findall(r"def (test_\w+)", "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))))
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    assert len(named) > 30 and named <= tests
    links = [(page.parent / link) for page in DOCS for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for link in links if not link.exists()] == []


def test_the_docs_link_to_real_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [(page, *link) for page in DOCS for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())]
    assert len(links) > 30
    for page, name, anchor in links:
        assert anchor in anchors(page.parent / (name or page.name)), f"{page.name} links to {name}#{anchor}"


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    names = {name for model in (Settings, ModelSettings, OwnerSettings) for name in model.model_fields}
    assert {name for name in names if not re.search(rf"[`\[]{name}[`.]", page)} == set()
