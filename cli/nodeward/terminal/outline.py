"""A document of headings and lists, printed as plain text or as Markdown. In both, what it quotes stays text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeward.terminal import output
from nodeward_common.text import one_line

# Markup, and what renderers make a link, a mention, an emoji or a formula of.
_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&@$]|:(?=//|[a-z]\w*:)|(?<=www)\.", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+.)=])(?= |$|\2)")


class Code(str):
    """A name or a command, to be copied as it is."""

    __slots__ = ()


Item = Sequence[str]


@dataclass(frozen=True, slots=True)
class Outline:
    title: str
    summary: str
    sections: Mapping[str, Sequence[Item]]

    def show(self) -> None:
        """Lines are not wrapped, so that a command can be copied."""
        output.line(self.title)
        output.line(self.summary)
        for title, items in self.sections.items():
            output.heading(title)
            for item in items:
                output.line("  - ", *map(output.quote, item))

    def markdown(self) -> Iterator[str]:
        yield from (f"# {_escaped(self.title)}", "", _escaped(self.summary))
        for title, items in self.sections.items():
            yield from ("", f"## {_escaped(title)}", "")
            for item in items:
                text = "".join(_in_backticks(part) if isinstance(part, Code) else _escaped(part) for part in item)
                yield "- " + _OPENS_A_BLOCK.sub(r"\1\\\2", text.lstrip())


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _in_backticks(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{one_line(text)}{padding}{fence}"
