"""Keeping text from users and nodes inert, and small helpers for sentences."""

import difflib
import heapq
import itertools
import string
from collections.abc import Collection, Iterable, Iterator

_MOST_TO_SORT = 1000
_MOST_TO_COMPARE = 100
_LONGEST_NAME = 100


def one_line(text: str, limit: int | None = None) -> str:
    """Spell out newlines, escape codes and other unprintables, so that the text cannot act on a terminal or a log."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    if limit is not None and len(text) > limit:
        return text[: limit - 3] + "..."
    return text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few items and count the rest."""
    listed = list(items)
    return _and_more(separator.join(map(str, listed[:most])), len(listed) - most)


def some_sorted(items: Collection[str], most: int = 3) -> str:
    return _and_more(", ".join(first_sorted(items, most)), len(items) - most)


def first_sorted(items: Iterable[str], most: int) -> list[str]:
    """As examples. Of very many it sorts only a sample, and so takes no longer."""
    return heapq.nsmallest(most, itertools.islice(items, _MOST_TO_SORT))


def _and_more(shown: str, rest: int) -> str:
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def did_you_mean(name: str, known: Collection[str]) -> str:
    """The end of a sentence about an unknown name, or nothing if no name is close.

    Among many names it finds only a single typo, by look-ups, so that it takes no longer in a large fleet.
    """
    if len(known) <= _MOST_TO_COMPARE:
        close = difflib.get_close_matches(name[:_LONGEST_NAME], list(known), n=1)
    else:
        close = [each for each in _typos(name[:_LONGEST_NAME]) if each in known]
    return f"; did you mean {close[0]}?" if close else ""


def _typos(name: str) -> Iterator[str]:
    yield name.lower()
    for before, after in ((name[:at], name[at:]) for at in range(len(name) + 1)):
        yield before + after[1:]
        yield before + after[1:2] + after[:1] + after[2:]
        for letter in string.ascii_lowercase + string.digits + "-.":
            yield from (before + letter + after, before + letter + after[1:])


def describe(error: BaseException) -> str:
    """Name an error's cause; some, such as TimeoutError, have no text of their own."""
    if isinstance(error, BaseExceptionGroup):
        return describe(error.exceptions[0])
    if isinstance(error, TimeoutError) and not str(error):
        return "timed out"
    return str(error) or type(error).__name__


def describe_exit(code: int, said: str = "") -> str:
    """How a program ended, and what it said. A negative code is a signal."""
    ending = f"killed by signal {-code}" if code < 0 else f"exit code {code}"
    return f"{ending}: {said}" if said else ending
