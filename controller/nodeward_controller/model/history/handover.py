"""Which of a period's events the next shift should read, and what automation did in it, summed up."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from nodeward_common import hostlist
from nodeward_common.api.handover import AutomationActions, EventSummary
from nodeward_controller.model.history.automation_actions import is_action
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER

_OF_PEOPLE = (
    *(EventKind.HOLD_ADOPTED, EventKind.HOLD_PLACED, EventKind.HOLD_RELEASED),
    *(EventKind.OPERATION_ACCEPTED, EventKind.OPERATION_CANCELLED),
)
_OF_ANYONE = (
    *(EventKind.AUTOMATION_MODE, EventKind.AUTOMATION_RESET, EventKind.AUTOMATION_TRIPPED),
    *(EventKind.CHECK_MUTED, EventKind.CHECK_UNMUTED, EventKind.CONFIG_RELOADED, EventKind.DATABASE_RESTORED),
    *(EventKind.GPU_MOVED, EventKind.GPU_REPLACED, EventKind.HOLD_CONTESTED, EventKind.HOLD_EXPIRED),
    *(EventKind.NODE_REINSTATED, EventKind.NODE_REPLACED, EventKind.NODE_REVOKED, EventKind.OPERATION_FAILED),
)

NOTABLE_KINDS = frozenset(each.code for each in (*_OF_PEOPLE, *_OF_ANYONE))


def notable_events(events: Iterable[Event]) -> list[EventSummary]:
    """Automation's own holds and operations are left out, as they are told as incidents and actions."""
    of_people = {each.code for each in _OF_PEOPLE}
    alike: defaultdict[object, list[Event]] = defaultdict(list)
    for number, event in enumerate(events):
        if event.actor not in (AUTOMATION, CONTROLLER) or event.kind not in of_people:
            before, on_node, after = event.message.partition(f" on {event.node}")
            alike[(event.actor, before, after) if event.node and on_node else number].append(event)
    return list(map(_summary, alike.values()))


def _summary(alike: Sequence[Event]) -> EventSummary:
    first, nodes = alike[0], sorted({each.node for each in alike if each.node})
    message = (
        first.message.replace(f" on {first.node}", f" on {hostlist.compress(nodes)}", 1) if nodes else first.message
    )
    return EventSummary(
        time=first.time, actor=first.actor, kind=first.kind, message=message, nodes=nodes, data=dict(first.data)
    )


def automation_actions(events: Iterable[Event], in_trouble: Container[str]) -> list[AutomationActions]:
    """In the order in which each kind first came."""
    nodes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for event in events:
        if event.node and is_action(event, node_is_in_trouble=event.node in in_trouble):
            what = event.data.get("verb") if event.kind == "write.requested" else None
            nodes[event.kind, str(what or event.kind.removeprefix("write."))].append(event.node)
    return [
        AutomationActions(kind=kind, what=what, count=len(names), nodes=sorted(set(names)))
        for (kind, what), names in nodes.items()
    ]
