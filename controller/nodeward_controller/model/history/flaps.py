"""Keeping a node that flaps from filling the activity feed, while the feed still ends on its true state."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from nodeward_controller.model.gate import Verb
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.server.allowances import Allowances

BURST = 100
_QUIET = 5.0
_SUM_UP_EVERY = 300.0
_MOST_SUBJECTS = 10
_REPORTED = (
    "check.failed",
    "check.recovered",
    "check.unknown",
    "check.still_failing",
    "node.status",
    "agent.silent",
    "agent.returned",
    "agent.conflict",
)


@dataclass(slots=True)
class _Flurry:
    began: float
    due_at: float = 0.0
    events: int = 0
    latest: dict[tuple[str, str], Event] = field(default_factory=dict)


class FlapFilter:
    """It damps only what a node can cause by itself. What was decided or written always passes."""

    def __init__(self) -> None:
        self._allowances = Allowances(BURST, refill_in=3600.0)
        self._flurries: OrderedDict[tuple[str, str], _Flurry] = OrderedDict()
        """The next that is due comes first."""

    def admits(self, event: Event, now: float) -> bool:
        if event.data.get("verb") == Verb.PUBLISH:  # the scheduler's copy of a verdict flaps with it
            return self._allowances.spend((event.cluster, event.node, Verb.PUBLISH), now)
        if event.node is None or event.kind not in _REPORTED:
            return True
        node = event.cluster, event.node
        if node not in self._flurries and self._allowances.spend(node, now):
            return True
        flurry = self._flurries.setdefault(node, _Flurry(now))
        flurry.events += 1
        if now - flurry.began <= _SUM_UP_EVERY - _QUIET:
            flurry.due_at = now + _QUIET
            self._flurries.move_to_end(node)
        subject = event.kind.partition(".")[0], str(event.data.get("check"))
        flurry.latest.pop(subject, None)
        flurry.latest[subject] = event
        if len(flurry.latest) > _MOST_SUBJECTS:
            del flurry.latest[next(iter(flurry.latest))]
        return False

    def release(self, now: float) -> Iterator[list[Event]]:
        """For each flurry that has ended or gone on long: how much was left out, and the last word on each subject."""
        while self._flurries and next(iter(self._flurries.values())).due_at <= now:
            (cluster, node), flurry = self._flurries.popitem(last=False)
            events = list(flurry.latest.values())
            if left_out := flurry.events - len(events):
                summary = EventKind.NODE_FLAPPING(node=node, left_out=left_out)
                events.insert(0, Event.of(summary, cluster, events[0].time, events[0].actor))
            yield events
