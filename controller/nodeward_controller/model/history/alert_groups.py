"""Gathering a cluster's news until it settles, so that a rack that goes dark node by node is told once."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.nodes.node import Verdict
from nodeward_controller.model.sorting import sorted_in_parts

_LONGEST_WAITS = 4
_EXAMPLES = 3
_MOST_ACTIONS = 1000


@dataclass(frozen=True, slots=True)
class AlertGroup:
    ailing: frozenset[str]
    """Nodes with a problem that has not been told."""
    cleared: tuple[str, ...]
    """Nodes that were told of, and are back in service."""
    gone: tuple[str, ...]
    """Nodes that were told of, and have left the cluster."""
    warnings: tuple[str, ...]
    cleared_warnings: tuple[str, ...]
    standing_warnings: Mapping[str, str]
    """All of them, told or not, by key."""
    actions: tuple[Event, ...]
    """The first of what automation did."""
    action_count: int
    events: tuple[Event, ...]
    """The first few of each kind."""
    event_counts: Mapping[str, int]

    def __bool__(self) -> bool:
        of_nodes = self.ailing or self.cleared or self.gone or self.actions
        return bool(of_nodes or self.warnings or self.cleared_warnings or self.events)


@dataclass(frozen=True, slots=True)
class Told:
    """What a receiver has heard of, and not yet heard the end of."""

    ailing: Mapping[str, str] = field(default_factory=dict)
    """Each node's check."""
    warnings: Mapping[str, str] = field(default_factory=dict)


class AlertGrouper:
    """It compares what stands with what it last told, so its size does not depend on how much has happened."""

    def __init__(self, wait: float, told: Told | None = None) -> None:
        self.wait = wait
        self.told = told or Told()
        self._ailing, self._warnings = self.told.ailing, self.told.warnings
        self._actions: list[Event] = []
        self._action_count = 0
        self._events: list[Event] = []
        self._event_counts: Counter[str] = Counter()
        self._first_news_at: float | None = None
        self._last_news_at = 0.0

    def see(self, now: float, ailing: Mapping[str, str], warnings: Mapping[str, str]) -> None:
        """`ailing` has each node's check. `warnings` are under keys that outlast their wording."""
        if ailing != self._ailing or warnings.keys() != self._warnings.keys():
            self._note_news(now)
        self._ailing, self._warnings = ailing, warnings

    def hear(self, now: float, event: Event) -> None:
        self._note_news(now)
        self._event_counts[event.kind] += 1
        if self._event_counts[event.kind] <= _EXAMPLES:
            self._events.append(event)

    def hear_action(self, now: float, event: Event) -> None:
        self._note_news(now)
        self._action_count += 1
        if self._action_count <= _MOST_ACTIONS:
            self._actions.append(event)

    def is_due(self, now: float) -> bool:
        """Whether there is news that has paused, or has gone on too long."""
        if self._first_news_at is None:
            return False
        return now >= min(self._last_news_at + self.wait, self._first_news_at + _LONGEST_WAITS * self.wait)

    def take(self, now: float, present: Container[str] | None = None) -> AlertGroup | None:
        """What there is to tell, if it is due. `present` has the nodes."""
        if not self.is_due(now):
            return None
        told = self.told
        ended = list(sorted_in_parts([node for node in told.ailing if node not in self._ailing], key=str))
        group = AlertGroup(
            ailing=frozenset(node for node, check in self._ailing.items() if told.ailing.get(node) != check),
            cleared=tuple(node for node in ended if present is None or node in present),
            gone=tuple(node for node in ended if present is not None and node not in present),
            warnings=tuple(text for key, text in self._warnings.items() if key not in told.warnings),
            cleared_warnings=tuple(text for key, text in told.warnings.items() if key not in self._warnings),
            standing_warnings=self._warnings,
            actions=tuple(self._actions),
            action_count=self._action_count,
            events=tuple(self._events),
            event_counts=self._event_counts,
        )
        self.told, self._first_news_at = Told(self._ailing, self._warnings), None
        self._events, self._event_counts, self._actions, self._action_count = [], Counter(), [], 0
        return group or None

    def _note_news(self, now: float) -> None:
        self._last_news_at = now
        if self._first_news_at is None:
            self._first_news_at = now


def is_in_service(verdict: Verdict) -> bool:
    """A problem also ends when it is muted, or when its agent is not heard. Neither puts a node back to work."""
    is_heard = verdict.away or verdict.agent in (AgentState.REPORTING, AgentState.NONE)
    fails = verdict.failures or any(check.status is Status.FAIL for check in verdict.checks)
    return verdict.status is NodeStatus.RUNNING and verdict.schedulable and is_heard and not fails
