"""What a check is."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field

from nodeward_agent.checks.reasons import Reason
from nodeward_common.config import Duration, Section
from nodeward_common.masking import mask
from nodeward_common.protocol.health import SEVERITY, CheckResult, Finding, Status, worst
from nodeward_common.text import one_line, some

MAX_MESSAGE = 500

Period = Annotated[Duration, Field(gt=0)]


class CheckConfig(Section):
    """A check whose table is present is required; an absent one is detected."""

    enabled: bool = True
    """`false` turns the check off."""


class Check(ABC):
    """One thing to measure. The runner calls `measure` under `deadline`, and never twice at once."""

    name: str
    interval: float = 10.0
    deadline: float = 10.0
    inventory: Mapping[str, str] = {}
    """What it has seen that should be the same on like nodes."""

    @abstractmethod
    async def measure(self) -> CheckResult:
        """Look now, without blocking the event loop. A check that does not apply says `skipped`."""

    async def rest(self) -> None:
        """Return when the next measurement is due. A check that can watch for change returns sooner."""
        await asyncio.sleep(self.interval)

    def overdue(self) -> CheckResult:
        """The result when `measure` misses its deadline."""
        return self.result(Status.UNKNOWN, f"no result within {self.deadline:g}s", Reason.TIMED_OUT)

    def close(self) -> None:  # noqa: B027 - most checks hold nothing
        """Let go of descriptors and children, without waiting for them."""

    def result(self, status: Status, message: str, code: Reason | None = None) -> CheckResult:
        return CheckResult(name=self.name, status=status, code=code, message=one_line(mask(message), MAX_MESSAGE))

    def result_of(self, findings: Iterable[Finding], *, healthy: str) -> CheckResult:
        """Sum up findings, the worst first. `healthy` is the message when there are none."""
        ranked = tuple(sorted(findings, key=lambda finding: -SEVERITY[finding.status]))
        message = some((finding.message for finding in ranked), 3, "; ") or healthy
        return self.result(worst(finding.status for finding in ranked), message).model_copy(update={"findings": ranked})


class Disabled(Check):
    interval = 3600.0

    def __init__(self, name: str) -> None:
        self.name = name

    async def measure(self) -> CheckResult:
        return self.result(Status.SKIPPED, "turned off in the config", Reason.DISABLED)


def finding(kind: str, status: Status, message: str) -> Finding:
    return Finding(kind=kind, status=status, message=one_line(message, MAX_MESSAGE))
