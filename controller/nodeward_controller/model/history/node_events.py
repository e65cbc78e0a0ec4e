"""What the activity feed says when a node's verdict changes."""

from collections.abc import Iterator

from nodeward_common.api.resources import AgentState
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.nodes.node import Verdict
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.nodes.presence import swapped_gpus
from nodeward_controller.model.reasons import Reason


def changes(node: str, before: Verdict, after: Verdict, *, appeared: bool = False) -> Iterator[Reason]:
    """The status of a node that has just `appeared` is told with that."""
    if before.failures or after.failures:
        yield from _check_changes(node, before, after)
    if _is_missed(after) and not _is_missed(before):
        yield EventKind.AGENT_SILENT(node=node)
    if _is_missed(before) and after.agent is AgentState.REPORTING:
        yield EventKind.AGENT_RETURNED(node=node)
    if after.conflict and not before.conflict:
        yield EventKind.AGENT_CONFLICT(node=node)
    for pci, (old, new) in swapped_gpus(before.serials, after.serials).items():
        yield EventKind.GPU_REPLACED(node=node, pci=pci, old_serial=old, serial=new)
    if after.status is not before.status and not appeared:
        yield EventKind.NODE_STATUS(node=node, status=after.status, why=after.cause, pool=after.pool)


def _check_changes(node: str, before: Verdict, after: Verdict) -> Iterator[Reason]:
    """`policy replay` reads their fields."""
    failed_before, failed_after = _failing(before), _failing(after)
    for name, check in failed_after.items():
        if name not in failed_before or (check.fatal and not failed_before[name].fatal):
            yield EventKind.CHECK_FAILED(
                node=node, check=name, detail=check.message, fatal=check.fatal, pool=after.pool
            )
        elif check.was_failing != failed_before[name].was_failing:
            kind = EventKind.CHECK_UNKNOWN if check.was_failing else EventKind.CHECK_STILL_FAILING
            yield kind(node=node, check=name, detail=check.message)
    for name in sorted(failed_before.keys() - failed_after.keys()):
        yield EventKind.CHECK_RECOVERED(node=node, check=name, pool=after.pool)


def _is_missed(verdict: Verdict) -> bool:
    return verdict.agent is AgentState.SILENT and not verdict.away


def _failing(verdict: Verdict) -> dict[str, Check]:
    return {check.name: check for check in verdict.failures}
