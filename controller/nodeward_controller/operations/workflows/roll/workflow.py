"""A roll's command and its preview."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from nodeward_common.api import orders
from nodeward_common.api.resources import NodeStatus, OperationState, Progress
from nodeward_common.protocol.messages import Action
from nodeward_controller.bulk import names_of
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.claims import overridden_by
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import ROLL_HOLD, MaintenancePlan, Rolled
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.plans import span_of, times_of
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Done
from nodeward_controller.operations.steps.child_drain import options_for
from nodeward_controller.operations.steps.validate import foresee
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.operations.workflows.roll.eligibility import (
    RollParams,
    allowance,
    is_done,
    is_out,
    needs_no_work,
    no_room,
    unfit,
)
from nodeward_controller.operations.workflows.roll.roll_node import MAINTAIN, RollContext
from nodeward_controller.operations.workflows.roll.rollout import Rollout
from nodeward_controller.turns import in_turns


class RollOrder(Code):
    OTHER_ROLL = "roll {operation} is under way in the same pool; wait for it, or `nodeward op cancel {operation}`"
    ACTION_NOT_OFFERED = "the agent's [actions] table has no {action} on {nodes:list}"
    HAS_BEGUN = "roll {operation} has begun this work already; to resume it, leave out --at"
    BEGINS_AT = "the roll begins at {at}"
    ROLLING = "{work} on {nodes:count=node}"
    DONE_ALREADY = "is done already"
    WOULD_BE_SKIPPED = "would be skipped, as {why}"
    MEETS_EXPECTATION = "meets the expectation already, and would be passed over"
    WOULD_BE_ROLLED = "would get the hold {hold}, and be drained for {work}{wait:after=, but first: }"
    WOULD_BE_REBOOTED = "would be rebooted"


async def submit(draft: Draft, given: orders.Roll, actor: str) -> Operation:
    nodes = await node_orders.holdable(draft, given, actor)
    overrides = {
        node.name: overridden_by(actor, node, draft.intent(node)) async for node in in_turns(nodes) if node.claims
    }
    order = RollParams(**given.model_dump(), overrides=overrides)
    await _require_able(draft, nodes, order, actor)
    if order.at is not None:
        return await _plan(draft, nodes, order, actor, times_of(order.at, None, draft.now.wall)[0])
    await _pass_over_those_met(draft, nodes, order)
    if other := await _in_its_way(draft, await names_of(nodes)):
        return await _resume(draft, other, nodes, order)
    return await _begin(draft, nodes, order, actor)


async def _begin(draft: Draft, nodes: Sequence[Node], order: RollParams, actor: str) -> Operation:
    roll = ROLL.begin(draft, order, actor, order.reason)
    roll = await draft.put_on(replace(roll, progress=Progress(total=len(nodes))), nodes)
    return records.announce(draft, roll, RollOrder.ROLLING(work=order.action or "a command", nodes=len(nodes)))


async def _plan(draft: Draft, nodes: Sequence[Node], order: RollParams, actor: str, at: datetime) -> Operation:
    """Until its time it is in no other roll's way. The same work on the same nodes again moves it."""
    names = set(await names_of(nodes))
    same = (
        each for each in ROLL.under_way(draft) if set(each.nodes) == names and ROLL.params_of(each).work == order.work
    )
    if (roll := next(same, None)) and not roll.plan:
        raise Refused(RollOrder.HAS_BEGUN(operation=roll.id))
    roll = await _resume(draft, roll, nodes, order) if roll else await _begin(draft, nodes, order, actor)
    plan = MaintenancePlan(roll.id, "roll", roll.actor, roll.reason, at)
    return draft.put(replace(roll, plan=plan, cause=RollOrder.BEGINS_AT(at=span_of(plan))))


async def _pass_over_those_met(draft: Draft, nodes: Iterable[Node], order: RollParams) -> None:
    async for node in in_turns(nodes):
        if needs_no_work(node, order):
            draft.set_intent(node, replace(draft.intent(node), rolled=Rolled(order.work, draft.now.clock, done=True)))


async def _pools_of(draft: Draft, names: Iterable[str]) -> set[str]:
    return {draft.cluster.record_of(name).verdict.pool async for name in in_turns(names)}


async def _in_its_way(draft: Draft, names: Iterable[str]) -> Operation | None:
    """A roll that has begun in one of these nodes' pools."""
    pools = await _pools_of(draft, names)
    for other in ROLL.under_way(draft):
        if not (other.plan or pools.isdisjoint(await _pools_of(draft, other.nodes))):
            return other
    return None


