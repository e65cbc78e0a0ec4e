"""What the commands about pools and clusters share. Counts, victims and the operation are stored together."""

import itertools
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import replace

from nodeward_common.api.orders import Change, DrainOptions, EvictionFlags, PoolSpec
from nodeward_common.api.resources import PoolCounts
from nodeward_common.text import some
from nodeward_controller.bulk import in_order, names_of
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.clusters import pool_size
from nodeward_controller.model.clusters.sunk import SunkMode
from nodeward_controller.model.errors import Invalid, Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.intent import REMOVAL_HOLD, Hold, NodeIntent, Phase, Stage
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Lifecycle, Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records
from nodeward_controller.operations.workflow import Workflow, flags_of
from nodeward_controller.providers.base import ProviderSpec
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import in_turns


class PoolOrder(Code):
    NO_PROVIDER = (
        "cluster {cluster} has no provider, so nothing in it can be {done}; name one in the controller's config, or "
        "drop the records of machines that are gone with `nodeward forget`"
    )
    POOL_ONLY_ADOPTED = "pool {pool} was only adopted, so it cannot be {done}; `nodeward pool add` makes one that can"
    OWNED_BY_HELM = "in SUNK's standard mode the Helm values are the source of truth; change {pool} there"
    OWNED_BY_SUNK = "in SUNK's self-service mode the SunkCluster's spec.nodes owns the pools; change {pool} there"
    POOL_BUSY = "pool {pool} is busy with operation {operation} ({kind}); wait for it, or cancel it"
    NEVER_BUILT = "cluster {cluster} was never built; apply its document again, or delete it"
    BEING_DELETED = "cluster {cluster} is being deleted{operation:after= by operation }"
    LAST_CONTROL_PLANE = "pool {pool} is the control plane of the other pools; delete the cluster instead"
    TOO_FEW_MAY_GO = "{number:count=node} would have to go, but people hold or have cordoned {kept:list}"
    RESIZING = "pool {pool}: {old} to {new:count=node}"
    ON_POOL = "pool {pool}"


async def busy_nodes(cluster: Cluster, counts: Mapping[str, int]) -> set[str]:
    """Of the pools that would shrink to these counts, the nodes that are not known to be idle."""
    pools = pool_size.shrinking(cluster.intent.pools, counts)
    nodes = [node async for node in cluster.each_node() if node.intent.owned and node.verdict.pool in pools]
    try:
        found = await workloads_on(cluster, nodes, DrainOptions())
    except SchedulerError:
        return set(await names_of(nodes))
    running = in_turns(zip(nodes, found, strict=True))
    return {node.name async for node, each in running if any(work.is_work for work in each)}


async def resize(
    draft: Draft,
    workflow: Workflow[EvictionFlags],
    spec: PoolSpec,
    order: Change,
    actor: str,
    *,
    parent: str | None = None,
    busy: Collection[str] = (),
) -> Operation:
    members = await draft.members(spec.name)
    surplus = len(members) - spec.count
    deadline = provider(draft, "scaled").create_deadline if surplus < 0 else None
    require_idle(draft, spec.name)
    counts = PoolCounts(old=len(members), new=spec.count)
    operation = workflow.begin(
        draft, flags_of(order), actor, order.reason, pool=spec.name, counts=counts, parent=parent, deadline=deadline
    )
    records.announce(draft, operation, PoolOrder.RESIZING(pool=spec.name, old=counts.old, new=counts.new))
    set_pool(draft, spec)
    if surplus > 0:
        _require_a_control_plane(draft, spec)
        async for node in _choose_victims(draft, members, surplus, actor, busy):
            send_away(draft, node, operation, order.reason or f"pool {spec.name} is shrinking")
    return operation


async def _choose_victims(
    draft: Draft, members: Sequence[tuple[Node, NodeIntent]], number: int, actor: str, busy: Collection[str]
) -> AsyncIterator[Node]:
    request, free, staying = Request(Verb.DECOMMISSION, actor), [], []
    async for node, intent in in_turns(members):
        if draft.refusal(node, request):
            staying.append(node.name)
        else:
            free.append((node, intent))
    if len(free) < number:
        raise Refused(PoolOrder.TOO_FEW_MAY_GO(number=number, kept=staying))
    ranked = await in_order(free, lambda member: pool_size.leaving_order(*member, busy))
    async for node, _ in in_turns(itertools.islice(ranked, number)):
        yield node


def send_away(draft: Draft, node: Node, operation: Operation, reason: str) -> None:
    draft.set_intent(node, draft.intent(node).at(Stage.LEAVING, operation=operation.id))
    draft.place(node, Hold(REMOVAL_HOLD, reason, operation.actor, draft.now))


def set_pool(draft: Draft, spec: PoolSpec) -> None:
    pools = {**draft.cluster_intent.pools, spec.name: spec}
    draft.cluster_intent = replace(draft.cluster_intent, pools=pools, provider=provider(draft, "changed").name)


def checked(draft: Draft, spec: PoolSpec) -> PoolSpec:
    if unknown := sorted(set(spec.schedulers or ()) - draft.cluster.facts.schedulers.keys()):
        raise Invalid(f"pool {spec.name}: schedulers: this cluster has no {some(unknown)}")
    return spec


def our_pool(draft: Draft, pool: str, done: str) -> PoolSpec:
    if spec := draft.cluster_intent.pools.get(pool):
        return spec
    if pool not in (known := draft.cluster.verdict().pools):
        raise selection.unknown("pool", [pool], known)
    require_no_sunk(draft, pool)
    provider(draft, done)
    raise Refused(PoolOrder.POOL_ONLY_ADOPTED(pool=pool, done=done))


def provider(draft: Draft, done: str) -> ProviderSpec:
    if draft.cluster.provider is None:
        raise Refused(PoolOrder.NO_PROVIDER(cluster=draft.cluster.name, done=done))
    return draft.cluster.provider


def require_no_sunk(draft: Draft, pool: str) -> None:
    match draft.cluster_intent.sunk_mode:
        case SunkMode.STANDARD:
            raise Refused(PoolOrder.OWNED_BY_HELM(pool=pool))
        case SunkMode.SELF_SERVICE:
            raise Refused(PoolOrder.OWNED_BY_SUNK(pool=pool))


def require_idle(draft: Draft, pool: str) -> None:
    require_no_deletion(draft)
    for each in draft.unfinished_reshaping():
        if each.pool == pool or each.kind == Lifecycle.CREATE:
            raise Refused(PoolOrder.POOL_BUSY(pool=pool, operation=each.id, kind=each.kind))
    if draft.cluster_intent.phase is Phase.UNBUILT:
        raise Refused(PoolOrder.NEVER_BUILT(cluster=draft.cluster.name))


def require_no_deletion(draft: Draft) -> None:
    deletion = next((each.id for each in draft.unfinished_reshaping() if each.kind == Lifecycle.DELETE), None)
    if deletion or draft.cluster_intent.phase in (Phase.TEARING_DOWN, Phase.DELETED):
        raise Refused(PoolOrder.BEING_DELETED(cluster=draft.cluster.name, operation=deletion))


def _require_a_control_plane(draft: Draft, shrinking: PoolSpec) -> None:
    pools = draft.cluster_intent.pools.values()
    planes, workers = (sum(each.count for each in pools if each.control_plane is it) for it in (True, False))
    if shrinking.control_plane and workers and not planes:
        raise Refused(PoolOrder.LAST_CONTROL_PLANE(pool=shrinking.name))
