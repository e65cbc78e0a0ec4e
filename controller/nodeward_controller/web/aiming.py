"""Making each command in a reply name its cluster. The model's sentences know nothing of other clusters."""

from pydantic import JsonValue
from pydantic_core import from_json, to_json

from nodeward_common.commands import aim, aim_message
from nodeward_controller.model.reasons import General

_MESSAGES = frozenset({"message", "status_message", "automation", "overdue", "detail", "ready_blockers", "warnings"})
_AS_GIVEN = frozenset({"fields", "labels", "checks", "findings"})
"""What these hold is for programs, or came from a node."""


def aimed(reply: bytes, cluster: str | None) -> bytes:
    """`reply` is JSON. An object in it that has a `cluster` of its own is about that one."""
    return to_json(_aimed(from_json(reply), cluster))


def _aimed(value: JsonValue, cluster: str | None, key: str = "", resource: JsonValue = None) -> JsonValue:
    if isinstance(value, str) and key == "next_step":
        return aim(value, cluster=cluster)
    if isinstance(value, str):
        return aim_message(value, resource, cluster=cluster) if key in _MESSAGES else value
    if isinstance(value, list):
        if key == "nodes" and value and isinstance(value[0], str):  # only names, and maybe a whole fleet's
            return value
        return [_aimed(each, cluster, key, resource) for each in value]
    if not isinstance(value, dict) or key in _AS_GIVEN or _is_on_record(value):
        return value
    # A cluster has its own name under `name`.
    own = value.get("name" if "ready_blockers" in value else "cluster")
    cluster = own if isinstance(own, str) else cluster
    return {name: _aimed(each, cluster, key if key == "warnings" else name, value) for name, each in value.items()}


def _is_on_record(resource: dict[str, JsonValue]) -> bool:
    """An event, or an operation whose message only quotes. These are served to the word as they were stored."""
    cause = resource.get("cause")
    return "data" in resource or (isinstance(cause, dict) and cause.get("code") == General.QUOTED.code)
