"""Destroying machines until the provider no longer lists them, and then taking them out of their schedulers."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from nodeward_common.runtime.backoff import Backoff
from nodeward_common.text import count, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.gate import Authority
from nodeward_controller.fleet.provider import PROVIDER_ERRORS
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import CONTROLLER, REMOVAL_HOLD, Hold, NodeIntent, Phase, Stage
from nodeward_controller.model.nodes import snapshots
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Failed
from nodeward_controller.operations.lifecycle.tools import RETRY_DELAYS, TRIES, Tools
from nodeward_controller.schedulers.base import Scheduler, SchedulerError

Say = Callable[[str, bool], None]
"""Takes how it is going, and whether that is blocked."""

_ASK_AGAIN_AFTER = 120.0
_SCHEDULER_PATIENCE = 60.0


async def destroy(
    tools: Tools,
    nodes: Sequence[Node],
    actor: str,
    say: Say,
    *,
    may_fail: bool = False,
    also: Callable[[Machine], bool] = lambda _machine: False,
) -> None:
    """Return once the provider lists none of the nodes' machines, nor any that `also` picks.

    Only with `may_fail` does it give up, and only on a list that shows the machines still there.
    """

    def mark(draft: Draft) -> None:
        for node in nodes:
            if draft.intent(node).owned:
                draft.set_intent(node, draft.intent(node).at(Stage.DESTROYING))

    await tools.editor.insist(mark)
    claims = {node.name: node.intent.owned.machine_id for node in nodes if node.intent.owned}
    backoff = Backoff(first=1.0, longest=15.0)
    failures: list[str] = []
    asked_at: dict[str, float] = {}
    while True:
        try:
            listed = await tools.supply.machines()
        except PROVIDER_ERRORS as error:
            say(f"cannot tell which machines are left: {error}", True)
            await asyncio.sleep(backoff.next_delay())
            continue
        # By id where we know it: another machine may have the name by now.
        left = [each for each in listed if also(each) or (each.node in claims and claims[each.node] in (None, each.id))]
        gone = [node for node in nodes if node.intent.owned and node.name not in {each.node for each in left}]
        taken = {each.node for each in listed}
        await asyncio.gather(*(_bury(tools, node, actor, name_is_taken=node.name in taken) for node in gone))
        if not left:
            return
        if may_fail and len(failures) >= TRIES:
            raise Failed(f"could not destroy {some(each.node for each in left)} in {TRIES} tries: {failures[-1]}")
        remaining = f"{count(len(left), 'machine')} left ({some((each.node for each in left), 3)})"
        say(f"destroying: {remaining}" + (f"; the last try failed: {failures[-1]}" if failures else ""), bool(failures))
        now = tools.cluster.clock.now()
        due = [each for each in left if now - asked_at.get(each.id, -math.inf) > _ASK_AGAIN_AFTER]
        errors = await asyncio.gather(*(_ask(tools, machine, actor) for machine in due))
        asked_at |= {machine.id: now for machine, error in zip(due, errors, strict=True) if error is None}
        failures = [*failures[-TRIES:], failure] if (failure := next(filter(None, errors), None)) else []
        if failures or not due:
            await asyncio.sleep(backoff.next_delay())


async def _ask(tools: Tools, machine: Machine, actor: str) -> str | None:
    try:
        await tools.supply.destroy(machine, actor)
    except PROVIDER_ERRORS as error:
        return str(error)
    return None


async def _bury(tools: Tools, node: Node, actor: str, *, name_is_taken: bool) -> None:
    for scheduler in () if name_is_taken else tools.cluster.schedulers:
        if problem := await _unregister(tools, node, scheduler, actor):
            message = f"{node.name} is destroyed, but could not be taken out of {scheduler.name}: {problem}"
            tools.cluster.record("machine.left_behind", message, node.name)
    await tools.editor.insist(lambda draft: _mark_gone(draft, node, keep_closed=not name_is_taken))


async def _unregister(tools: Tools, node: Node, scheduler: Scheduler, actor: str) -> str | None:
    """Returns what kept it from that, if anything did."""
    cluster, problem = tools.cluster, None
    # In a teardown the scheduler may have gone with its own machines.
    until = cluster.clock.now() + (_SCHEDULER_PATIENCE if cluster.intent.phase in (Phase.ADOPTED, Phase.BUILT) else 0)
    while unreadable := cluster.facts.schedulers[scheduler.name]:
        if scheduler.name not in node.listings or cluster.clock.now() >= until:
            return unreadable if scheduler.name in node.listings else None
        await asyncio.sleep(1.0)
    for delay in (*RETRY_DELAYS, 0):
        try:
            await scheduler.reread(node.name)
            if scheduler.name in node.listings and (write := scheduler.removal(node.name)):
                await tools.gate.perform(node, write, Authority(actor))
                await scheduler.reread(node.name)
        except (SchedulerError, Refused) as error:
            problem = str(error)
            await asyncio.sleep(delay)
        else:
            return None
    return problem


def _mark_gone(draft: Draft, node: Node, *, keep_closed: bool) -> None:
    """Its holds and faults go with it. Where a scheduler keeps listing the name, that stays closed."""
    before = draft.intent(node)
    after = NodeIntent(
        releasing=before.releasing | {hold.name for hold in before.holds}, ownership=before.at(Stage.GONE).ownership
    )
    if node.listings and keep_closed:
        after = after.place(Hold(REMOVAL_HOLD, "its machine was destroyed", CONTROLLER, draft.now))
    draft.set_intent(node, after)
    sighting, report = snapshots.sight(node, draft.now.clock)
    draft.changes.sightings[draft.cluster.name, node.name] = (replace(sighting, retired=True), report)
    records.cancel(draft, "its node is gone", lambda each: each.nodes == (node.name,) and not each.reshapes)
    draft.record("machine.gone", f"{node.name} is gone: the provider no longer lists it", node.name, CONTROLLER)
