"""The hand-over: what happened in a shift, and what it leaves to the next."""

import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from nodeward_common.api.handover import Handover, IncidentSummary, Waiting
from nodeward_common.api.resources import Hold, OperationState
from nodeward_controller.bulk import computed, free, kept, sorted_names
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.history import handover
from nodeward_controller.model.history.automation_actions import ACTION_KINDS
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.store.incident_store import IncidentFilter
from nodeward_controller.turns import in_batches, in_turns
from nodeward_controller.web import plan_views, views
from nodeward_controller.web.routes.notes import note, note_events
from nodeward_controller.web.routing import Call, Nothing, Routes
from nodeward_controller.web.whole_fleet import nodes_by_name

routes = Routes()

_USUAL_SHIFT = timedelta(hours=12)
_PAGE = 1000
_MOST_READ = 20 * _PAGE
_MOST_LISTED = 1000
_MENDING = ("repair", "replace")


class HandoverQuery(Nothing):
    since: Annotated[AwareDatetime, Field(description="By default, twelve hours ago.")] | None = None


@routes.get("/clusters/{cluster}/handover", scope=Scope.POOL)
async def get_handover(call: Call[HandoverQuery]) -> Handover:
    """Show what happened since a time, what waits for a person, and what is held, muted, planned and noted."""
    manager, store, pool = call.manager, call.backend.store, call.confinement.pool
    cluster, now = manager.cluster, manager.cluster.clock.wall()
    if (since := call.input.since or now - _USUAL_SHIFT) > now:
        raise Invalid("since: it is in the future")
    wanted = IncidentFilter(since=since.timestamp(), pool=pool)
    incidents = await store.incidents.find(cluster.name, wanted, None, _MOST_LISTED)
    actions = await _events(call, since, kind=ACTION_KINDS, actor=AUTOMATION)
    events = await _events(call, since, kind=handover.NOTABLE_KINDS)
    notable = await computed(lambda: handover.notable_events(events), size=len(events))
    in_trouble = {each.node for each in incidents}
    done = await computed(lambda: handover.automation_actions(actions, in_trouble), size=len(actions))
    holds = [views.hold(cluster, node, hold) async for node in nodes_by_name(call.view) for hold in node.intent.holds]
    live = in_turns(list(cluster.operations.values()))
    operations = [each async for each in live if not each.state.finished and call.sees(each)]
    waiting = [each async for each in _waiting(call, operations, holds)]
    unsettled = {each.node async for batch in in_batches(holds) for each in batch}
    unsettled.update(each.node for each in incidents if each.is_open)
    unsettled.update(*(each.nodes for each in waiting))
    recent = await note_events(call, None, before=None, limit=_MOST_LISTED, since=since)
    first_unsettled = list(itertools.islice(await sorted_names(unsettled), _MOST_READ))
    earlier = await note_events(call, first_unsettled, before=None, limit=_MOST_LISTED, until=since)
    is_cut = {
        "incidents": len(incidents) == _MOST_LISTED,
        "automation_actions": len(actions) == _MOST_READ,
        "events": len(events) == _MOST_READ or len(notable) > _MOST_LISTED,
        "notes": _MOST_LISTED in (len(recent), len(earlier)),
    }
    await free(actions, events)
    state = await views.cluster(manager, store, pool)
    return Handover(
        cluster=cluster.name,
        since=since,
        until=now,
        status=state.status,
        counts=state.counts,
        automation_mode=state.automation_mode,
        waiting=waiting,
        incidents=[IncidentSummary.model_validate(each, from_attributes=True) for each in reversed(incidents)],
        automation_actions=done,
        events=notable[-_MOST_LISTED:],
        operations=[views.operation(each) async for each in in_turns(operations) if each.parent is None],
        holds=holds,
        mutes=state.mutes,
        plans=sorted([each async for each in plan_views.plans(manager, pool)], key=lambda plan: plan.at or now),
        notes=[note(event) for _, event in reversed(recent + earlier)],
        incomplete=[name for name in is_cut if is_cut[name]],
    )


async def _events(call: Call[Any], since: datetime, **equal: Any) -> list[Event]:
    """Oldest first. Of too many, the newest."""
    equal |= {"cluster": call.path["cluster"]} | call.confinement.pool_filter
    rows: list[tuple[int, Event]] = []
    while len(rows) < _MOST_READ:
        page = await call.backend.store.events(before=rows[-1][0] if rows else None, limit=_PAGE, since=since, **equal)
        rows += page
        if len(page) < _PAGE:
            break
    return [event for _, event in reversed(rows)]


async def _waiting(call: Call[Any], operations: Sequence[Operation], holds: Sequence[Hold]) -> AsyncIterator[Waiting]:
    """The cluster's warnings, blocked operations, problems that no repair works on, and holds that cannot end."""
    manager = call.manager
    for text in call.view.verdict().warnings_beside_problems.values():
        yield Waiting(nodes=[], message=text, next_step=None)
    async for each in in_turns(operations):
        if each.parent is None and each.state is OperationState.BLOCKED:
            why = f"{each.kind} {each.id} is blocked: {each.message}"
            yield Waiting(nodes=list(each.nodes), message=why, next_step=f"nodeward op show {each.id}")
    told = {name async for each in in_turns(operations) if each.kind in _MENDING for name in each.nodes}
    async for problem in in_turns(await manager.metering.problem_index.problems(call.confinement.pool)):
        if left := tuple(await kept(problem.nodes, lambda name: name not in told)):
            shown = await views.problem(manager.cluster, replace(problem, nodes=left))
            told.update(left)
            yield Waiting(nodes=shown.nodes, message=f"{shown.check}: {shown.cause}", next_step=shown.next_step)
    async for hold in in_turns(holds):
        if hold.overdue and hold.node not in told:
            why = f"the hold {hold.name} is past its expiry, and stays as {hold.overdue}"
            yield Waiting(nodes=[hold.node], message=why, next_step=f"nodeward explain {hold.node}")
