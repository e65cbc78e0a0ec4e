"""Up the ladder: choosing a repair's next rung, waiting until it may run, and seeing whether it worked."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from nodeward_common.api.orders import Rung
from nodeward_common.api.resources import AgentState, Mode, OperationState
from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import Attempt, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy.rules import Rule
from nodeward_controller.model.repair import ladders, repairs
from nodeward_controller.operations import asking
from nodeward_controller.operations.engine import Done
from nodeward_controller.operations.maintenance import power, replacing
from nodeward_controller.operations.maintenance.delivering import Withheld
from nodeward_controller.operations.maintenance.job import Job
from nodeward_controller.operations.maintenance.vacating import Vacancy, Vacating
from nodeward_controller.operations.maintenance.workshop import wait_for_boot
from nodeward_controller.providers.base import ProviderError

_NOT_ON_OFFER = "it is not on offer now"


def offered(node: Node, supplier: ProviderSpec | None) -> set[Rung]:
    report = asking.last_report(node) if asking.listening(node) else None
    rungs = {rung for rung in Rung if report and rung in report.actions} - {Rung.POWER_CYCLE, Rung.REPLACE}
    if power.is_offered(supplier):
        rungs.add(Rung.POWER_CYCLE)
    if supplier and node.intent.owned:
        rungs.add(Rung.REPLACE)
    return rungs


def kinds_of(node: Node, faults: Sequence[Check]) -> set[str]:
    report = asking.last_report(node)
    findings = {check.name: check.findings for check in report.checks} if report else {}
    return {ladders.kind_of_fault(fault.name, findings.get(fault.name, ())) for fault in faults}


class Climb:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._provider_backoff = Backoff(first=5.0, longest=60.0)

    def confirmed(self) -> list[Check]:
        job = self._job
        node, now, attempts = job.run.node, job.clock.now(), job.record.attempts
        if not job.automatic and all((each.ended_at or now) < job.run.operation.accepted.clock for each in attempts):
            return list(node.verdict.faults)  # a person has confirmed them
        since = max((each.ended_at or 0.0 for each in attempts if not each.failure), default=0.0)
        return [
            fault
            for fault in node.verdict.faults
            if fault.fatal or not node.watch.confirmed_in(fault.name, self._rule(fault).confirm_after, since, now)
        ]

    def _rule(self, fault: Check) -> Rule:
        cluster = self._job.run.cluster
        return cluster.rules.rule(self._job.run.node.verdict.pool, fault.name, cluster.set_mode)

    async def next_rung(self, faults: Sequence[Check]) -> None:
        job = self._job
        node, record = job.run.node, job.record
        repairable = [fault for fault in faults if not job.automatic or self._rule(fault).mode.allows(Mode.REPAIR)]
        kinds = kinds_of(node, repairable) | set(record.suspected)
        evidence = job.evidence(faults)
        rungs = offered(node, job.shop.supplier)
        if asked := record.first_rung:
            if asked not in rungs and node.verdict.agent is AgentState.UNHEARD:
                return await job.wait(f"{asked} is next: its agent cannot be heard", blocked=True)
            if asked not in rungs:
                return await self._stall(asked, _NOT_ON_OFFER, cause=_NOT_ON_OFFER)
            job.end_stall(asked, _NOT_ON_OFFER)
        if rung := record.first_rung or job.rules.next_rung(kinds, record.attempts, rungs):
            return await self._prepare(rung, kinds or {ladders.ASKED_FOR}, evidence or "a person asked for it")
        tried = any(kinds & set(each.faults) for each in record.attempts)
        why = repairs.what_was_tried(record, evidence) if tried else "no rung of its ladder is on offer"
        return await job.give_up(f"{evidence}; {why}", for_good=tried or bool(record.suspected))

    async def _prepare(self, rung: Rung, kinds: Collection[str], evidence: str) -> None:
        """Wait until the rung may run, then store the attempt."""
        job = self._job
        obstacle, skipped = job.obstacle(rung, job.authority), None
        acts_at_once = not obstacle and rung is not Rung.REPLACE  # which has a drain of its own
        if rung in ladders.RESTARTS:
            if not obstacle and (unclosed := job.shop.reconciler.obstacles(job.run.node)):
                return await job.stall(rung, "; ".join(unclosed), job.rules.blocked_drain_deadline)
        elif (vacancy := await self._vacate(about_to_act=acts_at_once)) is Vacancy.STUCK and rung is Rung.RESET_GPU:
            skipped = "work that will not end is stuck on the node"
        elif vacancy is Vacancy.OCCUPIED or (vacancy is Vacancy.STUCK and rung not in ladders.REBOOTS):
            return await job.wait_for_drain()
        if obstacle:
            return await job.wait(f"{rung} is next: {obstacle}", blocked=True)
        errand = asking.address(job.run.node, rung, job.clock.now() + job.rules.limits(rung).deadline)
        attempt = Attempt(rung, tuple(sorted(kinds)), errand)
        if rung is Rung.REPLACE:
            return await self._begin_replacement(attempt, evidence)
        if rung is Rung.POWER_CYCLE:
            return await self._power_cycle(attempt, evidence)
        await job.shop.editor.insist(partial(self._note_attempt, attempt, evidence))
        return await self._conclude(skipped, ran=False) if skipped else None

    async def _stall(self, rung: Rung, why: str, cause: str = "") -> None:
        await self._job.stall(rung, why, self._job.rules.limits(rung).deadline, cause)

    async def _vacate(self, *, about_to_act: bool) -> Vacancy:
        job = self._job
        if not job.record.drained:
            await job.change(lambda record: replace(record, drained=True))
        return await job.vacating.look(about_to_act=about_to_act)

    def _note_attempt(self, attempt: Attempt, evidence: str, draft: Draft) -> None:
        job = self._job
        job.edit(draft, lambda record: repairs.attempt(record, attempt))
        draft.record("repair.attempt", f"trying {attempt.rung} on {job.name}: {evidence}", job.name, job.actor)

    async def _power_cycle(self, attempt: Attempt, evidence: str) -> None:
        """Nothing on the provider's side tells a repeat from a new call, so a resumed attempt only waits."""
        job = self._job
        shop, run = job.shop, job.run
        assert shop.supplier
        try:
            machine = await power.find(shop.supplier, run.cluster.name, run.node)
        except ProviderError as error:
            await self._stall(attempt.rung, f"{shop.supplier.name} cannot list its machines: {error}")
            return await asyncio.sleep(0.0 if job.record.given_up else self._provider_backoff.next_delay())
        if not (job.record.first_rung or job.record.suspected or self.confirmed()):
            return None  # it came back while the provider was listing
        if job.obstacle(attempt.rung, job.authority) or shop.reconciler.obstacles(run.node):
            return await run.pause()  # or someone held it, or opened it
        await shop.editor.insist(partial(self._note_attempt, attempt, evidence))
        if machine is None:
            return await self._conclude(f"{shop.supplier.name} does not list its machine", ran=False)
        try:
            await power.reboot(shop.gate, shop.supplier, run.cluster.name, run.node, machine, job.authority)
        except Withheld as error:
            await self._withdraw(str(error))
            return await asyncio.sleep(self._provider_backoff.next_delay())
        except ProviderError as error:  # it may have done the work all the same
            await self.see_through(attempt, str(error))
        return None

    async def _begin_replacement(self, attempt: Attempt, evidence: str) -> None:
        job = self._job

        def begin(draft: Draft) -> None:
            child = replacing.begin(draft, job.run, job.shop.supplier, evidence)
            self._note_attempt(replace(attempt, errand=replace(attempt.errand, id=child.id)), evidence, draft)

        try:
            await job.shop.editor.insist(begin)
        except Refused as error:  # it names what the pool is busy with, so a queue that moves does not run out
            await self._stall(attempt.rung, str(error), cause=str(error))

    async def see_through(self, attempt: Attempt, said: str = "") -> Done | None:
        self._job.move_on()
        try:
            return await self._see_through(attempt, said)
        except Withheld as error:
            await self._withdraw(str(error))
            return None

    async def _see_through(self, attempt: Attempt, said: str) -> Done | None:
        job = self._job
        shop, run, errand = job.shop, job.run, attempt.errand
        if attempt.rung is Rung.REPLACE:
            ended = await replacing.supervise(job, errand)
            if ended.state is OperationState.SUCCEEDED:
                return Done(ended.message)
            failure: str | None = ended.message
            if run.node.intent.stage is Stage.DESTROYING:  # it is off limits to any further turn
                await job.give_up(f"replacing it: {failure}", for_good=True, drain=False)
        elif attempt.rung is Rung.POWER_CYCLE:
            failure = await wait_for_boot(run, errand, said)
        else:
            failure = await shop.act(run, errand, job.authority, partial(job.is_ready_for, attempt.rung, job.authority))
        settle = job.rules.limits(attempt.rung).settle
        await self._conclude(failure or await shop.wait_for_health(run, errand.deadline, settle))
        return None

    async def _withdraw(self, why: str) -> None:
        job = self._job
        operation, (*earlier, last) = job.run.operation, job.record.attempts
        is_first = all((each.ended_at or 0.0) < operation.accepted.clock for each in earlier)
        asked_for = last.rung if is_first and operation.order["rung"] == last.rung else None

        def withdraw(draft: Draft) -> None:
            job.edit(draft, lambda record: repairs.withdraw_attempt(record, asked_for))
            message = f"{last.rung} was not done to {job.name}, and is no attempt: {why}"
            draft.record("repair.withheld", message, job.name, job.actor)

        await job.shop.editor.insist(withdraw)

    async def _conclude(self, failure: str | None, *, ran: bool = True) -> None:
        job = self._job
        failure = failure if ran else f"not run: {failure}"

        def conclude(draft: Draft) -> None:
            rung = job.record.attempts[-1].rung
            job.edit(draft, lambda record: repairs.conclude_attempt(record, failure, draft.now.clock))
            if failure:
                draft.record("repair.failed", f"{rung} did not mend {job.name}: {failure}", job.name, job.actor)
            else:
                draft.record("repair.worked", f"{job.name} passes its checks after {rung}", job.name, job.actor)

        await job.shop.editor.insist(conclude)
        if ran:  # what was seen of the node before the action says nothing now
            job.vacating = Vacating(job.shop, job.run, job.hold)
