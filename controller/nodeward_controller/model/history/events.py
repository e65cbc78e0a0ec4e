"""An entry of the activity feed, before the store gives it a number."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import JsonValue


@dataclass(frozen=True, slots=True)
class Event:
    cluster: str
    time: datetime
    actor: str
    kind: str
    message: str
    node: str | None = None
    data: Mapping[str, JsonValue] = field(default_factory=dict)
