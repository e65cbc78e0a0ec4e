"""The `kernel` check. Lines are read as they come; a measurement only tells what they have added up to."""

import asyncio
import contextlib

from nodeward_agent.checks.gpu.inventory import Inventory
from nodeward_agent.checks.kernel.backlog import Backlog, is_sound
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.checks.kernel.decode import Undecodable
from nodeward_agent.checks.kernel.evaluate import Judge
from nodeward_agent.checks.kernel.matcher import LogMatch, Matcher
from nodeward_agent.checks.kernel.sources import Source, open_source
from nodeward_agent.checks.kernel.volumes import Volumes
from nodeward_agent.checks.latched import LatchingCheck
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.faults import Fault
from nodeward_agent.latches import Cursor, Latches
from nodeward_common.protocol.health import CheckResult

_WAIT_FOR_GPU_CHECK = 50.0


class KernelCheck(LatchingCheck):
    name = "kernel"
    interval = 5.0
    deadline = 60.0

    def __init__(
        self,
        config: KernelConfig | None,
        latches: Latches,
        inventory: Inventory,
        gpu_check: LatchingCheck | None,
        *,
        one_off: bool,
    ) -> None:
        super().__init__(latches, inventory)
        self._gpu_check = gpu_check
        self._required = config is not None
        self._config = config = config or KernelConfig()
        self._one_off = one_off
        self._matcher = Matcher(config.all_rules(), accept_injected=config.accept_injected)
        self._volumes = Volumes()
        self._judge = Judge(config, self._volumes.is_foreign)
        self._source: Source | None = None
        self._trouble = ""
        self._catching_up = False
        self._backlog: Backlog | None = None
        self._next_read: asyncio.Handle | None = None

    async def measure(self) -> CheckResult:
        path = self._config.source
        if self._one_off and path.is_fifo():
            message = f"{path} is a FIFO, whose lines are left for the running agent"
            return self._result([], message, skipped=Reason.UNMEASURABLE)
        self._volumes.refresh()
        if self._source is None:
            self._open()
        self._read()
        while self._catching_up:
            await asyncio.sleep(0)
            self._read()
        if self._source:
            self._digest(self._source, self._source.settle())
        if self._latches.awaits_gpu_check:
            result, gpus = await self._gpu_result(), self._inventory.reported
            self._latches.settle(lambda fault: not is_sound(fault.pci, result, gpus))
        elif self._one_off and any(fault.on_gpu for fault in self._latches.held(self.name)):
            await self._gpu_result()  # there is no later measurement in which to name the GPU
        if self._source:
            return self._result([], f"no faults in {path}")
        if not self._required:
            return self._result([], self._trouble, skipped=Reason.UNMEASURABLE)
        return self._result([Fault(check=self.name, kind="unreadable", verdict="unknown", title=self._trouble)])

    def close(self) -> None:
        self._volumes.close()
        if self._source:
            self._detach()
            self._latches.commit(now=True)

    async def _gpu_result(self) -> CheckResult | None:
        if self._gpu_check:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self._gpu_check.last_result(), _WAIT_FOR_GPU_CHECK)
        return None

    def _open(self) -> None:
        path, boot_id, stored = self._config.source, self._latches.boot_id, self._latches.cursor
        fresh = Cursor(boot_id=boot_id, source=str(path))
        known = stored if stored and stored.source == fresh.source else None
        try:
            self._source = source = open_source(path, known or fresh, boot_id, self._read)
        except OSError as error:
            self._trouble = f"cannot read {path}: {error.strerror}"
            if isinstance(error, FileNotFoundError) and self._required and not known:
                self._latches.cursor = fresh  # whatever appears there was written after the agent first ran
            return
        self._catching_up = source.has_backlog
        if source.has_backlog and not (known and known.boot_id == boot_id):
            ran_before_boot = self._latches.damaged or (stored is not None and stored.boot_id != boot_id)
            may_span_boots = source.spans_boots or (known is None and path.is_file())
            self._backlog = Backlog(
                first_look=self._one_off or not ran_before_boot, maybe_earlier_boot=ran_before_boot and may_span_boots
            )

    def _read(self) -> None:
        """Take one block, and come back for the next when everything else has had its turn."""
        if self._next_read:
            self._next_read.cancel()
        if not (source := self._source):
            return
        try:
            lines = source.read()
        except (OSError, Undecodable) as error:
            path = self._config.source
            self._trouble = f"cannot read {path}: {error.strerror}" if isinstance(error, OSError) else f"{path} {error}"
            self._detach()
            return
        just_caught_up = self._catching_up and not lines
        if just_caught_up:
            if self._backlog:
                self._latch(self._backlog)
            self._catching_up, self._backlog = False, None
        self._digest(source, lines, save=just_caught_up)
        if lines or just_caught_up:
            self._next_read = asyncio.get_running_loop().call_soon(self._read)

    def _latch(self, backlog: Backlog) -> None:
        self._latches.awaits_gpu_check = backlog.awaits_gpu_check
        for fault in backlog.tally:
            self._latches.record(fault)
            if fault.unconfirmed:
                self._latches.announce()  # for the gpu check to look into it

    def _digest(self, source: Source, lines: bytes, *, save: bool = False) -> None:
        for match in self._matcher.match(lines, in_order=True) if lines else ():
            self._note(match)
        if source.lost:
            title = "the kernel overwrote log records before they were read, so a fault may have been missed"
            lasts = self._config.warn_for
            self._latches.record(
                Fault(check=self.name, kind="gap", verdict="warn", title=title, count=source.lost, lasts=lasts)
            )
            source.lost = 0
        if not self._backlog:
            self._latches.cursor = source.cursor().model_copy(update={"boot_id": self._latches.boot_id})
        self._latches.commit(now=save)

    def _note(self, match: LogMatch) -> None:
        backlog = self._backlog
        if backlog and match.rule.means == "boot":
            backlog.new_boot()
        if not (fault := self._judge.fault(match)):
            return
        if match.rule.means == "reset" and fault.pci:
            (backlog.tally if backlog else self._latches).reset_gpu(fault.pci)
        if backlog:
            backlog.add(fault)
        else:
            self._latches.record(fault)

    def _detach(self) -> None:
        if self._source:
            self._source.close()
        self._source, self._backlog, self._catching_up = None, None, False
