"""What of a node and its history may go to a vendor. Only what is named here passes, so nothing new slips out."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Self, TypeVar

from nodeward_common.api.incidents import Action, FaultyGpu, Incident, IncidentFinding, Outcome
from nodeward_common.api.orders import Rung
from nodeward_common.api.resources import Agent, Check, Event, Node
from nodeward_common.masking import mask
from nodeward_common.protocol.health import Finding, Gpu, Record

AnyFinding = TypeVar("AnyFinding", bound=Finding)

_CHECKS = ("gpu", "kernel", "infiniband")
_REMEDIES = (Rung.RESET_GPU, Rung.REBOOT, Rung.POWER_CYCLE, Rung.REPLACE)
_FINDINGS_ABOUT_PROGRAMS = ("oom", "hung_task", "soft_lockup", "amdgpu_page_fault", "driver_mismatch")
_PROGRAM_IN_XID = re.compile(r"(?<=, name=).*?(?=, |$)")

# An event's own message may quote a person, a site's check or a site's command, so these stand in for it.
_STEPS = {
    "repair.attempt": "trying {}",
    "repair.failed": "{} did not mend it",
    "repair.worked": "it passes its checks after {}",
}
_MILESTONES = {
    "repair.validated": "it has passed validation",
    "repair.rejected": "it has failed validation",
    "incident.collected": "the site's `collect` action has run",
    "machine.joined": "a new machine has joined under this name",
    "machine.gone": "the provider no longer lists the machine",
    "node.succeeded": "another machine has taken this name",
}


class Hardware(Record):
    name: str
    pool: str
    rack: str | None
    machine_id: str | None
    identity: dict[str, str]
    boot_id: str | None
    agent: Agent
    checks: list[Check]
    gpus: list[Gpu]

    @classmethod
    def of(cls, node: Node) -> Self:
        checks = [_cleaned(check) for check in node.checks if check.name in _CHECKS]
        return cls.model_validate(dict(node, checks=checks))


class Entry(Record):
    time: datetime
    kind: str
    message: str

    @classmethod
    def of(cls, event: Event | Action) -> Self | None:
        """None unless its kind and its fields show that it is about the hardware."""
        message = _retold(event)
        return cls(time=event.time, kind=event.kind, message=mask(message)) if message else None


class HardwareIncident(Record):
    id: int
    node: str
    machine: str | None
    cause: str
    began_at: datetime
    ended_at: datetime | None
    outcome: Outcome
    findings: list[IncidentFinding]
    gpus: list[FaultyGpu]
    actions: list[Entry]

    @classmethod
    def of(cls, incident: Incident) -> Self | None:
        """None unless it is about the hardware."""
        if not (checks := [name for name in incident.checks if name in _CHECKS]):
            return None
        cause = mask(incident.cause) if checks == incident.checks else f"a fault of {', '.join(checks)}"
        findings = _without_programs(each for each in incident.findings if each.check in _CHECKS)
        actions = list(filter(None, map(Entry.of, incident.actions)))
        return cls.model_validate(dict(incident, cause=cause, findings=findings, actions=actions))


def _cleaned(check: Check) -> Check:
    return check.model_copy(update={"message": mask(check.message), "findings": _without_programs(check.findings)})


def _without_programs(findings: Iterable[AnyFinding]) -> list[AnyFinding]:
    """A finding quotes the kernel's line, which may name a user's program."""
    return [
        finding.model_copy(update={"message": _PROGRAM_IN_XID.sub("***", mask(finding.message))})
        for finding in findings
        if finding.kind not in _FINDINGS_ABOUT_PROGRAMS
    ]


def _retold(event: Event | Action) -> str | None:
    match event.kind, event.data:
        case "check.failed" | "check.recovered", {"check": check} if check in _CHECKS:
            return event.message
        case "gpu.replaced", _:
            return event.message
        case "fault.confirmed", {"checks": list(checks)} if ours := [name for name in _CHECKS if name in checks]:
            return f"a fault is confirmed: {', '.join(ours)}"
        case "write.requested", {"action": action} if action in _REMEDIES:
            return f"its agent was asked to run {action}"
        case kind, {"rung": rung} if kind in _STEPS and rung in _REMEDIES:
            return _STEPS[kind].format(rung)
    return _MILESTONES.get(event.kind)
