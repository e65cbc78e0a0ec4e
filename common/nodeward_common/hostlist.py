"""Slurm's notation for many hosts, such as `gpu[01-64,70],login1`."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

MOST_NAMES = 100_000

_LONGEST_NAME = 253
_GROUP = re.compile(r"\[([^\[\]]*)\]")
_PATTERN = re.compile(r"(?:\[[^\]]*\]|[^,\s\[])+")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9]*)")


@dataclass(slots=True)
class _Span:
    """Consecutive numbers, padded with zeros to the width of the first."""

    first: str
    last: int

    def __len__(self) -> int:
        return self.last - int(self.first) + 1

    def __iter__(self) -> Iterator[str]:
        return map(self.spell, range(int(self.first), self.last + 1))

    def __str__(self) -> str:
        return self.first if len(self) == 1 else f"{self.first}-{self.spell(self.last)}"

    def spell(self, number: int) -> str:
        return str(number).zfill(len(self.first))


def expand(text: str, limit: int = MOST_NAMES) -> list[str]:
    """The names in a hostlist, in its order and each once. Commas or white space part them.

    Raises ValueError, before any name is made, if the list is empty, is malformed or stands for more than `limit`.
    """
    if not {"[", "]"}.isdisjoint(_GROUP.sub("", text)):
        raise ValueError(f"{_quote(text)} has unbalanced brackets")
    too_many = ValueError(f"{_quote(text)} stands for more than {limit:,} names")
    if text.count(",") > limit:
        raise too_many
    patterns, size = [], 0
    for match in _PATTERN.finditer(text):
        patterns.append(pattern := _parse(match[0]))
        if (size := size + math.prod(sum(map(len, group)) for group in pattern[1])) > limit:
            raise too_many
    if not patterns:
        raise ValueError("the list of nodes is empty")
    return list(dict.fromkeys(name for literals, groups in patterns for name in _names(literals, groups)))


def compress(names: Iterable[str]) -> str:
    """A short, sorted hostlist of these names. Names that differ only in their last number share brackets."""
    families: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    patterns = []
    for name in dict.fromkeys(names):  # in their order, as what is sorted already is quick to sort
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]].append(match[2])
        else:
            patterns.append(name)
    for (prefix, suffix), numbers in families.items():
        middle = numbers[0] if len(numbers) == 1 else f"[{','.join(map(str, _spans(numbers)))}]"
        patterns.append(prefix + middle + suffix)
    return ",".join(sorted(patterns))


def natural_order(name: str) -> list[str | int]:
    """A key for sorting that puts gpu2 before gpu10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def _parse(pattern: str) -> tuple[list[str], list[list[_Span]]]:
    """The text around the bracket groups, and the groups."""
    if "[" not in pattern and len(pattern) <= _LONGEST_NAME:
        return [pattern], []
    pieces = _GROUP.split(pattern)
    literals = pieces[::2]
    groups = [[_parse_span(span.strip(), pattern) for span in group.split(",")] for group in pieces[1::2]]
    if sum(map(len, literals)) + len(groups) > _LONGEST_NAME:
        raise ValueError(f"{_quote(pattern)} is longer than a name can be")
    return literals, groups


def _parse_span(text: str, pattern: str) -> _Span:
    match = _SPAN.fullmatch(text)
    if not match:
        raise ValueError(
            f"{_quote(pattern)} has {_quote(text)} in brackets, where a number or a range like 1-8 belongs"
        )
    span = _Span(match[1], int(match[2] or match[1]))
    if span.last < int(span.first):
        raise ValueError(f"{_quote(pattern)} has the range {text}, which runs backwards")
    return span


def _names(literals: list[str], groups: list[list[_Span]]) -> Iterator[str]:
    if not groups:
        return iter(literals)
    return (
        "".join(literal + number for literal, number in zip(literals, (*numbers, ""), strict=True))
        for numbers in itertools.product(*map(itertools.chain.from_iterable, groups))
    )


def _spans(numbers: list[str]) -> list[_Span]:
    spans: list[_Span] = []
    for number in sorted(sorted(numbers), key=len):
        if spans and spans[-1].spell(spans[-1].last + 1) == number:
            spans[-1].last += 1
        else:
            spans.append(_Span(number, int(number)))
    return spans


def _quote(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
