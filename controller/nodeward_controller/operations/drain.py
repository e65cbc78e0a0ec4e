"""The steps of a drain. It succeeds only on fresh reads that find the node closed, and then empty."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

from nodeward_common.api import resources
from nodeward_common.api.orders import Drain
from nodeward_common.api.resources import Mode
from nodeward_common.durations import format_duration
from nodeward_common.text import count, some
from nodeward_controller.fleet.gate import Authority, Gate
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.fleet.reconciler import Reconciler
from nodeward_controller.model.drain.drain_state import DrainProgress
from nodeward_controller.model.drain.workloads import Fate, Workload
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.operations import holding
from nodeward_controller.operations.engine import Done, Failed, Run
from nodeward_controller.schedulers.base import Outdated, Scheduler, SchedulerError
from nodeward_controller.schedulers.retry import keep_trying

_EVICTIONS_AT_ONCE = 32


async def survey(run: Run) -> None:
    """As kubectl does, evict nothing if any pod needs a flag."""
    order = Drain.model_validate(run.operation.order)
    while True:
        try:
            (found,) = await workloads_on(run.cluster, [run.node], order)
        except SchedulerError as error:
            run.report(f"cannot see what runs there: {error}", blocked=True)
            await holding.pause_after(error)
            continue
        if refused := [f"{each}: {each.why}" for each in found if each.fate is Fate.NEEDS_FLAG]:
            raise Failed(f"nothing was evicted, and {run.node.name} stays cordoned: {some(refused, 10, '; ')}")
        return


async def empty(reconciler: Reconciler, gate: Gate, run: Run) -> Done:
    try:
        async with asyncio.TaskGroup() as tasks:
            await _Emptying(reconciler, gate, run, tasks).run()
    except* Failed as errors:
        raise errors.exceptions[0] from None
    return Done("; ".join([f"{run.node.name} is drained", *reconciler.remarks(run.node)]))


def _schedulers(run: Run) -> list[Scheduler]:
    return run.cluster.schedulers_of(run.node)


class _Emptying:
    def __init__(self, reconciler: Reconciler, gate: Gate, run: Run, tasks: asyncio.TaskGroup) -> None:
        self._reconciler = reconciler
        self._gate = gate
        self._run = run
        self._tasks = tasks
        self._clock = run.cluster.clock
        self._name = run.node.name
        self._order = Drain.model_validate(run.operation.order)
        actor = run.operation.actor
        self._authority = Authority(actor, Mode.DRAIN if actor == AUTOMATION else Mode.OBSERVE)
        self._account = DrainProgress(self._name)
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._errors: dict[str, str] = {}
        self._slots = asyncio.Semaphore(_EVICTIONS_AT_ONCE)

    async def run(self) -> None:
        run = self._run
        while True:
            await holding.close(self._reconciler, run)  # evictions pause for as long as the node is open
            schedulers = _schedulers(run)
            for scheduler in schedulers:
                self._follow(scheduler)
                if self._may_evict(scheduler):
                    for workload in self._account.begin_evictions(scheduler.name, self._clock.now()):
                        self._tasks.create_task(self._evict(scheduler, workload))
            if all(self._account.is_empty(scheduler.name) for scheduler in schedulers) and await self._verify():
                for follower in self._followers.values():
                    follower.cancel()
                return
            self._report(schedulers)
            await run.pause()

    def _follow(self, scheduler: Scheduler) -> None:
        async def follow() -> None:
            async with contextlib.aclosing(scheduler.follow(self._name, self._order)) as updates:
                async for workloads in updates:
                    self._errors.pop(scheduler.name, None)
                    self._account.see(scheduler.name, workloads, self._clock.now())
                    self._run.wake.set()

        if scheduler.name not in self._followers:
            failed = functools.partial(self._lose_sight, scheduler)
            self._followers[scheduler.name] = self._tasks.create_task(keep_trying(follow, failed))

    def _lose_sight(self, scheduler: Scheduler, problem: str) -> None:
        self._errors[scheduler.name] = f"cannot see what runs there in {scheduler.name}: {problem}"
        self._account.forget(scheduler.name)

    def _may_evict(self, scheduler: Scheduler) -> bool:
        node = self._run.node
        first = [other for other in _schedulers(self._run) if other.drains_first and other is not scheduler]
        if self._reconciler.obstacles(node) or self._gate.objection(node, self._authority):
            return False
        return all(self._account.is_empty(other.name) for other in first)

    async def _evict(self, scheduler: Scheduler, workload: Workload) -> None:
        account = self._account
        async with self._slots:
            if not self._may_evict(scheduler):
                return account.abandon_eviction(workload)
            try:
                await self._gate.perform(self._run.node, scheduler.eviction(workload, self._order), self._authority)
            except Outdated:
                account.end_eviction(workload, self._clock.now())
            except SchedulerError as error:
                account.end_eviction(workload, self._clock.now(), str(error), error.budgets, error.retry_after)
            except Refused as error:
                account.end_eviction(workload, self._clock.now(), str(error))
            else:
                account.end_eviction(workload, self._clock.now())
        return self._run.wake.set()

    async def _verify(self) -> bool:
        """Closed first, then empty, both read afresh: in that order nothing can have slipped in between."""
        run, lifts = self._run, self._run.node.lifts
        try:
            for scheduler in run.cluster.schedulers:
                # Also one that did not list the node when it was last read, as before a slurmd pod arrived.
                if scheduler.name in run.node.listings or not run.cluster.facts.schedulers[scheduler.name]:
                    await scheduler.reread(self._name)
            if self._reconciler.obstacles(run.node):
                return False
            found = {each.name: await each.workloads(self._name, self._order) for each in _schedulers(run)}
        except SchedulerError as error:
            run.report(f"cannot confirm that it is empty: {error}", blocked=True)
            await holding.pause_after(error)
            return False
        for name, workloads in found.items():
            self._account.see(name, workloads, self._clock.now())
        holding.require_listed(run)
        stayed_closed = not self._reconciler.obstacles(run.node) and run.node.lifts == lifts
        return stayed_closed and all(self._account.is_empty(scheduler.name) for scheduler in _schedulers(run))

    def _report(self, schedulers: Sequence[Scheduler]) -> None:
        remaining = self._account.remaining(self._clock.now())
        problems = [self._errors[scheduler.name] for scheduler in schedulers if scheduler.name in self._errors]
        problems += [f"{each.kind} {each.name}: {each.reason}" for each in remaining if each.action == "blocked"]
        if remaining and (objection := self._gate.objection(self._run.node, self._authority)):
            problems.insert(0, objection)
        whole = all(self._account.has_seen(scheduler.name) for scheduler in schedulers)  # half a list would mislead
        message = some(problems, 10, "; ") or _waiting_for(remaining if whole else ())
        self._run.report(message, blocked=bool(problems), progress=self._account.progress, waiting_for=remaining)


def _waiting_for(remaining: Sequence[resources.Workload]) -> str:
    parts = []
    if pods := [each.name for each in remaining if each.kind == "pod"]:
        parts.append(f"{count(len(pods), 'pod')} ({some(pods, 3)})")
    if jobs := [f"{each.name} with {_limit(each)}" for each in remaining if each.kind == "job"]:
        parts.append(f"{count(len(jobs), 'job')} ({some(jobs, 3)})")
    return f"waiting for {' and '.join(parts)}" if parts else "looking at what runs there"


def _limit(job: resources.Workload) -> str:
    seconds = job.time_limit_seconds
    return "no time limit" if seconds is None else f"a time limit of {format_duration(seconds)}"
