"""How a config differs from the one that runs, and how much of that can be taken up without a restart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.config import ControllerConfig

Key = tuple[str, ...]

_ANY = "*"
_RELOADABLE: tuple[Key, ...] = (
    ("tokens",),
    ("webhooks",),
    ("tls", _ANY),
    *(("clusters", _ANY, key) for key in ("automation", "tests", "pools", "racks", "rack_label", "power")),
    *(("providers", _ANY, key) for key in ("automation", "tests", "rack_label")),
)
"""With all that is under them. Any other key needs a restart, and so does adding or removing a table above these."""


@dataclass(frozen=True, slots=True)
class ConfigChanges:
    """Keys are given without their values, which may be secret."""

    config: ControllerConfig
    """What runs after a reload: the running config, with the other's reloadable keys."""
    reloadable: list[str]
    need_restart: list[str]


def compare(running: ControllerConfig, wanted: ControllerConfig) -> ConfigChanges:
    config = _reloaded(running, wanted, ())
    return ConfigChanges(config, list(_differences(running, config, ())), list(_differences(config, wanted, ())))


def _reloaded(old: Any, new: Any, key: Key) -> Any:
    if any(_matches(key, pattern) for pattern in _RELOADABLE):
        return new
    if not _are_like_tables(old, new):
        return old
    wanted = dict(new)
    entries = {name: _reloaded(each, wanted.get(name, each), (*key, name)) for name, each in dict(old).items()}
    changed = {name: entries[name] for name, each in dict(old).items() if entries[name] is not each}
    if not changed:
        return old
    return old.model_copy(update=changed) if isinstance(old, BaseModel) else entries


def _matches(key: Key, pattern: Key) -> bool:
    return len(key) == len(pattern) and all(wanted in (_ANY, part) for part, wanted in zip(key, pattern, strict=True))


def _are_like_tables(old: object, new: object) -> bool:
    return type(old) is type(new) and isinstance(old, BaseModel | dict)


def _differences(old: Any, new: Any, key: Key) -> Iterator[str]:
    if _are_like_tables(old, new):
        before, after = _entries(old), _entries(new)
        for name in before | after:
            yield from _differences(before.get(name), after.get(name), (*key, name))
    elif old != new:
        yield ".".join(key)


def _entries(table: Any) -> dict[str, Any]:
    # A drain's defaults depend on who drains, so writing one out is a change.
    return table.model_dump(exclude_unset=True) if isinstance(table, DrainOptions) else dict(table)
