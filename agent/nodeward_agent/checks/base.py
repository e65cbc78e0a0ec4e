"""What a check is."""

import asyncio
from abc import ABC, abstractmethod

from nodeward_common.config import Section
from nodeward_common.health import CheckResult, Status


class CheckConfig(Section):
    """A check whose table is present is required; an absent one is detected."""

    enabled: bool = True


class Check(ABC):
    """One thing to measure. The runner calls `measure` under `deadline`, and never twice at once."""

    name: str
    interval: float = 10.0
    deadline: float = 10.0

    @abstractmethod
    async def measure(self) -> CheckResult:
        """Look now, without blocking the event loop. A check that does not apply says `skipped`."""

    async def rest(self) -> None:
        """Return when the next measurement is due. A check that can watch for change returns sooner."""
        await asyncio.sleep(self.interval)

    def overdue(self) -> CheckResult:
        """The result when `measure` misses its deadline."""
        return CheckResult(name=self.name, status=Status.UNKNOWN, message=f"no result within {self.deadline:g}s")

    def close(self) -> None:  # noqa: B027 - most checks hold nothing
        """Let go of descriptors and children, without waiting for them."""
