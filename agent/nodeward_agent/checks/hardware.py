"""The `gpu` and `kernel` checks, wired to the latches and the inventory that they share."""

import time

from nodeward_agent.checks.base import Check
from nodeward_agent.checks.gpu.config import GpuConfig
from nodeward_agent.checks.kernel.config import KernelConfig
from nodeward_agent.state import StateDir
from nodeward_common.health import CheckResult, Gpu, Status


class _Unbuilt(Check):
    def __init__(self, name: str) -> None:
        self.name = name

    async def measure(self) -> CheckResult:
        return CheckResult(name=self.name, status=Status.SKIPPED, message="not built yet")


class Hardware:
    def __init__(self, gpu: GpuConfig | None, kernel: KernelConfig | None, state: StateDir, boot_id: str) -> None:
        self.checks: list[Check] = [_Unbuilt("gpu"), _Unbuilt("kernel")]
        self.unlatched_at: float | None = None

    def gpus(self) -> tuple[Gpu, ...]:
        return ()

    async def clear(self) -> None:
        self.unlatched_at = time.clock_gettime(time.CLOCK_BOOTTIME)
