"""Faults that stand after their cause has gone quiet, kept across restarts of the agent within one boot."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from nodeward_agent.faults import Fault, Tally
from nodeward_agent.state import Remembered, StateDir
from nodeward_common.protocol.health import Record, Status
from nodeward_common.text import one_line

log = logging.getLogger(__name__)

_SAVE_EVERY = 60.0  # for counts, warnings and the cursor; a failure or a lift is saved at once


class Cursor(Record):
    """How far the kernel log has been read."""

    boot_id: str
    source: str
    position: int = 0
    """The next sequence number of /dev/kmsg, or the bytes of a file's text."""
    inode: int | None = None
    head_size: int = 0
    head_crc: int = 0


class _Stored(Remembered):
    boot_id: str = ""
    faults: tuple[Fault, ...] = ()
    waived: tuple[Fault, ...] = ()
    unlatched_at: float | None = None
    awaits_gpu_check: bool = False
    # One file holds both, so that a crash can neither skip a line whose fault was lost nor replay a cleared one.
    cursor: Cursor | None = None


class Latches:
    """Changes are made in memory, and `commit` stores and announces them."""

    def __init__(self, state: StateDir, boot_id: str, clock: Callable[[], float]) -> None:
        self._file = state.open("latches", _Stored)
        stored = self._file.value
        self.boot_id = boot_id
        self.clock = clock
        self.cursor = stored.cursor
        self.damaged = self._file.damaged
        if stored.boot_id != boot_id:
            stored = _Stored()
        self.unlatched_at = stored.unlatched_at
        self.awaits_gpu_check = stored.awaits_gpu_check
        """The unconfirmed faults are of this boot, and are yet to be settled."""
        self.revision = 0
        """Rises when a failure is latched or lifted."""
        self._tally = Tally(stored.faults)
        self._waived = stored.waived
        self._urgent = False
        self._saved_at = -math.inf
        self._revised = asyncio.Event()

    def held(self, check: str) -> list[Fault]:
        now = self.clock()
        self._tally.remove(lambda fault: fault.lasts is not None and now - fault.seen_at >= fault.lasts)
        return [fault for fault in self._tally if fault.check == check]

    def record(self, event: Fault) -> None:
        """Something happened, perhaps once more."""
        self._urgent |= self._tally.add(replace(event, seen_at=self.clock()))

    def observe(self, conditions: Iterable[Fault]) -> None:
        """All that a look at the GPUs found to be the case now."""
        now = self.clock()
        waived = {(fault.key, fault.count) for fault in self._waived}
        still_waived = []
        for fault in conditions:
            if (fault.key, fault.count) in waived:
                still_waived.append(fault)
            else:
                self._urgent |= self._tally.add(replace(fault, seen_at=now), repeat=False)
        self._waived = tuple(still_waived)

    def confirm(self, confirmed: Callable[[Fault], bool]) -> None:
        for fault in self._tally.remove(lambda fault: fault.unconfirmed and confirmed(fault)):
            self._urgent |= self._tally.add(replace(fault, unconfirmed=False))

    def settle(self, confirmed: Callable[[Fault], bool]) -> None:
        """Only once, or a driver's upgrade weeks later would turn a mended fault into a fatal one."""
        self.confirm(confirmed)
        self.awaits_gpu_check = False
        self.commit(now=True)

    def reset_gpu(self, pci: str, seen_by: float = math.inf) -> None:
        lifted = self._tally.reset_gpu(pci, seen_by)
        if any(fault.status is Status.FAIL for fault in lifted):
            self._unlatch(lifted, "a reset of the GPU")

    def reset_all_gpus(self) -> None:
        """Unlike `clear`, it waives no count: what a reset has not zeroed is latched again."""
        self._unlatch(self._tally.remove(lambda fault: fault.on_gpu), "the action reset-gpu")
        self.commit()

    def clear(self) -> None:
        lifted = self._tally.remove(lambda _: True)
        self._waived += tuple(fault for fault in lifted if fault.cumulative)
        self._unlatch(lifted, "a clear request")
        self.commit()

    def commit(self, *, now: bool = False) -> None:
        if now or self._urgent or self.clock() - self._saved_at >= _SAVE_EVERY:
            self._saved_at = self.clock()
            self._file.save(
                _Stored(
                    boot_id=self.boot_id,
                    faults=tuple(self._tally),
                    waived=self._waived,
                    unlatched_at=self.unlatched_at,
                    awaits_gpu_check=self.awaits_gpu_check,
                    cursor=self.cursor,
                )
            )
        if self._urgent:
            self._urgent = False
            self.announce()

    def announce(self) -> None:
        self.revision += 1
        self._revised.set()
        self._revised.clear()

    async def revised_since(self, revision: int) -> None:
        while self.revision == revision:
            await self._revised.wait()

    def _unlatch(self, lifted: list[Fault], cause: str) -> None:
        for fault in lifted:
            if fault.status is Status.FAIL:
                log.info("lifted by %s: %s", cause, one_line(fault.headline))
        # The controller looks for a change, so it must be one even on a coarse clock.
        self.unlatched_at = max(self.clock(), math.nextafter(self.unlatched_at or 0.0, math.inf))
        self._urgent = True
