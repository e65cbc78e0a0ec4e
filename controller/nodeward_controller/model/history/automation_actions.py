"""Which events say that automation did something to a node, as notices and the hand-over tell of it."""

from nodeward_controller.model.gate import Verb
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.intent import AUTOMATION

_CORDONS = ("write.cordoned", "write.uncordoned")
_REQUEST = "write.requested"
_HARMLESS_REQUESTS = (Verb.MEASURE, Verb.VALIDATE, Verb.TEST, Verb.STOP_TEST)

ACTION_KINDS = frozenset({*_CORDONS, _REQUEST, "write.evicted", "write.requeued", "write.destroyed"})


def is_action(event: Event, *, node_is_in_trouble: bool) -> bool:
    """Automation also cordons healthy nodes, for their routine tests. That is no news."""
    if event.actor != AUTOMATION or event.kind not in ACTION_KINDS:
        return False
    if event.kind == _REQUEST:
        return event.data.get("verb") not in _HARMLESS_REQUESTS
    return node_is_in_trouble or event.kind not in _CORDONS
