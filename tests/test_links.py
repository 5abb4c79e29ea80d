"""Links within the README and the docs lead somewhere, by GitHub's rules for anchors."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links():
    """Each relative link, as its page, its text, the file that it names and its anchor."""
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            yield page, link, (page.parent / path).resolve() if path else page, anchor


def test_every_relative_link_and_anchor_resolves():
    assert [
        f"{page.name}: {link}"
        for page, link, target, anchor in links()
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {target for page, _, target, _ in links() if page == index}
    assert listed == {page.resolve() for page in ROOT.glob("docs/**/*.md") if page != index}