async def _roll(ctx: RollContext) -> Done:
    async def begin_if_free(draft: Draft) -> Operation | None:
        if (current := draft.unfinished(ctx.id)) and current.plan != plan:  # it was moved just now
            return None
        if other := await _in_its_way(draft, ctx.operation.nodes):
            return other
        await _pass_over_those_met(draft, map(draft.cluster.record_of, ctx.operation.nodes), ctx.params)
        draft.update(ctx.id, lambda roll: replace(roll, plan=None))
        return None

    while plan := ctx.operation.plan:
        if ctx.clock.wall() < plan.at:
            ctx.report(RollOrder.BEGINS_AT(at=span_of(plan)))
        elif other := await _in_its_way(Draft(ctx.cluster), ctx.operation.nodes) or await ctx.edit(begin_if_free):
            ctx.report(RollOrder.OTHER_ROLL(operation=other.id), blocked=True)
        await ctx.pause()
    return await Rollout(ctx).run()


async def _resume(draft: Draft, roll: Operation, nodes: Sequence[Node], order: RollParams) -> Operation:
    """The same work again resumes it, with the limits and the nodes that are given now."""
    before = ROLL.params_of(roll)
    if before.work != order.work or order.restart:
        raise Refused(RollOrder.OTHER_ROLL(operation=roll.id))
    order = order.model_copy(update={"restart": before.restart})
    async for part in in_turns(draft.unfinished_children(roll.id)):
        draft.put(MAINTAIN.with_params(part, order.for_node(part.subject)))
    return await draft.put_on(ROLL.with_params(replace(roll, reason=order.reason or roll.reason), order), nodes)


async def _require_able(draft: Draft, nodes: Sequence[Node], order: RollParams, actor: str) -> None:
    if order.action or order.expect:
        await node_orders.require_agents(nodes)
    lacking = []
    async for node in in_turns(nodes if order.action else ()):
        is_taken = not (unfit(node, order, actor, draft.gate_facts) or needs_no_work(node, order))
        if is_taken and not ((report := node.last_report()) and order.action in report.actions):
            lacking.append(node.name)
    if lacking:
        raise Refused(RollOrder.ACTION_NOT_OFFERED(action=order.action, nodes=lacking))


async def _preview(draft: Draft, roll: Operation, order: RollParams) -> Forecast:
    cluster, nodes = draft.cluster, map(draft.cluster.record_of, roll.nodes)
    limit, out = allowance(cluster, order, pools := await _pools_of(draft, roll.nodes))
    names_out = [node.name async for node in cluster.each_node() if is_out(node, pools)]
    crowded = await no_room(names_out, limit) if out >= limit else None
    effects, drains = {}, {}
    async for node in in_turns(nodes):
        if passed_by := _passed_by(draft, node, roll, order):
            effects[node.name] = [passed_by]
            continue
        in_service = node.verdict.status is NodeStatus.RUNNING
        wait = draft.refusal(node, order.request(roll.actor, node)) or (crowded if in_service else None)
        effects[node.name] = [RollOrder.WOULD_BE_ROLLED(hold=ROLL_HOLD, work=order.action or "the command", wait=wait)]
        if order.action == Action.REBOOT or "boot" in order.expect:
            effects[node.name].append(RollOrder.WOULD_BE_REBOOTED())
        if not order.skip_validation:
            effects[node.name] += foresee(node, required.before_return(node, node.intent, cluster.tests, Occasion.ROLL))
        drains[node.name] = options_for(cluster.rules, node, roll.actor, order)
    return Forecast(effects, drains, changes=[RollOrder.BEGINS_AT(at=span_of(roll.plan))] if roll.plan else [])


def _passed_by(draft: Draft, node: Node, roll: Operation, order: RollParams) -> Reason | None:
    if needs_no_work(node, order):
        return RollOrder.MEETS_EXPECTATION()
    if is_done(node.intent, order, roll.accepted.clock):
        return RollOrder.DONE_ALREADY()
    why = unfit(node, order, roll.actor, draft.gate_facts)
    return RollOrder.WOULD_BE_SKIPPED(why=why) if why else None


async def _conclude(draft: Draft, roll: Operation) -> None:
    """After a roll that went through, the same command begins a new one."""
    if roll.state is OperationState.SUCCEEDED:
        async for node in in_turns(map(draft.cluster.record_of, roll.nodes)):
            if (intent := draft.intent(node)).rolled and intent.rolled.done:
                draft.set_intent(node, replace(intent, rolled=None))


ROLL = Workflow("roll", RollParams, {"roll": _roll}, _preview, conclude=_conclude, leads=True)
