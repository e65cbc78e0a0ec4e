"""What the judge is told besides the measurements."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

from nodeward_common.config import Section


def parse_tolerance(value: object) -> float:
    """Return a share of 1. A bare number is refused, as 1 could mean either 1% or 100%."""
    if isinstance(value, str) and (found := re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%", value.strip())):
        return float(found[1]) / 100
    raise ValueError(f'must be a percentage under 100, such as "5%", not {value!r}')


class Criteria(Section):
    tolerance: Annotated[float, BeforeValidator(parse_tolerance)] = 0.05
    """How far a node's result may be below that of nodes with the same hardware."""
    min: Annotated[float, Field(strict=True, allow_inf_nan=False)] | None = None
    """The worst value that passes, in the unit of the test's format, whatever the other nodes measure. With
    `lower_is_better` that is the highest value."""
    lower_is_better: bool = False
    """A lower value is the better one, as when the values are times."""
    repeats: Annotated[int, Field(strict=True, ge=0, le=10)] = 2
    """How often a slow run is tried again before it counts. A failed run is tried again once at most."""

    def attempts(self, *, after_failure: bool) -> int:
        return 1 + (min(self.repeats, 1) if after_failure else self.repeats)


@dataclass(frozen=True, slots=True)
class Subject:
    """A node under test."""

    name: str
    like: str = ""
    """Nodes are compared, and paired, with those for which this is the same."""
    rack: str | None = None
