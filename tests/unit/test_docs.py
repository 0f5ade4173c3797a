"""The manual names everything that the product has, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tensorhop_app.rules import RULES
from tests.support.hub import Hub

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def source(folder):
    return "".join(path.read_text() for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".c"))


def lacking(names, page):
    assert names
    text = (ROOT / "docs" / page).read_text()
    return sorted(name for name in set(names) if f"`{name}`" not in text)


def test_every_rule_setting_metric_and_reason_for_a_drop():
    assert lacking(RULES, "findings.md") == []
    assert lacking(re.findall(r'"(TENSORHOP_[A-Z_]+)"', source("instrumentation")), "mixin.md") == []
    assert lacking(re.findall(r"# TYPE (\w+)", Hub().metrics().decode()), "metrics.md") == []
    reasons = re.findall(r'(?:drop\(|count_dropped\(|Dropped\()"(\w+)"', source("instrumentation") + source("app"))
    assert lacking(reasons, "metrics.md") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor
