"""`drain`: hold a node and empty it. It succeeds only on fresh reads that find the node closed, and then empty."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from nodeward_common.api import orders, resources
from nodeward_common.api.orders import DrainOptions
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.incidents.job_watch import wait_for_jobs
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.drain.drain_state import DrainProgress
from nodeward_controller.model.drain.job_advice import how_to_end
from nodeward_controller.model.drain.timing import sparing
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import SPARES_WORK, Request, Verb
from nodeward_controller.model.intent import AUTOMATION, PLATFORM_HOLD
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.plans import planned
from nodeward_controller.model.policy import responses
from nodeward_controller.model.reasons import Code, Reason, about, several
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Done, Failed, OperationContext, steps_together
from nodeward_controller.operations.steps.schedulers import close, pause_after, require_listed
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.schedulers.base import Outdated, Scheduler, SchedulerError
from nodeward_controller.schedulers.retry import keep_trying
from nodeward_controller.turns import in_turns


class DrainCause(Code):
    DRAIN_REPLACED = "{actor} began another drain in its place"
    NEEDS_FLAGS = "nothing was evicted, and {node} stays cordoned: {why}"
    CANNOT_SEE = "cannot see what runs there: {error}"
    CANNOT_FOLLOW = "cannot see what runs there in {scheduler}: {error}"
    CANNOT_CONFIRM = "cannot confirm that it is empty: {error}"
    LOOKING = "looking at what runs there"
    WAITING_FOR = "waiting for {workloads:join= and }"
    PODS = "{pods:count=pod} ({pods:list=3})"
    JOBS = "{jobs:count=job} ({jobs:list=3})"
    JOB_WITH_LIMIT = "{job} with a time limit of {limit:duration}"
    JOB_WITHOUT_LIMIT = "{job} with no time limit"
    FAULT_OUTLASTED = "it has a fatal fault, and has waited {waited:duration} for {jobs:list=3}; {advice}"
    DRAINED = "{node} is drained{remarks:after=; }"


async def submit(draft: Draft, order: orders.Drain, actor: str) -> Operation:
    nodes, holds = await node_orders.hold(draft, order, actor)
    names, options = set(holds), order.model_dump(include=set(DrainOptions.model_fields))
    drains = in_turns(DRAIN.under_way(draft))
    earlier = [each async for each in drains if each.nodes[0] in names and each.hold == holds[each.nodes[0]]]
    # Asking again, as after a Ctrl-C, joins the drain that is under way. Asking for something else replaces it.
    for each in earlier:
        if set(each.nodes) == names and DRAIN.params_of(each).model_dump() == options:
            return each
    replaced = (each for each in earlier if len(each.nodes) == 1)
    await records.cancel_all(draft, replaced, DrainCause.DRAIN_REPLACED(actor=actor))
    return await DRAIN.begin_on_each(draft, order, actor, order.reason, nodes, holds=holds, deadline=order.deadline)


def begin_unattended(draft: Draft, node: Node, hold: str, options: DrainOptions | None = None) -> Operation:
    """With its pool's options. There is nobody to ask for a flag, so it blocks on a pod that needs one."""
    options = options or draft.cluster.rules.drain_options(node.verdict.pool)
    held = draft.intent(node).hold(hold)
    assert held
    drain = DRAIN.begin(draft, options, held.actor, held.reason, node=node, hold=hold, deadline=options.deadline)
    return draft.put(replace(drain, steps_done=("survey",)))


def options_in_view(cluster: Cluster, node: Node) -> DrainOptions:
    """Those of the drain that is under way, or else of the one that automation will begin if the node's faults last."""
    for each in cluster.operations.on_node(node.name):
        if each.kind == DRAIN.kind and not each.finished:
            return DRAIN.params_of(each)
    if responses.will_evict(node, cluster.rules, cluster.gate_facts().set_mode):
        return cluster.rules.drain_options(node.verdict.pool)
    return DrainOptions()


async def _survey(ctx: OperationContext[DrainOptions]) -> None:
    """As kubectl does, evict nothing if any pod needs a flag."""
    while True:
        try:
            (found,) = await workloads_on(ctx.cluster, [ctx.node], ctx.params)
        except SchedulerError as error:
            await pause_after(ctx, error, DrainCause.CANNOT_SEE)
            continue
        if refused := [about(str(each), each.why) for each in found if each.fate is Fate.NEEDS_FLAG]:
            raise Failed(DrainCause.NEEDS_FLAGS(node=ctx.node.name, why=several(refused, 10)))
        return


