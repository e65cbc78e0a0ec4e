"""Which client runs each roll's command, and what it has been handed. Kept in memory: a client calls twice a second."""

import math
from dataclasses import dataclass, field

from nodeward_common.api.rolls import Attend, Work
from nodeward_controller.clock import Clock

_LEASE_LASTS = 10.0


@dataclass(slots=True)
class _Lease:
    client: str
    seen_at: float = -math.inf
    ready: bool = False
    handed: dict[str, Work] = field(default_factory=dict)


class RollWorkers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._leases: dict[str, _Lease] = {}

    def attend(self, roll: str, call: Attend) -> list[Work] | None:
        """The caller's work, or None while another client has the roll."""
        now = self._clock.now()
        self._leases = {key: lease for key, lease in self._leases.items() if now - lease.seen_at < _LEASE_LASTS}
        lease = self._leases.setdefault(roll, _Lease(call.client))
        if lease.client != call.client:
            return None
        lease.seen_at, lease.ready = -math.inf if call.state == "gone" else now, call.state == "ready"
        return list(lease.handed.values()) if lease.ready else []

    def is_ready(self, roll: str) -> bool:
        return (lease := self._live(roll)) is not None and lease.ready

    def has(self, roll: str, work: str) -> bool:
        return (lease := self._live(roll)) is not None and work in lease.handed

    async def hand_over(self, roll: str, work: Work) -> None:
        if lease := self._live(roll):
            lease.handed[work.id] = work

    def take_back(self, roll: str, work: str) -> None:
        if lease := self._leases.get(roll):
            lease.handed.pop(work, None)

    def _live(self, roll: str) -> _Lease | None:
        """One that has lapsed is never revived, so what it had not fetched is proven empty again."""
        lease = self._leases.get(roll)
        return lease if lease and self._clock.now() - lease.seen_at < _LEASE_LASTS else None
