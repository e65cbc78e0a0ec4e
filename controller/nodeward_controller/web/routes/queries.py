"""The routes that read."""

from collections import Counter
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

from pydantic import Field

from nodeward_common.api import resources
from nodeward_common.api.resources import NodeStatus, Page
from nodeward_common.protocol.health import Status
from nodeward_common.selectors import SelectorText
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.model.drain.drain_state import foresee
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations.workflows import drain
from nodeward_controller.turns import in_turns
from nodeward_controller.web import views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.history_filters import cluster_with_a_history
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()


class NodeChoice(Paging):
    nodes: str | None = None
    pool: str | None = None
    rack: Annotated[str | None, Field(description="A rack, or an NVLink domain.")] = None
    selector: SelectorText | None = None

    async def among(self, view: ClusterView) -> list[Node]:
        return await view.select(None if self.nodes is None else [self.nodes], self.pool, self.selector, rack=self.rack)


class NodeQuery(NodeChoice):
    status: NodeStatus | None = None
    health: Status | None = None
    search: Annotated[str, Field(max_length=200, description="Part of a name, pool, rack or message.")] | None = None
    lemons: bool = False

    def matches(self, node: Node, now: float) -> bool:
        verdict = node.verdict
        if self.status not in (None, verdict.status) or self.health not in (None, verdict.health):
            return False
        if self.lemons and not decisions.is_lemon(node.intent, now):
            return False
        if not self.search:
            return True
        texts = (node.name, verdict.pool, node.rack or "", str(verdict.cause), *map(str, node.intent.holds))
        return self.search.casefold() in "\n".join(texts).casefold()


class OperationQuery(Paging):
    cluster: str | None = None
    parent: str | None = None
    finished: bool | None = None


class Patience(Nothing):
    wait: Annotated[float, Field(ge=0, le=60)] = 0


@routes.get("/clusters", scope=Scope.POOL)
async def list_clusters(call: Call[Paging]) -> Page[resources.Cluster]:
    """List the clusters."""
    elsewhere = await call.from_other_leaders(resources.Cluster)
    managers = list(call.managers.values())
    here = [await views.cluster(manager, call.backend.store, call.confinement.pool) for manager in managers]
    return await call.input.by_name({each.name: each for each in (*elsewhere, *here)}, lambda each: each)


@routes.get("/clusters/{cluster}", scope=Scope.POOL)
async def get_cluster(call: Call[Nothing]) -> resources.Cluster:
    """Show a cluster."""
    return await views.cluster(call.manager, call.backend.store, call.confinement.pool)


@routes.get("/clusters/{cluster}/pools", scope=Scope.POOL)
async def list_pools(call: Call[Paging]) -> Page[resources.Pool]:
    """List a cluster's pools."""
    return await call.input.by_name(call.view.verdict().pools, views.pool)


@routes.get("/clusters/{cluster}/pools/{pool}", scope=Scope.POOL)
async def get_pool(call: Call[Nothing]) -> resources.Pool:
    """Show a pool."""
    pools, name = call.view.verdict().pools, call.path["pool"]
    if name not in pools:
        raise selection.unknown("pool", [name], pools)
    return views.pool(pools[name])


@routes.get("/clusters/{cluster}/billing", scope=Scope.POOL)
async def list_usage(call: Call[Paging]) -> Page[resources.Usage]:
    """List billable nodes and node-hours, by pool and status."""
    rows = {
        f"{row.pool} {row.status}": row for row in views.usage(call.manager.metering) if call.view.has_pool(row.pool)
    }
    return await call.input.by_name(rows, lambda row: row)


@routes.get("/clusters/{cluster}/nodes", scope=Scope.POOL)
async def list_nodes(call: Call[NodeQuery]) -> Page[resources.Node]:
    """List the nodes that match every filter given, each with its findings and GPUs."""
    return await call.input.by_name(await _matching_nodes(call), partial(views.node, call.manager))


