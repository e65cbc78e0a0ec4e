"""How long a node's checks have failed, and how long it has been healthy."""

import math
from collections import deque
from collections.abc import Collection, Mapping

CONFIRM_WINDOW = 600.0
_MAX_SPANS = 1000
_NONE: Mapping[str, float] = {}
"""Shared, as an empty dict for each of 100,000 nodes is 6 MiB."""


class FaultWatch:
    """Counts only what was seen, so it starts afresh with the controller."""

    __slots__ = ("_explained_until", "_failing_since", "_spans", "healthy_since")

    def __init__(self) -> None:
        self.healthy_since: float | None = None
        self._explained_until = 0.0
        self._failing_since: Mapping[str, float] = _NONE
        self._spans: deque[tuple[str, float, float]] | None = None

    def observe(self, now: float, failing: Collection[str], *, healthy: bool) -> None:
        for check, since in self._failing_since.items():
            if check not in failing:
                self._spans = self._spans or deque(maxlen=_MAX_SPANS)
                self._spans.append((check, since, now))
        self._failing_since = {check: self._failing_since.get(check, now) for check in failing} if failing else _NONE
        if not healthy:
            self.healthy_since = None
        elif self.healthy_since is None:
            self.healthy_since = now

    def explain(self, now: float) -> None:
        """The failures that have ended by now belong to a known fault, and are no first sign of the next."""
        self._explained_until = now

    def onset(self, check: str, now: float) -> float:
        """When a check first failed within the window."""
        opens = max(now - CONFIRM_WINDOW, self._explained_until)
        starts = (start for name, start, end in self._spans or () if name == check and end > opens)
        return min(starts, default=self._failing_since.get(check, now))

    def failing_for(self, check: str, now: float) -> float:
        """Without a break."""
        return now - self._failing_since.get(check, now)

    def confirmed_in(self, check: str, confirm_after: float, since: float, now: float) -> float:
        """How much longer a failing check must fail to reach `confirm_after` in total within the window."""
        opens = max(since, now - max(CONFIRM_WINDOW, confirm_after))
        total = now - max(self._failing_since.get(check, now), opens)
        total += sum(max(0.0, end - max(start, opens)) for name, start, end in self._spans or () if name == check)
        return (
            0.0 if total >= confirm_after or math.isclose(total, confirm_after, abs_tol=1e-6) else confirm_after - total
        )
