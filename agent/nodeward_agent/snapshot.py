"""A node's results at one moment, and how to make them fit in a message."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from nodeward_common.protocol.health import SEVERITY, CheckResult, Gpu
from nodeward_common.protocol.messages import Receipt
from nodeward_common.text import one_line


@dataclass(frozen=True, slots=True)
class Snapshot:
    checks: tuple[CheckResult, ...]
    gpus: tuple[Gpu, ...] = ()
    unlatched_at: float | None = None
    actions: tuple[str, ...] = ()
    receipts: tuple[Receipt, ...] = ()
    inventory: Mapping[str, str] = field(default_factory=dict)
    test_digests: dict[str, str] | None = None
    pod_gpus: dict[str, tuple[str, ...]] = field(default_factory=dict)
    certificate_expires_at: datetime | None = None

    def verdicts(self) -> object:
        """The part that the controller acts on, so that a change in it cannot wait."""
        statuses = [(check.name, check.status, check.fatal, check.pending) for check in self.checks]
        return self.unlatched_at, self.actions, self.receipts, self.pod_gpus, statuses

    def ever_shorter(self) -> Iterator["Snapshot"]:
        """Itself, then with less and less detail. Every check keeps its status, and its worst findings stay longest."""
        yield self
        for findings, characters in ((64, 1000), (16, 500), (4, 200), (1, 100)):
            yield replace(self, checks=tuple(_shorten(check, findings, characters) for check in self.checks))
        yield replace(self, checks=tuple(_shorten(check, 0, 100) for check in self.checks), gpus=(), pod_gpus={})


def _shorten(check: CheckResult, findings: int, characters: int) -> CheckResult:
    ranked = sorted(check.findings, key=lambda finding: (not finding.fatal, -SEVERITY[finding.status]))
    kept = (
        finding.model_copy(update={"message": one_line(finding.message, characters)}) for finding in ranked[:findings]
    )
    return check.model_copy(update={"message": one_line(check.message, characters), "findings": tuple(kept)})
