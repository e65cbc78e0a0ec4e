"""`drain --at`: leave a node in service for as long as will do, then hold it, and have it empty in time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from nodeward_common.api import orders
from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import OperationState
from nodeward_common.times import format_time
from nodeward_controller.bulk import kept
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.drain import timing
from nodeward_controller.model.drain.timing import Intake, Lead
from nodeward_controller.model.drain.workloads import Fate, Workload
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Refusal, Request, Verb
from nodeward_controller.model.intent import PLATFORM_HOLD, Hold, MaintenancePlan
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation, OperationCause
from nodeward_controller.model.plans import planned, span_of, times_of
from nodeward_controller.model.reasons import Code, Reason, about
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Done, Failed, OperationContext
from nodeward_controller.operations.review import review
from nodeward_controller.operations.steps.schedulers import close, wait_until_clear
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.operations.workflows import drain
from nodeward_controller.queues import wait
from nodeward_controller.schedulers.base import Scheduler, SchedulerError
from nodeward_controller.schedulers.slurm.reader import SlurmReader
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from nodeward_controller.turns import in_turns

_READ_EVERY = 600.0
_RETRY_AFTER = 5.0
_REPORT_EVERY = 5.0


class Planned(Code):
    PLANNED = "to be empty by {span}{replaced:after=; this replaces the plan for }"
    PLAN_REPLACED = "{actor} planned another drain in its place"
    PLAN_WITHDRAWN = "its plan was cancelled"
    PLAN_MOVED = "its plan has moved, and the cordon is not due yet"
    PLAN_DROPPED = "the drain that was planned for {spans:list} is cancelled"
    WAITING = "to be empty by {at}; {when}{more:after=; }"
    CORDON_DUE = "the cordon comes at {due}, {lead:duration} early, as {why}"
    CORDON_AT_ONCE = "the cordon comes at once, as {why}"
    EVICTIONS_DUE = "it is cordoned, and is drained from {due}, {lead:duration} early, as {why}"
    MAY_OUTLAST = "{workloads:list=3} may still run at {at}"
    LATE = "it was to be empty by {at}: {why}"
    TIME_IS_OVER = "it was not drained before its time ended at {until}"
    ONLY_CORDONED = "{node} is only cordoned, as {why}"
    WOULD_BE_PLANNED = "would be empty by {span}, under the hold {hold}"


class PlanParams(DrainOptions):
    hold: str
    """As it was asked for. A default hold gets its name when it is placed."""
    lead: float | None = None

    @property
    def options(self) -> DrainOptions:
        return DrainOptions(**self.model_dump(include=set(DrainOptions.model_fields)))


PlanContext = OperationContext[PlanParams]


async def submit(draft: Draft, order: orders.Drain, actor: str) -> Operation:
    """Asking again joins the plan. Asking for something else under the same hold replaces it."""
    assert order.at is not None
    at, until = times_of(order.at, order.until, draft.now.wall)
    nodes = await node_orders.holdable(draft, order, actor)
    node_orders.require_free_name(draft, order.hold)
    # To refuse now what would be refused then.
    holds = {node: node_orders.name_for(draft, node, order.hold, actor) async for node in in_turns(nodes)}
    params = PlanParams(**order.model_dump(include=set(PlanParams.model_fields)))
    earlier = [each async for node in in_turns(nodes) for each in under_way_on(draft, node, order.hold, actor)]
    if same := await _as_one_plan(draft, earlier, len(nodes)):
        same_times = (plan_of(same).at, plan_of(same).until) == (at, until)
        if same_times and same.order == params.model_dump(mode="json"):
            return same
    await records.cancel_all(draft, earlier, Planned.PLAN_REPLACED(actor=actor))
    plan = MaintenancePlan("", "drain", actor, order.reason, at, until)
    whole = await begin(draft, nodes, params, plan, await _spans(earlier))
    async for node, hold in in_turns(holds.items()):
        _inherit_hold(draft, node, hold, plan_of(whole))
    return whole


def _inherit_hold(draft: Draft, node: Node, name: str, plan: MaintenancePlan) -> None:
    """The node stays closed until the new plan has seen what runs there, and so knows whether its cordon is due."""
    intent = draft.intent(node)
    if (hold := intent.hold(name)) and hold.plan and draft.now.wall < hold.plan.at:
        draft.set_intent(node, intent.amend(replace(hold, plan=plan)))


async def begin(
    draft: Draft, nodes: Sequence[Node], params: PlanParams, plan: MaintenancePlan, replaced: Sequence[str] = ()
) -> Operation:
    whole = await PLANNED_DRAIN.begin_on_each(draft, params, plan.actor, plan.reason, nodes)
    plan, cause = replace(plan, id=whole.id), Planned.PLANNED(span=span_of(plan), replaced=replaced)
    async for part in in_turns(draft.unfinished_children(whole.id)):
        draft.put(replace(part, plan=plan, cause=cause))
    return records.announce(draft, draft.put(replace(whole, plan=plan, cause=cause)), cause)


def under_way_on(draft: Draft, node: Node, hold: str, actor: str | None) -> list[Operation]:
    """Those under a hold of that name: one actor's, or anybody's."""
    plans = (each for each in draft.unfinished_on(node.name) if each.kind == PLANNED_DRAIN.kind)
    return [each for each in plans if each.order["hold"] == hold and actor in (None, each.actor)]


async def cancel(draft: Draft, operations: Sequence[Operation], why: Reason, actor: str) -> None:
    """Before its time, a plan takes its hold along. Later the work may have begun, and only a person can tell."""
    await records.cancel_all(draft, operations, why)
    # A whole plan's nodes include those that were empty early, and so are done.
    ahead = await kept(operations, lambda each: is_ahead(draft, each))
    held = ((name, plan_of(each)) for each in ahead for name in each.nodes)
    async for name, plan in in_turns(held):
        _release(draft, draft.cluster.record_of(name), plan, actor, Planned.PLAN_WITHDRAWN())


def _release(draft: Draft, node: Node, plan: MaintenancePlan, actor: str, why: Reason) -> None:
    hold = next((each for each in draft.intent(node).holds if each.plan == plan), None)
    if hold and draft.refusal(node, Request(Verb.RELEASE, actor)) != Refusal.GPUS_UNVALIDATED():
        draft.release(node, hold.name, actor, why)
        review(draft, node)  # in the same edit, so that a node that fails is never open


async def drop(draft: Draft, nodes: Sequence[Node], order: orders.Uncordon, actor: str) -> Reason | None:
    """For an uncordon that finds no hold to release, and so can only mean the one that is yet to come."""
    whose = None if order.names_hold else actor
    dropped = [each async for node in in_turns(nodes) for each in under_way_on(draft, node, order.hold, whose)]
    await cancel(draft, dropped, OperationCause.CANCELLED_BY(actor=actor, reason=order.reason, remark=None), actor)
    return Planned.PLAN_DROPPED(spans=await _spans(dropped)) if dropped else None


def is_ahead(draft: Draft, operation: Operation) -> bool:
    return operation.kind == PLANNED_DRAIN.kind and draft.now.wall < plan_of(operation).at


def plan_of(operation: Operation) -> MaintenancePlan:
    assert operation.plan
    return operation.plan


async def _as_one_plan(draft: Draft, parts: Sequence[Operation], size: int) -> Operation | None:
    """The plan that has just these parts left, if there is one for each of `size` nodes."""
    ids = {plan_of(each).id async for each in in_turns(parts)}
    if len(parts) != size or len(ids) != 1 or not (whole := draft.unfinished(ids.pop())):
        return None
    return whole if len([each async for each in in_turns(draft.parts_of(whole))]) == size else None


async def _spans(operations: Sequence[Operation]) -> list[str]:
    return sorted(set(map(span_of, {plan_of(each) async for each in in_turns(operations)})))


def _leads(
    cluster: Cluster, node: Node, plan: MaintenancePlan, params: PlanParams, work: Sequence[Workload]
) -> tuple[Lead, Lead]:
    """Of the cordon, and of the evictions."""
    schedulers = cluster.schedulers_of(node)
    intake = Intake(
        has_pods=any(not isinstance(each, SlurmReader) for each in schedulers),
        has_unreserved_jobs=any(isinstance(each, SlurmReader) and not _can_reserve(each) for each in schedulers),
    )
    eviction = timing.eviction_lead(plan.at, work, params, intake)
    return timing.cordon_lead(eviction, params.lead, params, intake), eviction


def _can_reserve(scheduler: Scheduler) -> bool:
    return isinstance(scheduler, SlurmScheduler) and scheduler.can_reserve


def _due(plan: MaintenancePlan, lead: Lead, now: datetime) -> datetime:
    return now if lead.seconds >= (plan.at - now).total_seconds() else plan.at - timedelta(seconds=lead.seconds)


def _outlook(code: Code, plan: MaintenancePlan, lead: Lead, work: Sequence[Workload], now: datetime) -> list[Reason]:
    due, stays = _due(plan, lead, now), timing.in_the_way(work, plan.at)
    when = (
        code(due=format_time(due), lead=lead.seconds, why=lead.why)
        if due > now
        else Planned.CORDON_AT_ONCE(why=lead.why)
    )
    return [when, *([Planned.MAY_OUTLAST(workloads=map(str, stays), at=format_time(plan.at))] if stays else [])]


async def _wait(ctx: PlanContext, code: Code, choose: Callable[[Lead, Lead], Lead]) -> None:
    """What runs there sets the lead, so it is read again, and more often as the time nears."""
    plan, params, read_at = plan_of(ctx.operation), ctx.params, -math.inf
    work, unseen = list[Workload](), list[Reason]()
    while True:
        lead, now = choose(*_leads(ctx.cluster, ctx.node, plan, params, work)), ctx.clock.wall()
        if (left := (_due(plan, lead, now) - now).total_seconds()) <= 0:
            return
        is_sure = not unseen and ctx.cluster.all_read.is_set()
        if ctx.clock.now() - read_at >= min(max(left, 1.0), _READ_EVERY if is_sure else _RETRY_AFTER):
            try:
                (work,), unseen = await workloads_on(ctx.cluster, [ctx.node], params.options), []
            except SchedulerError as error:
                unseen = [drain.DrainCause.CANNOT_SEE(error=str(error))]
            read_at = ctx.clock.now()
            continue
        if not (unseen or ctx.operation.hold) and any(hold.plan == plan for hold in ctx.node.intent.holds):
            await ctx.edit(lambda draft: _release(draft, ctx.node, plan, ctx.actor, Planned.PLAN_MOVED()))
        obstacles = [about(str(each), each.why) for each in work if each.fate is Fate.NEEDS_FLAG]
        obstacles += filter(None, [ctx.services.reservations.problem(plan)])
        when, *risks = _outlook(code, plan, lead, work, now)
        more = [*obstacles, *unseen] or risks
        ctx.report(
            Planned.WAITING(at=format_time(plan.at), due=when.fields["due"], when=when, more=more[:3]),
            blocked=bool(obstacles),
        )
        await wait(ctx.wake, min(left, _REPORT_EVERY * (1 + len(ctx.cluster.operations) / 500)))
        ctx.wake.clear()


async def _wait_to_cordon(ctx: PlanContext) -> None:
    await _wait(ctx, Planned.CORDON_DUE, lambda cordon, _eviction: cordon)


async def _wait_to_evict(ctx: PlanContext) -> None:
    await _wait(ctx, Planned.EVICTIONS_DUE, lambda _cordon, eviction: eviction)


def _require_time_left(plan: MaintenancePlan, now: datetime) -> None:
    """After a long outage, an eviction would cost work and serve nothing."""
    if plan.until and plan.is_over(now):
        raise Failed(Planned.TIME_IS_OVER(until=format_time(plan.until)))


async def _hold(ctx: PlanContext) -> None:
    plan, request = plan_of(ctx.operation), planned(Verb.HOLD, ctx.actor)

    def place(draft: Draft) -> None:
        _require_time_left(plan, draft.now.wall)
        name = node_orders.name_for(draft, ctx.node, ctx.params.hold, ctx.actor)
        expires_at = draft.now.clock + (plan.until - draft.now.wall).total_seconds() if plan.until else None
        old = draft.intent(ctx.node).hold(name)
        if old and not old.plan:  # it stands for another purpose too, and so only has to last long enough
            expires_at = old.expires_at and expires_at and max(old.expires_at, expires_at)
            draft.set_intent(ctx.node, draft.intent(ctx.node).amend(replace(old, expires_at=expires_at)))
        else:
            reason = plan.reason or f"maintenance at {span_of(plan)}"
            node_orders.place(
                draft, ctx.node, Hold(name, reason, ctx.actor, draft.now, expires_at=expires_at, plan=plan)
            )
        draft.update(ctx.id, lambda it: replace(it, hold=name))

    if not ctx.operation.hold:
        await wait_until_clear(ctx, lambda: list(filter(None, [ctx.gate.refusal(ctx.node, request)])))
        try:
            await ctx.edit(place)
        except Refused as refusal:
            raise Failed(refusal.reason) from None


async def _drain(ctx: PlanContext) -> Done:
    plan, hold = plan_of(ctx.operation), ctx.operation.hold or ""

    def begin_drain(draft: Draft) -> Operation:
        _require_time_left(plan, draft.now.wall)
        draft.update(ctx.id, lambda it: replace(it, leads=True))
        return draft.put(replace(drain.begin_unattended(draft, ctx.node, hold, ctx.params.options), plan=plan))

    refusal = ctx.gate.refusal(ctx.node, planned(Verb.EVACUATE, ctx.actor)) if hold == PLATFORM_HOLD else None
    if refusal and refusal.is_a(Refusal.MODE):
        return Done(Planned.ONLY_CORDONED(node=ctx.node.name, why=refusal))
    child = next(iter(await ctx.children(drain.DRAIN.kind)), None) or await ctx.start_child(begin_drain)
    while not (child := ctx.cluster.operations[child.id]).state.finished:
        _require_time_left(plan, ctx.clock.wall())
        is_late = bool(child.waiting_for) and ctx.clock.wall() > plan.at
        cause = Planned.LATE(at=format_time(plan.at), why=child.cause) if is_late else child.cause
        if not cause.is_a(OperationCause.ACCEPTED):
            ctx.report(cause, blocked=is_late or child.state is OperationState.BLOCKED, waiting_for=child.waiting_for)
        await ctx.pause()
    return Done(await ctx.wait_for_child(child.id))


def _preview(draft: Draft, operation: Operation, params: PlanParams) -> Forecast:
    plan, cluster = plan_of(operation), draft.cluster

    def remarks(name: str, work: Sequence[Workload]) -> list[Reason]:
        cordon, _ = _leads(cluster, cluster.record_of(name), plan, params, work)
        return _outlook(Planned.CORDON_DUE, plan, cordon, work, draft.now.wall)

    effects = dict.fromkeys(operation.nodes, (Planned.WOULD_BE_PLANNED(span=span_of(plan), hold=params.hold),))
    return Forecast(effects, dict.fromkeys(operation.nodes, params.options), remarks=remarks)


PLANNED_DRAIN = Workflow(
    "planned-drain",
    PlanParams,
    {"wait": _wait_to_cordon, "hold": _hold, "close": close, "wait-to-evict": _wait_to_evict, "drain": _drain},
    _preview,
)
