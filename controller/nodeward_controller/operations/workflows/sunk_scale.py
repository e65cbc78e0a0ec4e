"""Scaling a pool that a SunkCluster owns. CoreWeave does the rest, and the pool's status follows it."""

import asyncio

from nodeward_common.api import orders
from nodeward_common.api.resources import PoolCounts
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.nodes.node import NO_NODE
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import pool_orders, records
from nodeward_controller.operations.context import Done, Failed, OperationContext
from nodeward_controller.operations.pool_orders import PoolOrder
from nodeward_controller.operations.steps.machines import LOOK_EVERY
from nodeward_controller.operations.steps.schedulers import pause_after
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.schedulers.base import SchedulerError, Write

_DEADLINE = 120.0


class SunkScaling(Code):
    WOULD_SET_COUNT = (
        "set the count of {pool} in the SunkCluster from {old} to {count}; SUNK chooses and drains any nodes that go"
    )
    COUNT_SET = "the SunkCluster now asks for {count:count=node} in {pool}; `nodeward wait --ready` waits for them"


def has_group(cluster: Cluster, pool: str) -> bool:
    return pool in _counts(cluster)


def _counts(cluster: Cluster) -> dict[str, int]:
    return {group.name: group.count for group in cluster.sunk.groups} if cluster.sunk else {}


def submit(draft: Draft, order: orders.Scale, actor: str, *, pool: str) -> Operation:
    _scaling(draft.cluster, pool, order.count)  # only for its refusals
    pool_orders.require_idle(draft, pool)
    counts = PoolCounts(old=_counts(draft.cluster)[pool], new=order.count)
    operation = SUNK_SCALE.begin(draft, order, actor, order.reason, pool=pool, counts=counts, deadline=_DEADLINE)
    return records.announce(draft, operation, PoolOrder.RESIZING(pool=pool, old=counts.old, new=counts.new))


async def _patch(ctx: OperationContext[orders.Scale]) -> Done:
    pool, wanted, sent = ctx.operation.subject, ctx.params.count, False
    while _counts(ctx.cluster).get(pool) != wanted:  # in our own view, so that the cluster is not ready in between
        try:
            if not sent:
                await ctx.gate.perform(NO_NODE, _scaling(ctx.cluster, pool, wanted), Request(Verb.SCALE, ctx.actor))
            sent = True
            await asyncio.sleep(LOOK_EVERY)
        except Refused as error:
            raise Failed(error.reason) from None
        except SchedulerError as error:
            await pause_after(ctx, error)
    return Done(SunkScaling.COUNT_SET(pool=pool, count=wanted))


def _scaling(cluster: Cluster, pool: str, count: int) -> Write:
    assert cluster.sunk_resource
    return cluster.sunk_resource.scaling(pool, count)


def _preview(draft: Draft, operation: Operation, order: orders.Scale) -> Forecast:
    pool = operation.subject
    return Forecast(
        changes=[SunkScaling.WOULD_SET_COUNT(pool=pool, old=_counts(draft.cluster)[pool], count=order.count)]
    )


SUNK_SCALE = Workflow("sunk-scale", orders.Scale, {"patch": _patch}, _preview)
