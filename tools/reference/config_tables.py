"""A config model as one section for each of its TOML tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from nodeward_common.config import models_in
from tools.reference import toml_values
from tools.reference.docstrings import declarer, docstring
from tools.reference.markdown import described, link, table

Model = type[BaseModel]

_HEADER = ("Key", "Type", "Default", "Meaning")
_PLACEHOLDERS = {"pools": "POOL", "racks": "RACK", "rungs": "RUNG", "checks": "CHECK"}


@dataclass(frozen=True)
class Table:
    models: tuple[Model, ...]
    """Several where the table's `kind` chooses among them."""
    path: tuple[str, ...] = ()
    is_array: bool = False
    meaning: str = ""

    @property
    def heading(self) -> str:
        name = f"[{'.'.join(self.path)}]"
        return "Top-level keys" if not self.path else f"`[{name}]`" if self.is_array else f"`{name}`"

    @property
    def common_keys(self) -> list[str]:
        first = self.models[0]
        return [
            key
            for key in first.model_fields
            if all(key in each.model_fields and declarer(each, key) is declarer(first, key) for each in self.models)
        ]

    def child(self, key: str) -> "Table | None":
        annotation = self.models[0].model_fields[key].annotation
        if not (models := tuple(models_in(annotation))):
            return None
        containers = {get_origin(each) for each in (annotation, *get_args(annotation))}
        path = (*self.path, key, _PLACEHOLDERS.get(key, "NAME")) if dict in containers else (*self.path, key)
        return Table(models, path, bool(containers & {list, tuple}), _meaning(self.models[0], key))

    def walk(self) -> Iterator["Table"]:
        yield self
        for child in filter(None, map(self.child, self.common_keys)):
            yield from child.walk()


def sections(model: Model) -> Iterator[str]:
    """Tables that take the same keys list them once, under the one that lies nearest the top."""
    tables = list(Table((model,)).walk())
    homes: dict[tuple[Model, ...], Table] = {}
    for each in sorted(tables, key=lambda each: len(each.path)):
        homes.setdefault(each.models, each)
    for each in tables:
        parents = [other for other in tables if other != each and each.path[: len(other.path)] == other.path]
        if all(homes[parent.models] == parent for parent in parents):
            yield from _section(each, homes[each.models])


def _section(shown: Table, home: Table) -> Iterator[str]:
    yield f"## {shown.heading}"
    if shown != home:
        yield f"{shown.meaning} It takes the same keys as {link(home.heading, home.heading)}."
        return
    yield shown.meaning
    children = {key: shown.child(key) for key in shown.common_keys}
    yield _keys(shown.models[0], [key for key, child in children.items() if not child])
    for model in shown.models:
        if own := [key for key in model.model_fields if key not in children]:
            yield f"With `kind = {toml_values.as_toml(*get_args(model.model_fields['kind'].annotation))}`:"
            yield _keys(model, own)
    if links := [link(f"`{key}`", child.heading) for key, child in children.items() if child]:
        yield f"Its tables are {', '.join(links)}." if len(links) > 1 else f"It has the table {links[0]}."


def _keys(model: Model, keys: list[str]) -> str:
    required_first = sorted(keys, key=lambda key: not model.model_fields[key].is_required())
    return table(_HEADER, [_row(model, key) for key in required_first])


def _row(model: Model, key: str) -> tuple[str, ...]:
    field, meaning = model.model_fields[key], _meaning(model, key)
    default = "required" if field.is_required() else f"`{text}`" if (text := default_of(field, meaning)) else ""
    return f"`{key}`", toml_values.type_of(field.annotation, field.metadata), default, meaning


def default_of(field: FieldInfo, meaning: str) -> str | None:
    """A default that depends on the machine or on other keys is for the docstring to tell, after "By default"."""
    if field.is_required() or "By default" in meaning:
        return None
    value: Any = field.get_default(call_default_factory=True)
    return None if value is None else toml_values.as_toml(value, field.metadata)


def _meaning(model: Model, key: str) -> str:
    return described(f"The key {declarer(model, key).__name__}.{key}", docstring(model, key))
