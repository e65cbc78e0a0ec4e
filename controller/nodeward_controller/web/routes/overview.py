"""The routes that show a whole cluster at a glance."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from nodeward_common.api.resources import Availability, AvailabilityPoint, FleetMap, Page, ProblemGroup
from nodeward_controller.model.history.usage import WHOLE_CLUSTER
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.turns import in_turns
from nodeward_controller.web import views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routing import Call, Nothing, Routes
from nodeward_controller.web.whole_fleet import nodes_by_name

routes = Routes()

_STEPS = (60, 300, 900, 3600, 6 * 3600, 86400)
_MOST_POINTS = 400


class AvailabilityQuery(Nothing):
    since: Annotated[float, Field(gt=0, le=_MOST_POINTS * _STEPS[-1], description="Seconds ago.")] = 86400
    pool: Annotated[str, Field(min_length=1)] | None = None


@routes.get("/clusters/{cluster}/problems", scope=Scope.POOL)
async def list_problems(call: Call[Paging]) -> Page[ProblemGroup]:
    """List what is wrong, grouped by cause, rack and onset. The largest group is first."""
    manager = call.manager
    ranked = {
        f"{10**9 - len(each.nodes):09} {each.nodes[0]}": each
        async for each in in_turns(await manager.metering.problem_index.problems(call.confinement.pool))
    }
    page = await call.input.by_name(ranked, lambda problem: problem)
    return Page(
        items=[await views.problem(manager.cluster, each) async for each in in_turns(page.items)], next=page.next
    )


@routes.get("/clusters/{cluster}/map", scope=Scope.POOL)
async def get_map(call: Call[Nothing]) -> FleetMap:
    """Show every node in a few bytes."""
    cluster, rows, muted = call.manager.cluster, [], []
    async for node in nodes_by_name(call.view):
        verdict, is_held = node.verdict, bool(node.intent.holds)
        rows.append((node.name, verdict.pool, verdict.status, verdict.health, is_held, node.rack, verdict.agent))
        if cluster.intent.mutes and verdict.hidden:
            muted.append(node.name)
    return FleetMap.model_construct(nodes=rows, muted=muted)


@routes.get("/clusters/{cluster}/availability", scope=Scope.POOL)
async def get_availability(call: Call[AvailabilityQuery]) -> Availability:
    """Show how many nodes were in each status over time."""
    cluster, query, pool = call.manager.cluster, call.input, call.view.pool(call.input.pool)
    step = next(step for step in _STEPS if query.since <= step * _MOST_POINTS)
    await call.manager.metering.save_samples()
    since = cluster.clock.wall().timestamp() - query.since
    samples = await call.backend.store.samples(cluster.name, since, None, step, pool or WHOLE_CLUSTER)
    if query.pool and not samples and query.pool not in (pools := cluster.verdict().pools):
        raise selection.unknown("pool", [query.pool], pools)
    points = [
        AvailabilityPoint(
            time=datetime.fromtimestamp(sample.time, UTC),
            seconds=round(sample.seconds, 1),
            counts={status: round(seconds / sample.seconds, 2) for status, seconds in sample.node_seconds.items()},
        )
        for sample in samples
    ]
    return Availability(step_seconds=step, points=points)