@routes.get("/clusters/{cluster}/node-summaries", scope=Scope.POOL)
async def list_node_summaries(call: Call[NodeQuery]) -> Page[resources.NodeSummary]:
    """List the same nodes without their findings, GPUs, labels and identities, which is faster."""
    return await call.input.by_name(await _matching_nodes(call), partial(views.node_summary, call.manager))


async def _matching_nodes(call: Call[NodeQuery]) -> dict[str, Node]:
    query, now = call.input, call.manager.cluster.clock.now()
    return {node.name: node async for node in in_turns(await query.among(call.view)) if query.matches(node, now)}


@routes.get("/clusters/{cluster}/nodes/{node}", scope=Scope.POOL)
async def get_node(call: Call[Nothing]) -> resources.Node:
    """Show a node, with its findings and GPUs."""
    return views.node(call.manager, call.node)


@routes.get("/clusters/{cluster}/nodes/{node}/workloads", scope=Scope.POOL)
async def list_workloads(call: Call[Paging]) -> Page[resources.Workload]:
    """List the pods and jobs on a node, read from its schedulers now, with what a drain would do about each."""
    node = call.node
    (found,) = await workloads_on(call.manager.cluster, [node], drain.options_in_view(call.manager.cluster, node))
    workloads = {f"{each.kind} {each.name}": each for each in foresee(node.name, found, Counter())}
    return await call.input.by_name(workloads, lambda workload: workload)


@routes.get("/clusters/{cluster}/holds", scope=Scope.POOL)
async def list_holds(call: Call[Paging]) -> Page[resources.Hold]:
    """List every hold."""
    cluster = call.manager.cluster
    nodes = in_turns(await call.view.select())
    holds = {f"{node.name} {hold.name}": (node, hold) async for node in nodes for hold in node.intent.holds}
    return await call.input.by_name(holds, lambda found: views.hold(cluster, *found))


@routes.get("/clusters/{cluster}/automation", scope=Scope.POOL)
async def get_automation(call: Call[Nothing]) -> resources.Automation:
    """Show automation's mode, budgets and mutes."""
    return await views.automation(call.view)


@routes.get("/operations", scope=Scope.POOL)
async def list_operations(call: Call[OperationQuery]) -> Page[resources.Operation]:
    """List operations, newest first. The per-node children of one are listed only under its `parent`."""
    query, backend = call.input, call.backend
    filters = query.model_dump(include={"cluster", "finished"}, exclude_none=True)
    if query.cluster is not None:
        await cluster_with_a_history(call, query.cluster)
    if query.parent is not None and not ((parent := await backend.operation(query.parent)) and call.sees(parent)):
        raise selection.unknown("operation", [query.parent], ())
    if cluster := call.confinement.cluster:
        filters |= {"cluster": cluster} | ({"in_pool": call.confinement.pool} if call.confinement.pool else {})
    rows = await backend.store.operations(before=query.before, limit=query.limit + 1, parent=query.parent, **filters)
    # Only its leader knows how an operation is going.
    live = {each.id: views.operation(each) for _, stored in rows if (each := backend.live_operation(stored.id))}
    if call.is_relayed:
        return Page(items=list(live.values()))
    if any(not stored.finished and stored.id not in live for _, stored in rows):
        asked = urlencode(query.model_dump(exclude_none=True))
        live |= {each.id: each for each in await call.from_other_leaders(resources.Operation, asked)}
    return query.by_number(rows, lambda _number, stored: live.get(stored.id) or views.operation(stored))


@routes.get("/operations/{id}", scope=Scope.POOL)
async def get_operation(call: Call[Patience]) -> resources.Operation:
    """Show an operation. With `wait`, answer when it ends or after that many seconds."""
    if call.input.wait and (live := call.backend.live_operation(call.path["id"])) and call.sees(live):
        await call.backend.managers[live.cluster].engine.wait_for_end(live.id, call.input.wait)
    return views.operation(await call.operation())
