"""Check results that are stored with a node: those of `check set`, and those that the controller finds itself."""

from dataclasses import replace

from nodeward_common.protocol.health import Status
from nodeward_common.text import one_line
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import StoredCheck
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.signals import MOST_CHECKS
from nodeward_controller.model.reasons import Code


class Storing(Code):
    TOO_MANY_CHECKS = (
        "{node} has {limit} checks from {source} already, which is the limit; "
        "remove one, as with `nodeward check unset {node} {oldest}`"
    )


def store(
    draft: Draft,
    node: Node,
    name: str,
    status: Status,
    message: str,
    *,
    source: str,
    actor: str,
    ttl: float | None = None,
) -> None:
    """It stands until the same source gives the check another result, or it is removed. Past `ttl` it is unknown."""
    now, intent = draft.now.clock, draft.intent(node)
    new = StoredCheck(name, source, status, one_line(message, 500), actor, None if ttl is None else now + ttl)
    old = next((each for each in intent.checks if (each.name, each.source) == (name, source)), None)
    kept = [each for each in intent.checks if each is not old]
    if len(siblings := [each for each in kept if each.source == source]) >= MOST_CHECKS:
        spent = next((each for each in siblings if each.has_expired(now) and each.status is not Status.FAIL), None)
        if spent is None:
            oldest = siblings[0].name
            raise Refused(Storing.TOO_MANY_CHECKS(node=node.name, limit=MOST_CHECKS, source=source, oldest=oldest))
        kept.remove(spent)
    draft.set_intent(node, replace(intent, checks=(*kept, new)))
    if old is None or old.status is not status:  # a script may repeat itself every minute
        draft.record(EventKind.CHECK_SET(node=node.name, check=name, status=status, detail=new.message), actor)


def remove(draft: Draft, node: Node, name: str, *, source: str, actor: str, reason: str = "") -> None:
    """Nothing happens if the node has no such result."""
    intent = draft.intent(node)
    kept = tuple(each for each in intent.checks if (each.name, each.source) != (name, source))
    if kept != intent.checks:
        draft.set_intent(node, replace(intent, checks=kept))
        draft.record(EventKind.CHECK_UNSET(node=node.name, check=name, reason=reason), actor)
