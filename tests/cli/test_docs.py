import re
from pathlib import Path

import pytest

from midharness.recipe.key_docs import key_doc
from midharness.recipe.loading import recipe_keys
from tests.support import recipe_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_every_recipe_key_has_a_docstring():
    assert [key for key in recipe_keys() if not key_doc(key).meaning] == []


def test_the_recipe_reference_is_up_to_date():
    is_current = recipe_reference.PAGE.read_text(encoding="utf-8") == recipe_reference.regenerated()

    assert is_current, (
        "docs/recipes.md is out of date. Run: python -m tests.support.recipe_reference"
    )
