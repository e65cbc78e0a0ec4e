"""The steps of a repair: climb the ladder until the node is healthy, validate it, see it through probation.

Each turn looks at the node's stored record and what is seen now, and does the one thing that is due. So a repair
resumes anywhere, and follows a fault that changes or passes while it waits.
"""

from dataclasses import replace
from functools import partial

from nodeward_common.api.resources import Mode, OperationState
from nodeward_common.durations import format_duration
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.intent import Repair
from nodeward_controller.model.operations import Kind
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import asking, holding, records
from nodeward_controller.operations.engine import Done, Failed, Recipe, Run
from nodeward_controller.operations.maintenance import replacing
from nodeward_controller.operations.maintenance.climbing import Climb
from nodeward_controller.operations.maintenance.job import Job
from nodeward_controller.operations.maintenance.returning import Return
from nodeward_controller.operations.maintenance.vacating import NotDrained
from nodeward_controller.operations.maintenance.workshop import Workshop

_DOUBT_PATIENCE = 1800.0


def recipe(shop: Workshop) -> Recipe:
    return Recipe({"mend": lambda run: _Mending(Job(shop, run)).run(), "reopen": partial(_reopen, shop)})


async def _reopen(shop: Workshop, run: Run) -> Done:
    released = await holding.confirm_release(shop.reconciler, run)
    attempts = (run.node.intent.repair or Repair()).attempts
    rungs = [each.rung for each in attempts if (each.ended_at or 0.0) >= run.operation.accepted.clock]
    how = f"recovered after {', then '.join(rungs)}" if rungs else "it needed no repair"
    return replace(released, message=f"{how}; {released.message}")


class _Mending:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._climb = Climb(job)
        self._doubted_since: float | None = None

    async def run(self) -> Done | None:
        job, run = self._job, self._job.run
        if job.name not in run.cluster.nodes and (replacements := run.children(Kind.REPLACE)):
            ended = await replacing.outcome(run, replacements[-1].id)
            if ended.state is not OperationState.SUCCEEDED:
                raise Failed(ended.message)
            return Done(ended.message)
        while job.record.operation == run.id:
            if job.record.given_up:
                raise Failed(f"{job.name} needs a person: {job.record.given_up}; {repairs.how_to_return(job.name)}")
            try:
                if done := await self._take_turn():
                    return done
            except NotDrained as error:
                await job.give_up(str(error), for_good=True, drain=False)
        return None

    async def _take_turn(self) -> Done | None:
        job = self._job
        record, node, cluster = job.record, job.run.node, job.run.cluster
        if record.attempts and record.attempts[-1].ended_at is None:
            return await self._climb.see_through(record.attempts[-1])
        mode = decisions.mode_for(node.intent, node.verdict.pool, cluster.rules, cluster.set_mode)
        if job.automatic and not mode.allows(Mode.REPAIR):
            await self._stand_down(mode)
        elif node.verdict.off_limits:
            await job.wait(f"left alone, because {node.verdict.off_limits}", blocked=True)
        elif (faults := self._climb.confirmed()) or record.first_rung or (record.suspected and asking.listening(node)):
            self._doubted_since = None
            await self._climb.next_rung(faults)
        elif node.verdict.doubt:
            await self._wait_out(node.verdict.doubt)
        else:
            self._doubted_since = None
            await Return(job).advance()
        return None

    async def _wait_out(self, doubt: str) -> None:
        """What cannot be measured is no reason to climb, but somebody has to know of it."""
        job = self._job
        now = job.clock.now()
        if self._doubted_since is None or not job.run.cluster.facts.feed.alive:
            self._doubted_since = now
        if now - self._doubted_since >= _DOUBT_PATIENCE:
            await job.give_up(f"for {format_duration(_DOUBT_PATIENCE)}, {doubt}", for_good=False)
        await job.wait(f"probation has not begun, because {doubt}")

    async def _stand_down(self, mode: Mode) -> None:
        job = self._job
        why = f"automation is now in {mode} mode"
        if job.record.suspected:  # no check shows this fault, so probation alone must not end the hold
            return await job.give_up(f"{job.record.suspicion}, and {why}", for_good=True, drain=False)

        def stand_down(draft: Draft) -> None:
            job.edit(draft, lambda record: replace(record, operation=None))
            records.cancel(draft, why, lambda each: each.id == job.run.id)

        return await job.shop.editor.insist(stand_down)
