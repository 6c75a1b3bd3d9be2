"""Every relative link in the manual leads to a file that exists, and to a heading that is in it."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """GitHub's: a heading in lower case without punctuation, with a number if it repeats an earlier one."""
    tokens, seen = parse(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(each.content for each in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    spans = [span for token in parse(page) for span in token.children or ()]
    for link in filter(None, (span.attrGet("href") or span.attrGet("src") for span in spans)):
        url = urlsplit(link)
        if url.scheme:
            continue
        file = page.parent / unquote(url.path) if url.path else page
        if not file.exists() or (url.fragment and unquote(url.fragment) not in anchors(file)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b.c`\n# A `b.c`\n[1](#a-bc) [2](page.md#a-bc-1) [3](#a-bc-2) ![4](gone.png) `[5](code.md)`")
    assert list(broken_links(page)) == ["#a-bc-2", "gone.png"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page.name != "README.md" and f"({page.relative_to(ROOT)})" not in readme] == []
