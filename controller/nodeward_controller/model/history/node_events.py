"""What the activity feed says when a node's verdict changes."""

from collections.abc import Iterator

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import Verdict
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.nodes.presence import by_slot
from nodeward_controller.model.reasons import Reason


def changes(node: str, before: Verdict, after: Verdict) -> Iterator[Reason]:
    """`policy replay` reads the fields of the two check events."""
    failed_before, failed_after = _failing(before), _failing(after)
    for name, check in failed_after.items():
        if name not in failed_before or (check.fatal and not failed_before[name].fatal):
            yield EventKind.CHECK_FAILED(
                node=node, check=name, detail=check.message, fatal=check.fatal, pool=after.pool
            )
    for name in sorted(failed_before.keys() - failed_after.keys()):
        yield EventKind.CHECK_RECOVERED(node=node, check=name, pool=after.pool)
    if after.agent is AgentState.SILENT and before.agent is not AgentState.SILENT:
        yield EventKind.AGENT_SILENT(node=node)
    if before.agent is AgentState.SILENT and after.agent is AgentState.REPORTING:
        yield EventKind.AGENT_RETURNED(node=node)
    if after.conflict and not before.conflict:
        yield EventKind.AGENT_CONFLICT(node=node)
    if before.serials and after.serials != before.serials:
        yield from _changed_gpus(node, by_slot(before.serials), by_slot(after.serials))
    if after.status is not before.status:
        yield EventKind.NODE_STATUS(node=node, status=after.status, why=after.cause, pool=after.pool)


def _failing(verdict: Verdict) -> dict[str, Check]:
    return {check.name: check for check in (*verdict.checks, *verdict.faults) if check.status is Status.FAIL}


def _changed_gpus(node: str, old: dict[str, str], new: dict[str, str]) -> Iterator[Reason]:
    for pci, serial in new.items():
        if old.get(pci, serial) != serial:
            yield EventKind.GPU_REPLACED(node=node, pci=pci, old_serial=old[pci], serial=serial)
