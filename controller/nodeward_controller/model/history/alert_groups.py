"""Gathering a cluster's news until it settles, so that a rack that goes dark node by node is told once."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from nodeward_controller.model.history.events import Event

_LONGEST_WAITS = 4
_EXAMPLES = 3


@dataclass(frozen=True, slots=True)
class AlertGroup:
    ailing: frozenset[str]
    """Nodes with a problem that has not been told."""
    cleared: tuple[str, ...]
    warnings: tuple[str, ...]
    cleared_warnings: tuple[str, ...]
    events: tuple[Event, ...]
    """The first few of each kind."""
    event_counts: Mapping[str, int]

    def __bool__(self) -> bool:
        return bool(self.ailing or self.cleared or self.warnings or self.cleared_warnings or self.events)


class AlertGrouper:
    """It compares what stands with what it last told, so its size does not depend on how much has happened."""

    def __init__(self, wait: float) -> None:
        self.wait = wait
        self._ailing: Mapping[str, str] = {}
        self._told_ailing: Mapping[str, str] = {}
        self._warnings: Mapping[str, str] = {}
        self._told_warnings: Mapping[str, str] = {}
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

    def take(self, now: float) -> AlertGroup | None:
        """What there is to tell, once the news has paused or has gone on too long."""
        if self._first_news_at is None:
            return None
        if now < min(self._last_news_at + self.wait, self._first_news_at + _LONGEST_WAITS * self.wait):
            return None
        group = AlertGroup(
            ailing=frozenset(node for node, check in self._ailing.items() if self._told_ailing.get(node) != check),
            cleared=tuple(sorted(self._told_ailing.keys() - self._ailing.keys())),
            warnings=tuple(text for key, text in self._warnings.items() if key not in self._told_warnings),
            cleared_warnings=tuple(text for key, text in self._told_warnings.items() if key not in self._warnings),
            events=tuple(self._events),
            event_counts=self._event_counts,
        )
        self._told_ailing, self._told_warnings = self._ailing, self._warnings
        self._events, self._event_counts, self._first_news_at = [], Counter(), None
        return group or None

    def _note_news(self, now: float) -> None:
        self._last_news_at = now
        if self._first_news_at is None:
            self._first_news_at = now
