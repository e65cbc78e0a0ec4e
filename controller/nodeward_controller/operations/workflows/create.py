"""Building a new cluster: its control plane first, and all or nothing."""

from collections.abc import Mapping
from dataclasses import replace

from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import OperationState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import Phase, Stage
from nodeward_controller.model.operations import Lifecycle, Operation
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations import pool_orders, records
from nodeward_controller.operations.context import Context, Done
from nodeward_controller.operations.steps import resize
from nodeward_controller.operations.steps.destroy import destroy
from nodeward_controller.operations.steps.scale_up import scale_up
from nodeward_controller.operations.steps.schedulers import wait_until_clear
from nodeward_controller.operations.workflow import Forecast, NoParams, Workflow


class Creation(Code):
    BEING_CREATED = "cluster {cluster} is being created by operation {operation}; wait for that"
    CREATING_CLUSTER = "creating cluster {cluster} with {machines:count=machine} from {provider}"
    WOULD_CREATE = "create cluster {cluster}"
    AWAITING_SCHEDULER = "waiting for {scheduler}: {error}"
    CLUSTER_HAS = "cluster {cluster} has {nodes:count=node}"


def begin(draft: Draft, pools: Mapping[str, PoolSpec], actor: str, reason: str) -> Operation:
    cluster, provider = draft.cluster.name, pool_orders.provider(draft, "made")
    for under_way in CREATE.under_way(draft):
        if pools == draft.cluster_intent.pools and not under_way.ending:
            return under_way
        raise Refused(Creation.BEING_CREATED(cluster=cluster, operation=under_way.id))
    draft.cluster_intent = replace(
        draft.cluster_intent, phase=Phase.UNBUILT, provider=provider.name, pools=pools, pool_messages={}
    )
    operation = CREATE.begin(draft, NoParams(), actor, reason, deadline=provider.create_deadline)
    machines = sum(spec.count for spec in pools.values())
    what = Creation.CREATING_CLUSTER(cluster=cluster, machines=machines, provider=provider.name)
    return records.announce(draft, operation, what)


async def _build_control_plane(ctx: Context) -> None:
    def unanswering() -> list[Reason]:
        errors = ctx.cluster.facts.schedulers.items()
        return [Creation.AWAITING_SCHEDULER(scheduler=name, error=error) for name, error in errors if error]

    if pools := [spec for spec in ctx.cluster.intent.pools.values() if spec.control_plane]:
        await scale_up(ctx, pools)
        await wait_until_clear(ctx, unanswering)
        ctx.cluster.record(EventKind.CLUSTER_PROGRESS(cluster=ctx.cluster.name))


async def _build_workers(ctx: Context) -> Done:
    pools = list(ctx.cluster.intent.pools.values())
    await scale_up(ctx, pools)
    return Done(Creation.CLUSTER_HAS(cluster=ctx.cluster.name, nodes=sum(spec.count for spec in pools)))


async def _roll_back(ctx: Context) -> None:
    def was_ours(machine: Machine) -> bool:
        return ctx.cluster.record_of(machine.node).intent.stage in (Stage.DESTROYING, Stage.GONE)

    ours = [node async for node in ctx.cluster.each_node() if node.intent.owned]
    await destroy(ctx, ours, ctx.report, also=was_ours)


def _conclude(draft: Draft, operation: Operation) -> None:
    intent = replace(draft.cluster_intent, delete_failure=None)
    if operation.state is OperationState.SUCCEEDED:
        draft.cluster_intent = replace(intent, phase=Phase.BUILT, create_failure=None)
    else:
        draft.cluster_intent = replace(intent, pools={}, create_failure=operation.message)


async def _preview(draft: Draft, operation: Operation, params: NoParams) -> Forecast:
    forecast = await resize.forecast(draft, operation, params)
    creation = [Creation.WOULD_CREATE(cluster=draft.cluster.name)] if draft.changes else []
    return replace(forecast, changes=[*creation, *forecast.changes])


CREATE = Workflow(
    Lifecycle.CREATE,
    NoParams,
    {"control-plane": _build_control_plane, "workers": _build_workers},
    _preview,
    _roll_back,
    _conclude,
)
