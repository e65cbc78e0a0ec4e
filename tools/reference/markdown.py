"""The little Markdown that the pages need."""

import re
from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has no description. A config key needs a docstring, and all else a help text.")


def described(what: str, text: str | None) -> str:
    """A docstring or a help text as one paragraph, with a link in place of each path such as `docs/gpu.md`."""
    if not text or not text.strip():
        raise Undescribed(what)
    return re.sub(r"\bdocs/(([\w-]+\.md)(#[\w-]+)?)", r"[\2](../\1)", " ".join(text.split()))


def link(text: str, heading: str) -> str:
    """To a heading of the same page, by the anchor that GitHub gives it."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def code_list(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing if there are no rows."""
    lines = [_row(row) for row in rows]
    return "\n".join([_row(header), "|---" * len(header) + "|", *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in (each.replace("|", r"\|") for each in cells))
