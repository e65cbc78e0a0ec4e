"""What the `gpu` and `kernel` checks have in common: whatever else they find, their latched faults stand."""

import asyncio
import contextlib
from collections.abc import Iterable

from nodeward_agent.checks.base import Check
from nodeward_agent.checks.gpu.inventory import Inventory
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.faults import Fault, Tally, worst_first
from nodeward_agent.latches import Latches
from nodeward_common.protocol.health import CheckResult, Status
from nodeward_common.text import one_line, some


class LatchingCheck(Check):
    def __init__(self, latches: Latches, inventory: Inventory) -> None:
        self._latches = latches
        self._inventory = inventory
        self._reported = latches.revision
        self._last_result: CheckResult | None = None
        self._measured = asyncio.Event()

    async def last_result(self) -> CheckResult | None:
        """It waits for the first."""
        await self._measured.wait()
        return self._last_result

    async def rest(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.interval):
                await self._latches.revised_since(self._reported)

    def overdue(self) -> CheckResult:
        return self._result(
            [Fault(check=self.name, kind="overdue", verdict="unknown", title=super().overdue().message)]
        )

    def _result(self, present: Iterable[Fault] = (), otherwise: str = "", skipped: Reason | None = None) -> CheckResult:
        """The latched faults and the `present` ones; with neither, the message `otherwise`, as ok or `skipped`."""
        self._reported = self._latches.revision
        self._last_result = self._sum_up(present, otherwise, skipped)
        self._measured.set()
        return self._last_result

    def _sum_up(self, present: Iterable[Fault], otherwise: str, skipped: Reason | None) -> CheckResult:
        held = [fault for fault in self._latches.held(self.name) if fault.verdict != "ok"]
        bounded = Tally()
        for fault in present:
            bounded.add(fault)
        faults = [self._inventory.identify(fault) for fault in worst_first([*held, *bounded])]
        if not faults:
            return self.result(Status.SKIPPED if skipped else Status.OK, otherwise, skipped)
        worst = faults[0]
        message = some((one_line(fault.headline, 200) for fault in faults if fault.status is worst.status), 3, "; ")
        if any(fault.status is Status.FAIL and fault.lasts is None for fault in held):
            reset = ", a reset of the GPU" if worst.on_gpu else ""
            message += f"; latched until a reboot{reset} or `nodeward check clear`"
        return CheckResult(
            name=self.name,
            status=worst.status,
            fatal=worst.fatal,
            message=message,
            findings=tuple(fault.finding() for fault in faults),
        )
