"""The one clock that times budgets, probation and expiry: monotonic, and carried across restarts."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nodeward_controller.model.intent import Moment


@dataclass(frozen=True, slots=True)
class Checkpoint:
    reading: float
    boot_id: str
    uptime: float


class Clock:
    """Follows the event loop's time, so a test can drive it. Setting the wall clock changes nothing here."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._origin = self._loop.time()
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def now(self) -> float:
        return self._loop.time() - self._origin

    def wall(self) -> datetime:
        return datetime.now(UTC)

    def moment(self) -> Moment:
        return Moment(self.now(), self.wall())

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.now(), self._boot_id, _uptime())

    def resume(self, checkpoint: Checkpoint) -> None:
        """Downtime counts where the kernel vouches for it. Across a reboot it does not, which refills no budget."""
        downtime = max(0.0, _uptime() - checkpoint.uptime) if checkpoint.boot_id == self._boot_id else 0.0
        self._origin = self._loop.time() - checkpoint.reading - downtime

    def catch_up(self, reading: float) -> None:
        """Controllers that share a database keep one time: the latest that any of them has."""
        self._origin = min(self._origin, self._loop.time() - reading)


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
