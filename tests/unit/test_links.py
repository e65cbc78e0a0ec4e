"""Every link in the manual leads somewhere, and so does every mention of a page in the source."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

REPOSITORY = Path(__file__).parents[2]
README = REPOSITORY / "README.md"
MANUAL = sorted((REPOSITORY / "docs").rglob("*.md"))
SOURCE = ("agent", "bench", "cli", "common", "controller", "deploy", "systemd")
MENTION = re.compile(rb"(?<![\w/.-])docs/[\w/-]+\.md(?:#[\w-]+)?")


@functools.cache
def tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page: Path) -> Iterator[str]:
    """Those within the repository, images included."""
    for token in tokens(page):
        for child in token.children or ():
            if (target := child.attrs.get("href", child.attrs.get("src"))) and not urlsplit(target).scheme:
                yield unquote(target)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings: a repeated one gets a number."""
    titles = Counter(
        re.sub(r"[^\w -]", "", "".join(child.content for child in title.children).lower()).replace(" ", "-")
        for opening, title in itertools.pairwise(tokens(page))
        if opening.type == "heading_open"
    )
    return {f"{title}-{number}" if number else title for title, count in titles.items() for number in range(count)}


def resolves(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))


def test_a_link_resolves_only_if_its_file_and_its_heading_exist(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `[tls]` table\n## Twice\n## Twice\n```sh\n# a comment [](no-link.md)\n```\n"
        "[](#the-tls-table) [](page.md#twice-1) [](https://example.com/) [](#a-comment) [](#twice-2) ![](gone.png)"
    )
    assert [link for link in links(page) if resolves(link, page)] == ["#the-tls-table", "page.md#twice-1"]
    assert [link for link in links(page) if not resolves(link, page)] == ["#a-comment", "#twice-2", "gone.png"]


def test_every_link_in_the_manual_resolves():
    pages = [README, REPOSITORY / "CHANGELOG.md", *MANUAL]
    broken = [f"{page.name}: {link}" for page in pages for link in links(page) if not resolves(link, page)]
    assert not broken, "\n".join(broken)


def test_every_page_that_the_source_names_exists():
    paths = (path for folder in SOURCE for path in (REPOSITORY / folder).rglob("*"))
    # Other tests' programs write bytecode meanwhile, through temporary files.
    files = [path for path in paths if path.parent.name != "__pycache__" and path.is_file()]
    named = {(file, link.decode()) for file in files for link in MENTION.findall(file.read_bytes())}
    broken = sorted(f"{file.relative_to(REPOSITORY)}: {link}" for file, link in named if not resolves(link, README))
    assert named
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {REPOSITORY / link.partition("#")[0] for link in links(README)} == set()
