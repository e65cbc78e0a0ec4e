"""A field's type and default, in the terms of someone who writes TOML."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import time
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, JsonValue

from nodeward_common.active_tests.criteria import parse_tolerance
from nodeward_common.config import Duration
from nodeward_common.durations import format_duration
from nodeward_controller.config import Address
from nodeward_controller.model.policy.rules import Limit
from nodeward_controller.store.database import Postgres
from tools.reference.markdown import code_list

_PARSES_DURATIONS = get_args(Duration)[1]
_PARSES_PERCENTAGES = BeforeValidator(parse_tolerance)
_BOUNDS = {"gt": "over", "ge": "at least", "le": "at most", "lt": "under"}
_WORDS: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    time: "time of day",
    re.Pattern: "regular expression",
    Path: "path",
    ZoneInfo: "time zone",
    JsonValue: "any values",
    Address: "`HOST:PORT`",
    Limit: "integer or percentage",
    Postgres: "URL",
}


def type_of(annotation: Any, metadata: Sequence[object] = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is JsonValue:
        return _WORDS[annotation]
    if origin is Annotated:
        return type_of(arguments[0], [*arguments[1:], *metadata])
    if Postgres in arguments:  # an SQLite file is written as a URL too
        return _WORDS[Postgres]
    if origin in (Union, UnionType):
        return " or ".join(type_of(each, metadata) for each in arguments if each is not NoneType)
    if origin in (list, tuple):
        return f"list of {_plural(type_of(arguments[0]))}"
    if origin is dict:
        return f"table of {_plural(type_of(arguments[1]))}"
    if origin is Literal or issubclass(origin or annotation, Enum):
        return code_list(as_toml(each) for each in arguments or annotation)
    if _PARSES_PERCENTAGES in metadata:
        return "percentage"
    if _PARSES_DURATIONS in metadata:
        return ", ".join(["duration", *_bounds(metadata, is_duration=True)])
    return ", ".join([_WORDS[origin or annotation], *_bounds(metadata, is_duration=False)])


def _plural(words: str) -> str:
    return (
        words.replace("list", "lists", 1) if words.startswith("list") else re.sub(r"(string|path|sion)$", r"\1s", words)
    )


def _bounds(metadata: Sequence[object], *, is_duration: bool) -> list[str]:
    constraints = [each for entry in metadata for each in getattr(entry, "metadata", [entry])]
    limits = {name: getattr(each, name) for each in constraints for name in _BOUNDS if hasattr(each, name)}
    if limits.get("ge") == 0 and (is_duration or "gt" in limits):
        del limits["ge"]
    spell: Callable[[float], str] = format_duration if is_duration else "{:g}".format
    if limits.keys() == {"ge", "le"}:
        return [f"{spell(limits['ge'])} to {spell(limits['le'])}"]
    return [f"{_BOUNDS[name]} {spell(limits[name])}" for name in _BOUNDS if name in limits]


def as_toml(value: object, metadata: Sequence[object] = ()) -> str:
    match value:
        case float(seconds) if _PARSES_DURATIONS in metadata:
            return as_toml(format_duration(seconds))
        case float(share) if _PARSES_PERCENTAGES in metadata:
            return as_toml(f"{share * 100:g}%")
        case Limit(amount, percent):
            return as_toml(f"{amount}%" if percent else int(amount))
        case Path() | Address():
            return as_toml(str(value))
        case list() | tuple():
            return f"[{', '.join(map(as_toml, value))}]"
        case str() if '"' in value:
            return f"'{value}'"
    return json.dumps(value)
