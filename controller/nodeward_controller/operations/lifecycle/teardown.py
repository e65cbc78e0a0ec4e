"""Deleting a cluster, in two phases. The first removes nothing; once the second has begun, there is no way back."""

import functools
from dataclasses import replace

from nodeward_common.api.orders import DeleteCluster, DrainOptions
from nodeward_common.api.resources import OperationState, Progress
from nodeward_common.text import count, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.intent import TEARDOWN_HOLD, Hold, Phase, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation, Stopping
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.operations.lifecycle.destroying import destroy
from nodeward_controller.operations.lifecycle.tools import Tools
from nodeward_controller.schedulers.base import SchedulerError

_HOLD_WITHIN = 15.0


async def check(tools: Tools, run: Run) -> None:
    if run.operation.stopping is Stopping.NEVER:  # it passed, and the controller crashed before noting the step
        return
    order = DeleteCluster.model_validate(run.operation.order)
    run.report("checking that the provider answers, and holding the nodes")
    try:
        listed = {machine.node for machine in await tools.supply.machines()}
    except PROVIDER_ERRORS as error:
        raise Failed(f"the provider does not answer: {error}") from None
    # Orphans go too, and may be at work, as are machines that were made after a restored backup.
    doomed = [node for node in tools.cluster.nodes.values() if node.intent.owned or node.name in listed]
    await tools.editor.insist(functools.partial(_hold_all, doomed, run.operation, order))
    if not order.destroy_workloads:
        await _require_idle(tools, doomed)
    await tools.editor.insist(functools.partial(_commit, run.id))


async def tear_down(tools: Tools, run: Run) -> Done:
    nodes, actor = _owned(tools), run.operation.actor
    total = max(run.operation.progress.total, len(nodes))

    def say(message: str, blocked: bool) -> None:
        gone = total - len(_owned(tools))
        run.report(f"{gone} of {total} gone; {message}", blocked=blocked, progress=Progress(done=gone, total=total))

    workers = [node for node in nodes if node.intent.owned and not node.intent.owned.control_plane]
    await destroy(tools, workers, actor, say)
    await destroy(tools, _owned(tools), actor, say, also=lambda _machine: True)
    return Done(f"cluster {tools.cluster.name} is deleted, and the provider lists no machine of it")


async def release(tools: Tools, run: Run) -> None:
    def release_all(draft: Draft) -> None:
        for node in draft.cluster.nodes.values():
            draft.set_intent(node, draft.intent(node).release(TEARDOWN_HOLD, run.operation.actor))

    await tools.editor.insist(release_all)
    run.report("releasing the nodes")
    await tools.settle(list(tools.cluster.nodes.values()))


def conclude(draft: Draft, operation: Operation) -> None:
    intent = draft.cluster_intent
    if operation.state is OperationState.SUCCEEDED:
        draft.cluster_intent = replace(intent, phase=Phase.DELETED)
    elif operation.state is OperationState.FAILED and intent.phase is not Phase.TEARING_DOWN:
        failure = f"{operation.message}; no machine was removed, and deleting it again retries"
        draft.cluster_intent = replace(intent, delete_failure=failure)


def _owned(tools: Tools) -> list[Node]:
    return [node for node in tools.cluster.nodes.values() if node.intent.owned]


def _hold_all(nodes: list[Node], operation: Operation, order: DeleteCluster, draft: Draft) -> None:
    for node in nodes:
        hold = Hold(TEARDOWN_HOLD, order.reason or "the cluster is being deleted", operation.actor, draft.now)
        draft.set_intent(node, draft.intent(node).place(hold))


async def _require_idle(tools: Tools, nodes: list[Node]) -> None:
    """Held first and read second, so that nothing can start in between."""
    instead = "to delete it whatever runs there, add --destroy-workloads"
    if obstacles := await tools.settle(nodes, _HOLD_WITHIN):
        raise Failed(f"its nodes could not be held: {obstacles[0]}; {instead}")
    try:
        found = await workloads_on(tools.cluster, nodes, DrainOptions())
    except SchedulerError as error:
        raise Failed(f"cannot see what runs there: {error}; {instead}") from None
    if work := list(dict.fromkeys(str(each) for workloads in found for each in workloads if each.is_work)):
        raise Failed(f"it still runs {count(len(work), 'workload')} ({some(work)}); {instead}")


def _commit(operation_id: str, draft: Draft) -> None:
    operation = draft.unfinished(operation_id)
    if operation is None or operation.ending:
        raise Failed("it was cancelled")
    draft.put(replace(operation, stopping=Stopping.NEVER, progress=Progress(total=len(draft.members()))))
    draft.cluster_intent = replace(draft.cluster_intent, phase=Phase.TEARING_DOWN, delete_failure=None)
    for other in list(draft.all_unfinished()):
        if other.id != operation_id:  # with nothing to undo, as every machine goes
            why = f"operation {operation_id} is deleting the cluster"
            records.finish(draft, replace(other, state=OperationState.CANCELLED, message=why))
    for node, intent in draft.members():
        draft.set_intent(node, intent.at(Stage.DESTROYING, operation=operation_id))