async def _empty(ctx: OperationContext[DrainOptions]) -> Done:
    async with steps_together() as tasks:
        await _Evictor(ctx, tasks).run()
    return Done(DrainCause.DRAINED(node=ctx.node.name, remarks=ctx.reconciler.remarks(ctx.node)))


class _Evictor:
    def __init__(self, ctx: OperationContext[DrainOptions], tasks: asyncio.TaskGroup) -> None:
        self._ctx = ctx
        self._tasks = tasks
        self._clock = ctx.clock
        self._name = ctx.node.name
        self._options = ctx.params
        self._progress = DrainProgress(self._name)
        self._followers: dict[str, asyncio.Task[NoReturn]] = {}
        self._errors: dict[str, Reason] = {}

    @property
    def _schedulers(self) -> list[Scheduler]:
        return self._ctx.cluster.schedulers_of(self._ctx.node)

    @property
    def _request(self) -> Request:
        if self._ctx.operation.hold == PLATFORM_HOLD:
            return planned(Verb.EVACUATE, self._ctx.actor)
        return Request(Verb.EVICT, self._ctx.actor)  # whose actor changes if the hold is adopted

    async def run(self) -> None:
        try:
            await self._evict_until_empty()
        finally:
            while self._followers:  # a cancelled task refers back to this object, through its traceback
                self._followers.popitem()[1].cancel()

    async def _evict_until_empty(self) -> None:
        while True:
            await close(self._ctx)  # evictions pause for as long as the node is open
            schedulers = self._schedulers
            for scheduler in schedulers:
                self._follow(scheduler)
                if self._may_evict(scheduler):
                    for workload in self._progress.begin_evictions(scheduler.name, self._clock.now()):
                        self._tasks.create_task(self._evict(scheduler, workload))
            if all(self._progress.is_empty(scheduler.name) for scheduler in schedulers) and await self._verify():
                return
            self._report(schedulers)
            await self._ctx.pause()

    def _follow(self, scheduler: Scheduler) -> None:
        async def follow() -> None:
            async with contextlib.aclosing(scheduler.follow(self._name, self._options)) as updates:
                async for workloads in updates:
                    self._errors.pop(scheduler.name, None)
                    self._see(scheduler.name, workloads)
                    self._ctx.wake.set()

        if scheduler.name not in self._followers:
            failed = functools.partial(self._lose_sight, scheduler)
            self._followers[scheduler.name] = self._tasks.create_task(keep_trying(follow, failed))

    def _see(self, scheduler: str, workloads: list[Workload]) -> None:
        plan = self._ctx.operation.plan
        self._progress.see(scheduler, sparing(workloads, plan.at) if plan else workloads, self._clock.now())

    def _lose_sight(self, scheduler: Scheduler, error: str) -> None:
        self._errors[scheduler.name] = DrainCause.CANNOT_FOLLOW(scheduler=scheduler.name, error=error)
        self._progress.forget(scheduler.name)

    def _may_evict(self, scheduler: Scheduler) -> bool:
        node = self._ctx.node
        if self._ctx.gate.refusal(node, self._request, self._ctx.reconciler.drain_state(node)):
            return False
        if self._ctx.actor != AUTOMATION and not self._progress.may_take_all(each.name for each in self._schedulers):
            return False  # as in the survey: half a drain would lose work, and free no node
        first = (other for other in self._schedulers if other.drains_first and other is not scheduler)
        return all(self._progress.is_empty(other.name) for other in first)

    async def _evict(self, scheduler: Scheduler, workload: Workload) -> None:
        ctx, end = self._ctx, functools.partial(self._progress.end_eviction, workload)
        writer, is_fatal = (ctx.id, workload.id), any(check.fatal for check in ctx.node.verdict.failing)
        await wait_for_jobs(ctx.cluster, self._name)
        async with ctx.services.evictions.turn(writer, writer, urgent=is_fatal):
            if not self._may_evict(scheduler):
                return self._progress.abandon_eviction(workload)
            try:
                write = scheduler.eviction(workload, self._options)
                await ctx.gate.perform(ctx.node, write, self._request, ctx.reconciler.drain_state(ctx.node))
            except Outdated:
                end(self._clock.now())
            except SchedulerError as error:
                cause = WorkloadCause.DISRUPTION_BUDGET if error.budgets else WorkloadCause.EVICTION_FAILED
                end(self._clock.now(), cause(error=str(error), budgets=error.budgets), error.budgets, error.retry_after)
            except Refused as error:
                end(self._clock.now(), error.reason)
            else:
                end(self._clock.now())
        return ctx.wake.set()

    async def _verify(self) -> bool:
        """Closed first, then empty, both read afresh: in that order nothing can have slipped in between."""
        ctx, lifts = self._ctx, self._ctx.node.lifts
        try:
            for scheduler in ctx.cluster.schedulers:
                # Also one that did not list the node when it was last read, as before a slurmd pod arrived.
                if scheduler.name in ctx.node.listings or not ctx.cluster.facts.schedulers[scheduler.name]:
                    await scheduler.reread(self._name)
            if ctx.reconciler.obstacles(ctx.node):
                return False
            found = {each.name: await each.workloads(self._name, self._options) for each in self._schedulers}
        except SchedulerError as error:
            await pause_after(ctx, error, DrainCause.CANNOT_CONFIRM)
            return False
        for name, workloads in found.items():
            self._see(name, workloads)
        require_listed(ctx.node)
        stayed_closed = not ctx.reconciler.obstacles(ctx.node) and ctx.node.lifts == lifts
        return stayed_closed and all(self._progress.is_empty(scheduler.name) for scheduler in self._schedulers)

    def _report(self, schedulers: Sequence[Scheduler]) -> None:
        ctx, now = self._ctx, self._clock.now()
        remaining = self._progress.remaining(now)
        problems = [self._errors[scheduler.name] for scheduler in schedulers if scheduler.name in self._errors]
        problems += self._progress.blockers(now)
        refusal = ctx.gate.refusal(ctx.node, self._request) if remaining else None
        blocked = bool(problems) or bool(refusal and not refusal.is_a(*SPARES_WORK))
        if not blocked and (outlasted := self._fault_outlasted()):
            problems, blocked = [outlasted], True
        whole = all(self._progress.has_seen(scheduler.name) for scheduler in schedulers)  # half a list would mislead
        causes = [*filter(None, [refusal]), *(problems if blocked else [_waiting_for(remaining if whole else ())])]
        ctx.report(several(causes, 10), blocked=blocked, progress=self._progress.progress, waiting_for=remaining)

    def _fault_outlasted(self) -> Reason | None:
        """A job on a lost GPU may hang for ever. It may also be saving its state, so to end it is for a person."""
        ctx, operation, patience = self._ctx, self._ctx.operation, self._ctx.cluster.rules.repair.stuck_after
        jobs, is_fatal = self._progress.running_jobs(), any(check.fatal for check in ctx.node.verdict.failing)
        if not (jobs and is_fatal) or self._clock.now() - operation.accepted.clock < patience:
            return None
        advice = how_to_end(jobs, operation, self._options)
        return DrainCause.FAULT_OUTLASTED(waited=patience, jobs=map(str, jobs), advice=advice)


def _waiting_for(remaining: Sequence[resources.Workload]) -> Reason:
    parts = []
    if pods := [each.name for each in remaining if each.kind == "pod"]:
        parts.append(DrainCause.PODS(pods=pods))
    if jobs := [_with_limit(each) for each in remaining if each.kind == "job"]:
        parts.append(DrainCause.JOBS(jobs=jobs))
    return DrainCause.WAITING_FOR(workloads=parts) if parts else DrainCause.LOOKING()


def _with_limit(job: resources.Workload) -> Reason:
    if job.time_limit_seconds is None:
        return DrainCause.JOB_WITHOUT_LIMIT(job=job.name)
    return DrainCause.JOB_WITH_LIMIT(job=job.name, limit=job.time_limit_seconds)


def _preview(_draft: Draft, operation: Operation, options: DrainOptions) -> Forecast:
    return Forecast(drains=dict.fromkeys(operation.nodes, options))


DRAIN = Workflow("drain", DrainOptions, {"close": close, "survey": _survey, "empty": _empty}, _preview)
