"""The parts of the `host` check, put together."""

from collections.abc import Iterator

import psutil

from nodeward_agent.checks.base import Check, finding
from nodeward_agent.checks.host import clock, units
from nodeward_agent.checks.host.config import HostConfig, floor
from nodeward_agent.checks.host.filesystems import Filesystems
from nodeward_common.protocol.health import CheckResult, Finding

_DEFAULT_AVAILABLE_PERCENT = 2.0


class Host(Check):
    name = "host"

    def __init__(self, config: HostConfig | None, filesystems: Filesystems, systemd: units.Units) -> None:
        self._config = config or HostConfig()
        self._filesystems = filesystems
        self._units = systemd
        self.interval = self._config.interval
        self.deadline = self._config.mount_timeout + units.TIMEOUT + 5.0

    async def measure(self) -> CheckResult:
        findings = [
            *await self._filesystems.inspect(self._config),
            *await self._units.inspect(self._config.units),
            *self._memory(),
            *clock.inspect(self._config.clock_sync),
        ]
        return self.result_of(findings, healthy="no problem found")

    def _memory(self) -> Iterator[Finding]:
        limit, status = floor(self._config.min_available_memory_percent, _DEFAULT_AVAILABLE_PERCENT)
        memory = psutil.virtual_memory()
        if 100 * memory.available < limit * memory.total:
            yield finding("memory", status, f"less than {limit:g}% of memory is available")
