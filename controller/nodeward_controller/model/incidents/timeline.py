"""What an incident keeps of its node's events, which expire long before it does."""

from dataclasses import replace

from nodeward_common.api.incidents import Action, JobState
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.jobs import with_eviction

_FIRST_KEPT, _LAST_KEPT = 100, 100
_EVICTIONS = {"write.evicted": JobState.EVICTED, "write.requeued": JobState.REQUEUED}
_FAMILIES = ("automation.", "hold.", "incident.", "repair.", "machine.", "gpu.", "test.")
_KINDS = {
    *("write.cordoned", "write.uncordoned", "write.requested", "write.destroyed", "write.removed", *_EVICTIONS),
    *(each.code for each in (EventKind.NODE_RETIRED, EventKind.NODE_SUCCEEDED, EventKind.NODE_REPLACED)),
}
_FIELDS = ("rung", "action")


def is_action(event: Event) -> bool:
    return (event.kind in _KINDS or event.kind.startswith(_FAMILIES)) and event.data.get("action") != "measure"


def with_action(incident: Incident, event: Event) -> Incident:
    data = {name: str(event.data[name]) for name in _FIELDS if name in event.data}
    action = Action(time=event.time, actor=event.actor, kind=event.kind, message=event.message, data=data)
    actions = sorted((*incident.actions, action), key=lambda each: each.time)
    if state := _EVICTIONS.get(event.kind):
        incident = with_eviction(incident, str(event.data["workload"]), state, event.time)
    return replace(
        incident,
        actions=(*actions[:_FIRST_KEPT], *actions[_FIRST_KEPT:][-_LAST_KEPT:]),
        needed_person=incident.needed_person or event.kind == EventKind.REPAIR_NEEDS_PERSON.code,
    )
