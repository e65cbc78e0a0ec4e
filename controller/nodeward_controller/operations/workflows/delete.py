"""`cluster delete`, in two phases. The first removes nothing; once the second has begun, there is no way back."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import OperationState, Progress, Workload
from nodeward_controller.bulk import kept, mapped, names_of
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import DRAIN_KEEPS_FOR, Drained, DrainState, Request, Verb
from nodeward_controller.model.intent import TEARDOWN_HOLD, Hold, Phase, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Lifecycle, Operation, Stopping
from nodeward_controller.model.reasons import Code, Reason, about
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Context, Done, Failed, OperationContext
from nodeward_controller.operations.steps.destroy import destroy
from nodeward_controller.operations.steps.machines import settle
from nodeward_controller.operations.steps.resize import holds_lost_with
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.operations.workflows.drain import DrainCause
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import in_turns

_HOLD_WITHIN = 15.0


class Deletion(Code):
    CLUSTER_ONLY_ADOPTED = (
        "cluster {cluster} was only adopted{lacks:after= and has }, so we never destroy it; to stop managing it, take "
        "it out of the controller's config, and drop single nodes with `nodeward forget`"
    )
    DELETING_CLUSTER = "deleting cluster {cluster}"
    WOULD_DELETE = "delete cluster {cluster}"
    WOULD_BE_DESTROYED = "would be destroyed, with all that runs there"
    WOULD_BE_DESTROYED_IF_IDLE = "would be destroyed, if the whole cluster is idle"
    CHECKING = "checking that the provider answers, and holding the nodes"
    PROVIDER_SILENT = "the provider does not answer: {error}"
    NOT_IDLE = "{why}; to delete it whatever runs there, add --destroy-workloads"
    CANNOT_HOLD = "its nodes could not be held: {why}"
    STILL_RUNS = "it still runs {workloads:count=workload} ({workloads:list})"
    CLUSTER_GOES = "operation {operation} is deleting the cluster"
    TEARING_DOWN = "{gone} of {total} gone; {why}"
    RELEASING = "releasing the nodes"
    CLUSTER_DELETED = "cluster {cluster} is deleted, and the provider lists no machine of it"


async def submit(draft: Draft, order: orders.DeleteCluster, actor: str) -> Operation:
    cluster, intent = draft.cluster, draft.cluster_intent
    if intent.phase is Phase.ADOPTED:
        raise Refused(
            Deletion.CLUSTER_ONLY_ADOPTED(cluster=cluster.name, lacks=None if cluster.provider else "no provider")
        )
    for under_way in DELETE.under_way(draft):
        return under_way
    await node_orders.require(draft, await _doomed(cluster, intent.orphans), Request(Verb.TEAR_DOWN, actor))
    operation = DELETE.begin(draft, order, actor, order.reason)
    if intent.phase is Phase.TEARING_DOWN:
        operation = draft.put(replace(operation, stopping=Stopping.NEVER, steps_done=("check",)))
    return records.announce(draft, operation, Deletion.DELETING_CLUSTER(cluster=cluster.name))


async def _doomed(cluster: Cluster, others: Collection[str] = ()) -> list[Node]:
    return [node async for node in cluster.each_node() if node.intent.owned or node.name in others]


async def _check(ctx: OperationContext[orders.DeleteCluster]) -> None:
    if ctx.operation.stopping is Stopping.NEVER:  # it passed, and the controller crashed before noting the step
        return
    ctx.report(Deletion.CHECKING())
    try:
        listed = await ctx.provider.machines()
    except PROVIDER_ERRORS as error:
        raise Failed(Deletion.PROVIDER_SILENT(error=str(error))) from None
    # Orphans go too, and may be at work, as are machines that were made after a restored backup.
    doomed = await _doomed(ctx.cluster, listed)
    await ctx.edit(functools.partial(_hold_all, doomed, ctx.operation))
    while True:
        drained = None if ctx.params.destroy_workloads else await _find_idle(ctx, doomed)
        if await ctx.edit(functools.partial(_commit, ctx.operation, doomed, drained)):
            return


async def _hold_all(nodes: list[Node], operation: Operation, draft: Draft) -> None:
    async for node in in_turns(nodes):
        draft.place(
            node, Hold(TEARDOWN_HOLD, operation.reason or "the cluster is being deleted", operation.actor, draft.now)
        )


async def _find_idle(ctx: Context, nodes: list[Node]) -> DrainState:
    """Held first and read second, so that nothing can start in between."""
    if obstacles := await settle(ctx, nodes, _HOLD_WITHIN):
        raise Failed(Deletion.NOT_IDLE(why=Deletion.CANNOT_HOLD(why=obstacles[0])))
    try:
        found = await workloads_on(ctx.cluster, nodes, DrainOptions())
    except SchedulerError as error:
        raise Failed(Deletion.NOT_IDLE(why=DrainCause.CANNOT_SEE(error=str(error)))) from None
    if work := {str(each): None async for workloads in in_turns(found) for each in workloads if each.is_work}:
        raise Failed(Deletion.NOT_IDLE(why=Deletion.STILL_RUNS(workloads=work)))
    return DrainState(Drained.EMPTY, ctx.clock.now())


async def _commit(operation: Operation, nodes: list[Node], drained: DrainState | None, draft: Draft) -> bool:
    """False if the edit has had to wait so long that the nodes must be read again."""
    if drained and draft.now.clock - drained.as_of >= DRAIN_KEEPS_FOR:
        return False
    async for node in in_turns(nodes):
        if not node.retired and (refusal := draft.refusal(node, Request(Verb.TEAR_DOWN, operation.actor), drained)):
            raise Failed(about(node.name, refusal))
    progress = Progress(total=len(await draft.members()))
    draft.update(operation.id, lambda it: replace(it, stopping=Stopping.NEVER, progress=progress))
    draft.cluster_intent = replace(draft.cluster_intent, phase=Phase.TEARING_DOWN, delete_failure=None)
    why = Deletion.CLUSTER_GOES(operation=operation.id)
    async for other in in_turns(draft.all_unfinished()):
        if other.id != operation.id:  # with nothing to undo, as every machine goes
            await records.finish_in_turns(draft, replace(other, state=OperationState.CANCELLED, cause=why))
    async for node, intent in in_turns(await draft.members()):
        draft.set_intent(node, intent.at(Stage.DESTROYING, operation=operation.id))
    return True


async def _tear_down(ctx: Context) -> Done:
    nodes = await _doomed(ctx.cluster)
    workers = await kept(nodes, lambda node: node.intent.owned and not node.intent.owned.control_plane)
    total = max(ctx.operation.progress.total, len(nodes))
    gone = total - len(nodes)

    def count_gone(number: int) -> None:
        nonlocal gone
        gone += number

    def report(cause: Reason, *, blocked: bool = False, waiting_for: Sequence[Workload] = ()) -> None:
        progress = Progress(done=gone, total=total)
        ctx.report(Deletion.TEARING_DOWN(gone=gone, total=total, why=cause), blocked=blocked, progress=progress)

    await destroy(ctx, workers, report, count_gone=count_gone)
    await destroy(ctx, await _doomed(ctx.cluster), report, also=lambda _machine: True, count_gone=count_gone)
    return Done(Deletion.CLUSTER_DELETED(cluster=ctx.cluster.name))


async def _release(ctx: Context) -> None:
    async def release_all(draft: Draft) -> None:
        async for node in draft.cluster.each_node():
            draft.release(node, TEARDOWN_HOLD, ctx.actor)

    await ctx.edit(release_all)
    ctx.report(Deletion.RELEASING())
    await settle(ctx, list(ctx.cluster.nodes.values()))


def _conclude(draft: Draft, operation: Operation) -> None:
    intent = draft.cluster_intent
    if operation.state is OperationState.SUCCEEDED:
        draft.cluster_intent = replace(intent, phase=Phase.DELETED)
    elif operation.state is OperationState.FAILED and intent.phase is not Phase.TEARING_DOWN:
        failure = f"{operation.message}; no machine was removed, and deleting it again retries"
        draft.cluster_intent = replace(intent, delete_failure=failure)


async def _preview(draft: Draft, _operation: Operation, order: orders.DeleteCluster) -> Forecast:
    cluster = draft.cluster
    doomed = [*await _doomed(cluster), *await mapped(cluster.intent.orphans, cluster.record_of)]
    destroyed = Deletion.WOULD_BE_DESTROYED() if order.destroy_workloads else Deletion.WOULD_BE_DESTROYED_IF_IDLE()
    return Forecast(
        effects={node.name: [destroyed, *holds_lost_with(draft, node)] async for node in in_turns(doomed)},
        kills=await names_of(doomed),
        changes=[Deletion.WOULD_DELETE(cluster=cluster.name)],
        deletes_pools=list(cluster.intent.pools),
    )


DELETE = Workflow(
    Lifecycle.DELETE,
    orders.DeleteCluster,
    {"check": _check, "tear-down": _tear_down},
    _preview,
    _release,
    _conclude,
    own_hold=TEARDOWN_HOLD,
)
