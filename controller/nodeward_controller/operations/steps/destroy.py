"""Destroying machines until the provider no longer lists them, and then taking them out of their schedulers."""

import asyncio
import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence

from nodeward_common.runtime.backoff import Backoff
from nodeward_common.text import some
from nodeward_controller.bulk import mapped
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import CONTROLLER, REMOVAL_HOLD, Hold, NodeIntent, Phase, Stage
from nodeward_controller.model.nodes import snapshots
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import records
from nodeward_controller.operations.context import Context, Failed
from nodeward_controller.operations.steps.child_drain import ReportProgress
from nodeward_controller.operations.steps.machines import BETWEEN_TRIES, TRIES, ProviderCall
from nodeward_controller.queues import retried
from nodeward_controller.schedulers.base import Scheduler, SchedulerError
from nodeward_controller.turns import gather_in_turns, in_turns

_ASK_AGAIN_AFTER = 120.0
_SCHEDULER_PATIENCE = 60.0
_NOT_REMOVED = (SchedulerError, Refused)


class Destroying(Code):
    CANNOT_TELL = "cannot tell which machines are left: {error}"
    MACHINES_LEFT = "destroying: {number:count=machine} left ({nodes}){error:after=; the last try failed: }"
    ITS_NODE_GONE = "its node is gone"


async def destroy(
    ctx: Context,
    nodes: Sequence[Node],
    report: ReportProgress,
    *,
    may_fail: bool = False,
    also: Callable[[Machine], bool] | None = None,
    count_gone: Callable[[int], None] = lambda _number: None,
) -> None:
    """Return once the provider lists none of the nodes' machines, nor any that `also` picks.

    Only with `may_fail` does it give up, and only on a list that shows the machines still there.
    """

    async def mark(draft: Draft) -> None:
        async for node in in_turns(nodes):
            if draft.intent(node).owned:
                draft.set_intent(node, draft.intent(node).at(Stage.DESTROYING))

    await ctx.edit(mark)
    ids = {node.name: node.intent.owned.machine_id async for node in in_turns(nodes) if node.intent.owned}
    backoff = Backoff(first=1.0, longest=15.0)
    failures: list[str] = []
    asked_at: dict[str, float] = {}
    while True:
        try:
            listed = await ctx.provider.machines()
        except PROVIDER_ERRORS as error:
            report(Destroying.CANNOT_TELL(error=str(error)), blocked=True)
            await asyncio.sleep(backoff.next_delay())
            continue
        left = await _left_in(listed, ids, also)
        names = await mapped(left, lambda each: each.node)
        standing = set(names)
        gone = [node async for node in in_turns(nodes) if node.intent.owned and node.name not in standing]
        await gather_in_turns(functools.partial(_bury, ctx, listed), gone)
        count_gone(len(gone))
        if not left:
            return
        if may_fail and len(failures) >= TRIES:
            raise Failed(ProviderCall.PROVIDER_FAILED(doing=f"destroy {some(names)}", tries=TRIES, error=failures[-1]))
        report(
            Destroying.MACHINES_LEFT(number=len(names), nodes=some(names, 3), error=failures[-1:]),
            blocked=bool(failures),
        )
        now = ctx.clock.now()
        due = [each async for each in in_turns(left) if now - asked_at.get(each.id, -math.inf) > _ASK_AGAIN_AFTER]
        errors = await gather_in_turns(functools.partial(_ask, ctx), due)
        asked_at |= {each.id: now async for each, error in in_turns(zip(due, errors, strict=True)) if error is None}
        failures = [*failures[-TRIES:], failure] if (failure := next(filter(None, errors), None)) else []
        if failures or not due:
            await asyncio.sleep(backoff.next_delay())


async def _left_in(
    listed: Mapping[str, Sequence[Machine]], ids: Mapping[str, str | None], also: Callable[[Machine], bool] | None
) -> list[Machine]:
    """By id where we know it: another machine may have the name by now."""
    # A scale-down asks for each of its machines alone, so it must not go through the whole list.
    machines = (each async for name in in_turns(listed if also else ids) for each in listed.get(name, ()))
    return [it async for it in machines if (also and also(it)) or (it.node in ids and ids[it.node] in (None, it.id))]


async def _ask(ctx: Context, machine: Machine) -> str | None:
    try:
        await ctx.provider.destroy(machine, ctx.actor)
    except PROVIDER_ERRORS as error:
        return str(error)
    return None


async def _bury(ctx: Context, taken: Container[str], node: Node) -> None:
    name_is_taken = node.name in taken
    for scheduler in () if name_is_taken else ctx.cluster.schedulers:
        if problem := await _deregister(ctx, node, scheduler):
            ctx.cluster.record(EventKind.MACHINE_LEFT_BEHIND(node=node.name, scheduler=scheduler.name, error=problem))
    await ctx.edit(lambda draft: _mark_gone(draft, node, keep_closed=not name_is_taken))


async def _deregister(ctx: Context, node: Node, scheduler: Scheduler) -> str | None:
    """Returns what kept it from that, if anything did."""
    cluster = ctx.cluster
    # In a teardown the scheduler may have gone with its own machines.
    until = cluster.clock.now() + (_SCHEDULER_PATIENCE if cluster.intent.phase in (Phase.ADOPTED, Phase.BUILT) else 0)
    while unreadable := cluster.facts.schedulers[scheduler.name]:
        if scheduler.name not in node.listings or cluster.clock.now() >= until:
            return unreadable if scheduler.name in node.listings else None
        await asyncio.sleep(1.0)
    try:
        await retried(functools.partial(_remove, ctx, node, scheduler), _NOT_REMOVED, BETWEEN_TRIES)
    except _NOT_REMOVED as error:
        return str(error)
    return None


async def _remove(ctx: Context, node: Node, scheduler: Scheduler) -> None:
    await scheduler.reread(node.name)
    if scheduler.name in node.listings and (write := scheduler.removal(node.name)):
        writer = object()
        async with ctx.services.removals.turn(writer, writer, urgent=False):
            await ctx.gate.perform(node, write, Request(Verb.DEREGISTER, ctx.actor))
        await scheduler.reread(node.name)


def _mark_gone(draft: Draft, node: Node, *, keep_closed: bool) -> None:
    """Its holds and faults go with it. Where a scheduler keeps listing the name, that stays closed."""
    before = draft.intent(node)
    after = NodeIntent(
        releasing=before.releasing | {hold.name for hold in before.holds}, ownership=before.at(Stage.GONE).ownership
    )
    if node.listings and keep_closed:
        after = after.place(Hold(REMOVAL_HOLD, "its machine was destroyed", CONTROLLER, draft.now))
    draft.set_intent(node, after)
    draft.changes.sightings[draft.cluster.name, node.name] = snapshots.sight_retired(node, after, draft.now)
    for operation in draft.unfinished_on(node.name):
        if not operation.reshapes:
            records.cancel(draft, operation.id, Destroying.ITS_NODE_GONE())
    draft.change_incident(node.name, lambda incident: incident.destroyed(draft.now.wall))
    draft.record(EventKind.MACHINE_GONE(node=node.name), CONTROLLER)
