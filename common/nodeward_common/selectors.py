"""Kubernetes label selectors, in their text and their object form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator

_KEY = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
_VALUE = r"[A-Za-z0-9._-]*"
_MAX_LENGTH = 4096


@dataclass(frozen=True, slots=True)
class _Term:
    key: str
    values: frozenset[str] | None
    """None asks only whether the key is there."""
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True, slots=True)
class Selector:
    terms: tuple[_Term, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `a=b,c!=d,e in (f,g),!h`. Empty text is an error, as it would select everything."""
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"a label selector has at most {_MAX_LENGTH} characters")
        return cls(tuple(_parse_term(part.strip(), text) for part in re.split(r",(?![^()]*\))", text)))

    @classmethod
    def from_object(cls, spec: Mapping[str, Any]) -> Self:
        terms = [_Term(key, frozenset([value]), False) for key, value in (spec.get("matchLabels") or {}).items()]
        for term in spec.get("matchExpressions") or ():
            values = frozenset(term["values"]) if term["operator"] in ("In", "NotIn") else None
            terms.append(_Term(term["key"], values, term["operator"] in ("NotIn", "DoesNotExist")))
        return cls(tuple(terms))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.matches(labels) for term in self.terms)


def _parse_term(part: str, whole: str) -> _Term:
    if found := re.fullmatch(rf"(!?)\s*({_KEY})", part):
        return _Term(found[2], None, bool(found[1]))
    if found := re.fullmatch(rf"({_KEY})\s*(==?|!=)\s*({_VALUE})", part):
        return _Term(found[1], frozenset([found[3]]), found[2] == "!=")
    if found := re.fullmatch(rf"({_KEY})\s+(in|notin)\s*\(([A-Za-z0-9._,\s-]+)\)", part):
        return _Term(found[1], frozenset(value.strip() for value in found[3].split(",")), found[2] == "notin")
    raise ValueError(f"{whole!r} is not a label selector; write it like rack=r12,tier!=spot")


def _valid(text: str) -> str:
    Selector.parse(text)
    return text


SelectorText = Annotated[str, AfterValidator(_valid)]
