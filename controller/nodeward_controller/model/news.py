"""What the activity feed says when a node's verdict changes."""

from collections.abc import Iterator

from pydantic import JsonValue

from nodeward_common.health import Status
from nodeward_common.resources import AgentState
from nodeward_controller.model.nodes import CONFLICT, Verdict
from nodeward_controller.model.observations import Check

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
    if after.status is not before.status:
        yield "node.status", f"{node} is {after.status}: {after.message}", {"status": after.status, "pool": after.pool}


def _failing(verdict: Verdict) -> dict[str, Check]:
    return {check.name: check for check in (*verdict.checks, *verdict.faults) if check.status is Status.FAIL}
