"""`--job`: one run on all the nodes, as a job of a scheduler."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal

from pydantic import ValidationError

from nodeward_common.active_tests.results import Measurement, Results, ResultStatus, could_not_run, ran_on
from nodeward_common.masking import mask
from nodeward_common.protocol.tests import JobResult
from nodeward_common.text import count, one_line
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.nodes.node import NO_NODE, Node
from nodeward_controller.model.reasons import Code, Reason, about, several_of
from nodeward_controller.operations.context import Failed
from nodeward_controller.operations.steps.schedulers import pause_after
from nodeward_controller.operations.workflows.test.judging import Judging
from nodeward_controller.operations.workflows.test.params import TestContext, rule_of, time_limit
from nodeward_controller.operations.workflows.test.participants import Participants
from nodeward_controller.schedulers.base import SchedulerError, Write
from nodeward_controller.schedulers.jobs import NAME_PREFIX, Job, JobPhase, Jobs, JobStatus, RunsJobs
from nodeward_controller.turns import in_turns

_LOOK_EVERY = 1.0
_SUBMIT_TRIES = 3
_TIME_TO_END = 300.0


class AsJob(Code):
    NO_JOB_SCHEDULER = (
        "a job needs Slurm's commands and slurmd on the machines themselves, or else a manifest in tests.{test}.job.pod"
    )
    NOT_IN_JOB_SCHEDULER = "{scheduler} does not list it"
    CLOSED_TO_JOBS = "{scheduler} starts no job there, because of {holders:clauses}"
    JOB_SUBMITTED = "submitted the job {job} to {scheduler}"
    JOB_CANCELLED = "removed the job {job} from {scheduler}"
    JOB_NOT_SUBMITTED = "its job could not be submitted: {why}"
    JOB_LACKS_NODES = "its job needs all of its nodes: {why}"
    JOB_STATUS = "{detail}"
    JOB_NOT_STARTED = "its job did not start within {limit:duration}: {detail}"
    JOB_NOT_ENDED = "its job did not end within {limit:duration}: {detail}"


def scheduler_for(cluster: Cluster, test: str) -> tuple[str, Jobs]:
    """Raises Refused."""
    config = rule_of(cluster, test).job
    for scheduler in cluster.schedulers:
        if isinstance(scheduler, RunsJobs) and (jobs := scheduler.jobs_for(config)):
            return scheduler.name, jobs
    raise Refused(AsJob.NO_JOB_SCHEDULER(test=test))


def why_no_job(node: Node, scheduler: str, jobs: Jobs) -> Reason | None:
    if scheduler not in node.listings:
        return AsJob.NOT_IN_JOB_SCHEDULER(scheduler=scheduler)
    closed = jobs.needs_open_nodes and node.holders
    return AsJob.CLOSED_TO_JOBS(scheduler=scheduler, holders=node.holders) if closed else None


class JobRun:
    def __init__(self, ctx: TestContext) -> None:
        test, self._ctx = ctx.params.test, ctx
        try:
            self._scheduler, self._jobs = scheduler_for(ctx.cluster, test)
        except Refused as error:  # the config has changed
            raise Failed(error.reason) from None
        limit, config = time_limit(ctx.cluster, test), rule_of(ctx.cluster, test).job
        self._job = Job(f"{NAME_PREFIX}{ctx.id}", test, ctx.operation.nodes, limit, config)

    async def run(self, nodes: Participants) -> Results:
        ctx = self._ctx
        if not ctx.operation.test.measurements:
            try:
                measured = _measurements(await self._follow(nodes), len(self._job.nodes))
            except Failed as error:
                measured = [could_not_run(str(error.reason))]
            found = tuple(ran_on(self._job.nodes, measured))
            await ctx.update(lambda it: replace(it, test=replace(it.test, measurements=found)))
        await self.remove()
        return await (await Judging.load(ctx)).verdict(ctx.operation.test.measurements)

    async def _follow(self, nodes: Participants) -> JobStatus:
        ctx = self._ctx
        if ctx.operation.test.job_since is None:
            # After a crash it may have been submitted, and its own pods must not be taken for work to evict.
            if (status := await self._status()).phase in (JobPhase.ABSENT, JobPhase.ENDED) and not status.results:
                await self.remove()  # what there is of it
                await nodes.get_ready()
                await self._submit(nodes)
            await ctx.edit(functools.partial(self._let_it_in, nodes))
        while (status := await self._status()).phase in (JobPhase.PENDING, JobPhase.RUNNING):
            self._require_all()
            waited, limit = ctx.clock.now() - (ctx.operation.test.job_since or 0.0), self._job.time_limit
            if status.phase is JobPhase.PENDING and waited > limit:
                raise Failed(AsJob.JOB_NOT_STARTED(limit=limit, detail=status.detail))
            if waited > 2 * limit + _TIME_TO_END:  # its scheduler should have ended it
                raise Failed(AsJob.JOB_NOT_ENDED(limit=limit, detail=status.detail))
            nodes.doing = AsJob.JOB_STATUS(detail=status.detail)
            await asyncio.sleep(_LOOK_EVERY)
        return status

    async def remove(self) -> None:
        """It gives up in the end, as a pod on a dead node never goes."""
        ctx, cancelled = self._ctx, False
        summary = AsJob.JOB_CANCELLED(job=self._job.name, scheduler=self._scheduler)
        until = ctx.clock.now() + _TIME_TO_END
        while ctx.clock.now() < until:
            try:
                if not (await self._jobs.status(self._job)).lingers:
                    return
                if not cancelled:
                    write = self._write("removed", summary, self._jobs.cancel)
                    await ctx.gate.perform(NO_NODE, write, Request(Verb.STOP_TEST, ctx.actor))
                    cancelled = True
            except (SchedulerError, Refused) as error:
                ctx.report(AsJob.JOB_STATUS(detail=str(error)), blocked=True)
            await asyncio.sleep(_LOOK_EVERY)

    async def _submit(self, nodes: Participants) -> None:
        ctx, first = self._ctx, nodes[self._job.nodes[0]]
        write = self._write(
            "created", AsJob.JOB_SUBMITTED(job=self._job.name, scheduler=self._scheduler), self._jobs.submit
        )
        for tries_left in reversed(range(_SUBMIT_TRIES)):
            await first.get_ready()
            self._require_all()
            try:
                return await ctx.gate.perform(first.node, write, first.request, first.state)
            except (SchedulerError, Refused) as error:
                if not tries_left:
                    raise Failed(AsJob.JOB_NOT_SUBMITTED(why=str(error))) from None
            await asyncio.sleep(_LOOK_EVERY)
            if (await self._status()).phase is not JobPhase.ABSENT:  # in part, which is no use
                await self.remove()
        return None

    async def _let_it_in(self, nodes: Participants, draft: Draft) -> None:
        draft.update(self._ctx.id, lambda it: replace(it, test=replace(it.test, job_since=draft.now.clock)))
        async for each in in_turns(nodes.values() if self._jobs.needs_open_nodes else ()):
            if hold := (intent := draft.intent(each.node)).hold(nodes.params.own_hold):
                draft.set_intent(each.node, intent.amend(replace(hold, open_in=self._scheduler)))

    def _require_all(self) -> None:
        if left_out := self._ctx.operation.test.left_out:
            raise Failed(
                AsJob.JOB_LACKS_NODES(why=several_of(list(left_out), lambda name: about(name, left_out[name])))
            )

    async def _status(self) -> JobStatus:
        while True:
            try:
                return await self._jobs.status(self._job)
            except SchedulerError as error:
                await pause_after(self._ctx, error)

    def _write(
        self, kind: Literal["created", "removed"], summary: Reason, call: Callable[[Job], Awaitable[None]]
    ) -> Write:
        return Write(kind, summary, functools.partial(call, self._job))


def _measurements(status: JobStatus, nodes: int) -> list[Measurement]:
    try:
        results = [JobResult.model_validate_json(each) for each in status.results]
    except ValidationError:
        said = next((each for each in status.results if not each.startswith("{")), "its result cannot be read")
        return [could_not_run(one_line(f"{status.detail}: {mask(said)}", 400))]
    if 0 < (hosts := max((each.hosts for each in results), default=0)) < nodes:
        return [could_not_run(f"it ran on {count(hosts, 'host')}, and was meant for {nodes}")]
    found = [measurement for each in results for measurement in each.measurements]
    if failures := [each for each in found if each.status is ResultStatus.FAIL]:
        return failures[:1]
    if unknown := [each for each in found if each.status is ResultStatus.UNKNOWN]:
        return unknown[:1]
    return found or [could_not_run(f"{status.detail}, and has left no result")]
