"""Why something is so: a code with fields. Logic and tests read those, and `str` makes the sentence at the edge."""

import functools
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, TypeVar

from pydantic import JsonValue

from nodeward_common import hostlist
from nodeward_common.api.resources import Cause
from nodeward_common.durations import format_duration
from nodeward_common.text import count, one_line, some

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Reason:
    """It is stored with its template, so it reads the same after a later release has reworded or dropped its code."""

    code: str
    template: str = field(compare=False, repr=False)
    fields: "Mapping[str, Reason | tuple[Reason | str, ...] | str | bool | int | float | None]" = field(hash=False)

    def __str__(self) -> str:
        fields = self.fields
        parts = [text + show(fields[name], how) if name else text for text, name, show, how in _parsed(self.template)]
        return one_line("".join(parts))

    def __contains__(self, code: "Code") -> bool:
        """Whether it, or a reason within it, has the code."""
        return self.is_a(code) or any(code in inner for inner in self._inner())

    def is_a(self, *codes: "Code") -> bool:
        return any(self.code == each.code for each in codes)

    @property
    def data(self) -> dict[str, JsonValue]:
        return {name: it if isinstance(it, str) else _as_json(it) for name, it in self.fields.items()}

    def as_cause(self) -> Cause:
        return Cause.model_construct(code=self.code, fields=self.data)

    def _inner(self) -> Iterator["Reason"]:
        for value in self.fields.values():
            yield from (each for each in (value if isinstance(value, tuple) else [value]) if isinstance(each, Reason))


_SCALAR = str | Reason | int | float | None


class Code(Enum):
    """A module lists its codes in a subclass, each with its template. Calling one with its fields makes a reason."""

    template: str

    def __new__(cls, template: str) -> "Code":
        member = object.__new__(cls)
        member._value_, member.template = len(cls.__members__), template  # or equal templates would be one code
        return member

    def __call__(self, **fields: Reason | str | float | Iterable[Reason | str] | None) -> Reason:
        return Reason(
            self.code,
            self.template,
            {name: it if isinstance(it, _SCALAR) else tuple(it) for name, it in fields.items()},
        )

    @functools.cached_property
    def code(self) -> str:
        return self.name.lower()


class General(Code):
    SEVERAL = "{reasons:clauses}{more:more}"
    QUOTED = "{text}"  # someone else's words: a person's, a program's or a server's
    ABOUT = "{subject}: {why}"


def several(reasons: Iterable[Reason], most: int = 3) -> Reason:
    """The first few, and how many more there are. One alone stays as it is."""
    return several_of(list(reasons), lambda reason: reason, most)


def several_of(items: Sequence[Item], reason: Callable[[Item], Reason], most: int = 3) -> Reason:
    """As `several`, but it makes only the reasons that it shows."""
    if len(items) == 1:
        return reason(items[0])
    return General.SEVERAL(reasons=map(reason, items[:most]), more=max(0, len(items) - most))


def with_hostlist(reason: Reason, name: str, text: str) -> Reason:
    """With that field's hostlist put in its template, so that no reading of it has to go through the names."""
    escaped = text.replace("{", "{{").replace("}", "}}")
    return replace(reason, template=reason.template.replace(f"{{{name}:hostlist}}", escaped))


def quoted(text: object, limit: int = 1000) -> Reason:
    return General.QUOTED(text=one_line(str(text), limit))


def about(subject: str, why: Reason) -> Reason:
    return General.ABOUT(subject=subject, why=why)


_FORMATS: Mapping[str, Callable[[Any, str], str]] = {
    "": lambda value, _: str(value),
    "duration": lambda seconds, _: format_duration(seconds),
    "count": lambda counted, noun: count(len(counted) if isinstance(counted, tuple) else counted, noun),
    "list": lambda items, most: some(items, int(most or 5)),
    "join": lambda items, separator: separator.join(map(str, items)),
    "clauses": lambda items, _: "; ".join(map(str, items)),
    "hostlist": lambda names, _: hostlist.compress(names),
    "more": lambda number, _: f" and {number:,} more" if number else "",
    "after": lambda given, lead: "".join(f"{lead}{each}" for each in _listed(given)),
}
"""As in `{left:duration}`, or with an argument: `{nodes:count=node}`. Stored templates use them, so none may go."""


@functools.lru_cache(2048)
def _parsed(template: str) -> list[tuple[str, str | None, Callable[[Any, str], str], str]]:
    """Each stretch of text, and the field after it with its format and that format's argument."""
    parts = []
    for text, field_name, spec, _ in string.Formatter().parse(template):
        name, _, argument = (spec or "").partition("=")
        parts.append((text, field_name, _FORMATS[name], argument))
    return parts


def _listed(given: object) -> tuple[object, ...]:
    return given if isinstance(given, tuple) else (given,) if given else ()


def _as_json(value: Any) -> Any:
    if isinstance(value, Reason):
        return {"code": value.code, "fields": value.data}
    if not isinstance(value, tuple):
        return value
    return list(map(_as_json, value) if Reason in map(type, value) else value)  # it may name a whole fleet
