"""Which client runs each roll's command, and what it has been handed. Kept in memory: a client calls twice a second."""

import math
from dataclasses import dataclass, field

from nodeward_common.api.rolls import Attend, Work
from nodeward_controller.clock import Clock

_LEASE = 10.0


@dataclass(slots=True)
class _Desk:
    client: str
    seen_at: float = -math.inf
    ready: bool = False
    handed: dict[str, Work] = field(default_factory=dict)


class RollWorkers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._groupers: dict[str, _Desk] = {}

    def attend(self, roll: str, call: Attend) -> list[Work] | None:
        """The caller's work, or None while another client has the roll."""
        now = self._clock.now()
        self._groupers = {key: desk for key, desk in self._groupers.items() if now - desk.seen_at < _LEASE}
        desk = self._groupers.setdefault(roll, _Desk(call.client))
        if desk.client != call.client:
            return None
        desk.seen_at, desk.ready = -math.inf if call.state == "gone" else now, call.state == "ready"
        return list(desk.handed.values()) if desk.ready else []

    def is_ready(self, roll: str) -> bool:
        return (desk := self._live(roll)) is not None and desk.ready

    def has(self, roll: str, work: str) -> bool:
        return (desk := self._live(roll)) is not None and work in desk.handed

    async def hand_over(self, roll: str, work: Work) -> None:
        if desk := self._live(roll):
            desk.handed[work.id] = work

    def take_back(self, roll: str, work: str) -> None:
        if desk := self._groupers.get(roll):
            desk.handed.pop(work, None)

    def _live(self, roll: str) -> _Desk | None:
        """One that has lapsed is never revived, so what it had not fetched is proven empty again."""
        desk = self._groupers.get(roll)
        return desk if desk and self._clock.now() - desk.seen_at < _LEASE else None
