"""Node-hours by pool and status: what the machines that do no work cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ORPHAN = "orphan"


@dataclass(slots=True)
class Meter:
    """This class is also the stored format, so a new field needs a default."""

    as_of: float
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """By pool, then by status."""

    def advance(self, now: float, billable: Mapping[str, Mapping[str, int]]) -> None:
        """Count the time since the last call, so also the controller's downtime, at the present numbers."""
        elapsed, self.as_of = max(0.0, now - self.as_of), now
        for pool, counts in billable.items():
            seconds = self.seconds.setdefault(pool, {})
            for status, nodes in counts.items():
                if nodes:
                    seconds[status] = seconds.get(status, 0.0) + nodes * elapsed
