"""What the activity feed says when a node's verdict changes."""

from collections.abc import Iterator

from pydantic import JsonValue

from nodeward_common.api.resources import AgentState
from nodeward_common.protocol.health import Status
from nodeward_controller.model.nodes.node import CONFLICT, Verdict
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.nodes.presence import by_slot

CHECK_FAILED = "check.failed"
CHECK_RECOVERED = "check.recovered"


def news(node: str, before: Verdict, after: Verdict) -> Iterator[tuple[str, str, dict[str, JsonValue]]]:
    """Each item's kind, message and data. `policy replay` reads the data of the two check events."""
    failed_before, failed_after = _failing(before), _failing(after)
    for name, check in failed_after.items():
        if name not in failed_before or (check.fatal and not failed_before[name].fatal):
            yield CHECK_FAILED, f"{node} fails {check}", {"check": name, "fatal": check.fatal, "pool": after.pool}
    for name in sorted(failed_before.keys() - failed_after.keys()):
        yield CHECK_RECOVERED, f"{node} no longer fails {name}", {"check": name, "pool": after.pool}
    if after.agent is AgentState.SILENT and before.agent is not AgentState.SILENT:
        yield "agent.silent", f"the agent of {node} has gone silent", {}
    if before.agent is AgentState.SILENT and after.agent is AgentState.REPORTING:
        yield "agent.returned", f"the agent of {node} reports again", {}
    if after.conflict and not before.conflict:
        yield "agent.conflict", f"{node}: {CONFLICT}; give each its own `node` in the agent's config", {}
    if before.serials and after.serials != before.serials:
        yield from _changed_gpus(node, by_slot(before.serials), by_slot(after.serials))
    if after.status is not before.status:
        yield "node.status", f"{node} is {after.status}: {after.message}", {"status": after.status, "pool": after.pool}


def _failing(verdict: Verdict) -> dict[str, Check]:
    return {check.name: check for check in (*verdict.checks, *verdict.faults) if check.status is Status.FAIL}


def _changed_gpus(
    node: str, old: dict[str, str], new: dict[str, str]
) -> Iterator[tuple[str, str, dict[str, JsonValue]]]:
    for pci, serial in new.items():
        if old.get(pci, serial) != serial:
            message = f"the GPU at {pci} of {node} has changed: its serial was {old[pci]}, and is {serial}"
            yield "gpu.replaced", message, {"pci": pci, "old_serial": old[pci], "serial": serial}
