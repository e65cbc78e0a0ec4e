"""The way back for a node whose checks pass: fresh checks, validation, probation, release."""

import math
from dataclasses import replace
from functools import partial

from nodeward_common.api.resources import Mode
from nodeward_common.durations import format_duration
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_common.text import one_line
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.repair import ladders, repairs
from nodeward_controller.operations import asking, records
from nodeward_controller.operations.maintenance.delivering import Withheld
from nodeward_controller.operations.maintenance.job import Job
from nodeward_controller.operations.maintenance.vacating import Vacancy


class Return:
    def __init__(self, job: Job) -> None:
        self._job = job

    async def advance(self) -> None:
        job = self._job
        run, record = job.run, job.record
        node, cluster, agent = run.node, run.cluster, run.node.presence.latest
        epoch = agent.summary.latch_epoch if agent else None
        if job.automatic and (latched := decisions.still_latched(job.name, node.intent.episode, epoch)):
            return await job.wait(latched, blocked=True)
        if record.validated_at is None:
            return await self._validate()
        probation = decisions.probation(node.intent.episode, node.verdict.pool, cluster.rules)
        left = max(node.watch.healthy_since or 0.0, record.validated_at) + probation - job.clock.now()
        if left > 0:
            tenths = math.ceil(10 * left / (probation or left))  # whoever follows it gets ten lines, not hundreds
            return await job.wait(decisions.on_probation(tenths * probation / 10, probation))
        return await job.shop.editor.insist(partial(self._release, probation))

    async def _validate(self) -> None:
        job = self._job
        shop, run, record = job.shop, job.run, job.record
        report = asking.last_report(run.node)
        applies = record.drained and report is not None and Action.VALIDATE in report.actions
        # A trip stops new repairs, and lets those that are done return.
        authority = replace(job.authority, needs=Mode.DRAIN) if job.automatic else job.authority
        if record.validation:
            try:
                receipt = await shop.ask(run, record.validation, authority, partial(job.is_ready_for, None, authority))
            except Withheld:
                return await job.change(lambda record: replace(record, validation=None))
            return await self._judge(receipt.outcome, one_line(receipt.message, 500))
        if applies and (obstacle := job.obstacle(None, authority)):
            return await job.wait(f"validation is next: {obstacle}", blocked=True)
        if applies and await job.vacating.look(about_to_act=False) is not Vacancy.EMPTY:
            return await job.wait_for_drain()
        if report and not await shop.measure(run):
            why = "its agent does not measure its checks again"
            return await job.stall("validation", why, job.rules.validate_deadline)
        if run.node.verdict.doubt:
            return await run.pause()
        if not applies:
            return await job.change(lambda record: replace(record, validated_at=job.clock.now()))
        errand = asking.address(run.node, Action.VALIDATE, job.clock.now() + job.rules.validate_deadline)
        return await job.change(lambda record: replace(record, validation=errand))

    async def _judge(self, outcome: Outcome, said: str) -> None:
        job = self._job
        if outcome is Outcome.UNKNOWN:
            return await job.give_up(f"it could not be validated: {said}", for_good=True)

        def store(draft: Draft) -> None:
            record = replace(job.record, validation=None)
            if outcome is Outcome.SUCCEEDED:
                kind, message = "repair.validated", f"{job.name} has passed validation" + (said and f": {said}")
                record = replace(record, validated_at=draft.now.clock)
            else:
                kind, message = "repair.rejected", f"{job.name} has failed validation: {said}"
                # The last rung did not cure it after all, so the climb goes on from there.
                last = record.attempts[-1].faults if record.attempts else ()
                suspected = tuple(fault for fault in last if fault != ladders.ASKED_FOR) or (ladders.VALIDATION,)
                record = replace(record, suspected=suspected, suspicion=f"validation failed: {said}")
            job.edit(draft, lambda _: record)
            draft.record(kind, message, job.name, job.actor)

        return await job.shop.editor.insist(store)

    def _release(self, probation: float, draft: Draft) -> None:
        job = self._job
        node = job.run.node
        if node.verdict.doubt is None and draft.unfinished(job.run.id):
            draft.set_intent(node, repairs.finish(draft.intent(node), job.hold, job.actor, draft.now.clock))
            message = f"released the hold {job.hold} on {job.name}: healthy for {format_duration(probation)}"
            draft.record("hold.released", message, job.name, job.actor)
            records.cancel_for_hold(draft, [job.name], job.hold, "the node has recovered", but=job.run.id)
