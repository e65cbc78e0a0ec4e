"""Up the ladder: choosing a repair's next rung, waiting until it may run, and seeing whether it worked."""

import asyncio
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from nodeward_common.api.orders import Rung
from nodeward_common.api.resources import AgentState, OperationState
from nodeward_common.runtime.backoff import Backoff
from nodeward_controller.fleet import power
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.gate import Drained, Refusal, Request, Verb, needs_drain
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import Attempt, Repair, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy import responses
from nodeward_controller.model.policy.decisions import time_to_confirm
from nodeward_controller.model.reasons import Code, Reason, quoted, several
from nodeward_controller.model.repair import ladders, repairs
from nodeward_controller.operations.context import Done
from nodeward_controller.operations.steps.agent_requests import Asking, Withheld, address
from nodeward_controller.operations.steps.child_drain import ChildDrain
from nodeward_controller.operations.steps.health import Health, act, failing, wait_for_boot, wait_for_health
from nodeward_controller.operations.workflows.repair import collection, replacement
from nodeward_controller.operations.workflows.repair.context import RepairContext
from nodeward_controller.operations.workflows.test.holds import retest
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.bmc.base import BmcMisconfigured

_VERBS = {
    **dict.fromkeys(ladders.RESTARTS, Verb.RESTART),
    **dict.fromkeys(ladders.REBOOTS, Verb.REBOOT),
    Rung.RESET_GPU: Verb.RESET_GPU,
    Rung.REPLACE: Verb.DECOMMISSION,
}


class Ladder(Code):
    AGENT_CANNOT_BE_HEARD = "its agent cannot be heard"
    NOT_ON_OFFER = "it is not on offer now"
    NO_RUNG_ON_OFFER = "no rung of its ladder is on offer"
    LADDER_USED_UP = "tried {attempts:join=, }"
    TRIED = "{rung} ({why})"
    NO_CHANGE = "no change"
    RELAPSED = "its checks passed for a time"
    PERSON_ASKED = "a person asked for it"
    NOT_RUN = "not run: {why}"
    WORK_IS_STUCK = "work that will not end is stuck on the node"
    CANNOT_LIST = "{provider} cannot list its machines: {error}"
    BMC_FAILED = "cannot use the BMC at {address}: {error}"
    MACHINE_NOT_LISTED = "{provider} does not list its machine"
    NOT_REPLACED = "replacing it: {why}"


def offered(cluster: Cluster, node: Node) -> set[Rung]:
    report, provider = node.last_report() if node.agent else None, cluster.provider
    rungs = {rung for rung in Rung if report and rung in report.actions} - {Rung.POWER_CYCLE, Rung.REPLACE}
    if (provider and provider.can_reboot) or power.bmc_of(cluster, node):
        rungs.add(Rung.POWER_CYCLE)
    if provider and node.intent.owned:
        rungs.add(Rung.REPLACE)
    return rungs


def kinds_of(cluster: Cluster, node: Node, faults: Sequence[Check]) -> dict[str, str]:
    """By check, the kind of each fault that has a ladder."""
    report, rules = node.last_report(), cluster.rules.repair
    findings = {check.name: check.findings for check in report.checks} if report else {}
    laddered = (fault.name for fault in faults if rules.has_ladder(fault.name, fatal=fault.fatal))
    return {check: ladders.kind_of_fault(check, findings.get(check, ())) for check in laddered}


def next_rung(cluster: Cluster, node: Node, kinds: Collection[str], record: Repair) -> Rung | None:
    return record.first_rung or cluster.rules.repair.next_rung(kinds, record.attempts, offered(cluster, node))


class Escalation:
    def __init__(self, repair: RepairContext) -> None:
        self._repair = repair
        self._ctx = repair.ctx
        self._node = repair.node
        self._provider_backoff = Backoff(first=5.0, longest=60.0)

    def is_due(self) -> bool:
        record = self._repair.record
        return bool(self._confirmed() or record.first_rung or (record.suspected and self._node.agent))

    def has_no_ladder(self) -> bool:
        """All that is left fails a check for which no rung is known."""
        record, faults = self._repair.record, self._confirmed()
        return bool(faults) and not (kinds_of(self._ctx.cluster, self._node, faults) or record.suspected)

    def _confirmed(self) -> list[Check]:
        ctx, node, now, attempts = self._ctx, self._node, self._ctx.clock.now(), self._repair.record.attempts
        since = max((each.ended_at or 0.0 for each in attempts if not each.failure), default=0.0)
        confirmed = [fault for fault, left in time_to_confirm(node, ctx.cluster.rules, since, now).items() if not left]
        if self._repair.automatic:
            return confirmed
        ordered_at = ctx.operation.accepted.clock
        untried = all((each.ended_at or now) < ordered_at for each in attempts)

        def is_meant(fault: Check) -> bool:
            """A person has confirmed the faults that they saw. One that came later has to last, as for automation."""
            if node.watch.failing_for(fault.name, now) >= now - ordered_at:
                return untried or fault in confirmed
            waits = 0 < responses.delay(fault, node, node.intent, ctx.cluster.rules, now).left < math.inf
            return fault in confirmed and not (waits and untried)

        return list(filter(is_meant, node.verdict.faults))

    async def prepare(self) -> None:
        """Choose the rung, wait until it may run, and store the attempt."""
        repair, node, record, faults = self._repair, self._node, self._repair.record, self._confirmed()
        allowed = [
            each for each in faults if not self._ctx.gate.refusal(node, repair.request(Verb.REPAIR, [each.name]))
        ]
        by_check, evidence = kinds_of(self._ctx.cluster, node, allowed), repair.evidence(faults)
        kinds = {*by_check.values(), *record.suspected}
        if (asked := record.first_rung) and not await self._is_on_offer(asked):
            return None
        if rung := next_rung(self._ctx.cluster, node, kinds, record):
            why = several(evidence) if evidence else Ladder.PERSON_ASKED()
            answered = [check for check, kind in by_check.items() if rung in repair.rules.ladder(kind)]
            request = repair.request(_VERBS[rung], answered)
            return await self._prepare(rung, request, tuple(sorted(kinds or [ladders.ASKED_FOR])), why)
        tried = any(kinds & set(each.faults) for each in record.attempts)
        why = _what_was_tried(record, faults) if tried else Ladder.NO_RUNG_ON_OFFER()
        return await repair.give_up(several([*evidence, why]), for_good=tried or bool(record.suspected))

    async def _is_on_offer(self, rung: Rung) -> bool:
        if rung in offered(self._ctx.cluster, self._node):
            self._repair.end_stall(rung, Ladder.NOT_ON_OFFER.code)
            return True
        if self._node.verdict.agent is AgentState.UNHEARD:
            await self._repair.wait(
                Asking.ACTION_IS_NEXT(action=rung, why=Ladder.AGENT_CANNOT_BE_HEARD()), blocked=True
            )
        else:
            await self._stall(rung, Ladder.NOT_ON_OFFER(), Ladder.NOT_ON_OFFER.code)
        return False

    async def _prepare(self, rung: Rung, request: Request, kinds: tuple[str, ...], why: Reason) -> None:
        repair, gate = self._repair, self._ctx.gate
        evicts = needs_drain(request.verb) and not gate.refusal(self._node, repair.request(Verb.EVICT))
        if evicts and not repair.record.drained:
            await self._ctx.edit(repair.note_drain)
        if not await repair.may(rung, request):
            stuck = repair.drain.state.level is Drained.STUCK and not gate.refusal(self._node, request)
            if stuck and rung is Rung.RESET_GPU:  # so that the ladder gets on to the reboot
                await self._skip(self._attempt(rung, kinds), why, Ladder.WORK_IS_STUCK())
        elif rung not in ladders.RESTARTS and collection.is_due(self._ctx):
            await collection.collect(self._ctx)  # it takes minutes, so the next turn chooses and asks again
        elif rung is Rung.REPLACE:
            await self._replace(self._attempt(rung, kinds), why)
        elif rung is Rung.POWER_CYCLE:
            await self._power_cycle(kinds, why)
        else:
            await self._ctx.edit(lambda draft: self._store(draft, self._attempt(rung, kinds), why))

    def _attempt(self, rung: Rung, kinds: tuple[str, ...]) -> Attempt:
        deadline = self._ctx.clock.now() + self._repair.rules.limits(rung).deadline
        return Attempt(rung, kinds, address(self._node, rung, deadline))

    def _store(self, draft: Draft, attempt: Attempt, why: Reason) -> None:
        event = EventKind.REPAIR_ATTEMPT(node=self._node.name, rung=attempt.rung, why=why)
        self._repair.change_in(draft, lambda record: repairs.attempt(record, attempt), event)
        retest(draft, self._node, self._ctx.actor)

    async def _skip(self, attempt: Attempt, why: Reason, obstacle: Reason) -> None:
        def skip(draft: Draft) -> None:
            self._store(draft, attempt, why)
            self._conclude(draft, attempt.rung, Ladder.NOT_RUN(why=obstacle))

        await self._ctx.edit(skip)

    async def _stall(self, rung: Rung, why: Reason, key: str = "") -> None:
        await self._repair.stall(rung, why, self._repair.rules.limits(rung).deadline, key)

    async def _power_cycle(self, kinds: tuple[str, ...], why: Reason) -> None:
        """Neither a provider nor a BMC can tell a repeat from a new call, so a resumed attempt only waits."""
        repair, ctx, node, rung = self._repair, self._ctx, self._node, Rung.POWER_CYCLE
        if rung not in offered(ctx.cluster, node):  # since the rung was chosen
            return None
        bmc = power.bmc_of(ctx.cluster, node)
        try:
            cycle = await (power.through_bmc(ctx.cluster, node, bmc) if bmc else ctx.provider.power_cycle_of(node))
        except ProviderError as error:
            return await self._cannot_power_cycle(error, bmc.address if bmc else None)
        # While the machine was being looked for, it may have come back or been claimed, and its drain has grown old.
        while self.is_due() and (refusal := await repair.drain.check(repair.request(Verb.REBOOT))):
            if not refusal.is_a(Refusal.NOT_DRAINED):
                return None
            repair.drain.give_up_if_blocked()
            await ctx.pause()
        if not self.is_due():
            return None
        attempt = self._attempt(rung, kinds)
        if cycle is None:
            return await self._skip(attempt, why, Ladder.MACHINE_NOT_LISTED(provider=ctx.provider.spec.name))
        await ctx.edit(lambda draft: self._store(draft, attempt, why))
        try:
            await cycle.perform(ctx.gate, node, repair.request(Verb.REBOOT), repair.drain.state)
        except Refused as error:
            await self._withdraw(error.reason)
            await asyncio.sleep(self._provider_backoff.next_delay())
        except ProviderError as error:  # it may have done the work all the same
            await self.remediate(quoted(error, 500))
        return None

    async def _cannot_power_cycle(self, error: ProviderError, bmc: str | None) -> None:
        if bmc:
            why = Ladder.BMC_FAILED(address=bmc, error=str(error))
        else:
            why = Ladder.CANNOT_LIST(provider=self._ctx.provider.spec.name, error=str(error))
        if isinstance(error, BmcMisconfigured):
            return await self._repair.ask_a_person(why)
        await self._stall(Rung.POWER_CYCLE, why)
        needs_person = self._repair.record.phase.needs_person
        return await asyncio.sleep(0.0 if needs_person else self._provider_backoff.next_delay())

    async def _replace(self, attempt: Attempt, why: Reason) -> None:
        async def begin(draft: Draft) -> Operation:
            child = await replacement.begin(draft, self._ctx)
            self._store(draft, replace(attempt, errand=replace(attempt.errand, id=child.id)), why)
            return child

        try:
            await self._ctx.start_child(begin)
        except Refused as error:  # by what the pool is busy with, so that a queue that moves does not run out
            await self._stall(attempt.rung, error.reason, str(error.reason.fields.get("operation")))

    async def remediate(self, said: Reason | None = None) -> Done | None:
        """See the stored attempt through. Returns only if the node has been replaced."""
        repair, ctx, attempt = self._repair, self._ctx, self._repair.record.attempts[-1]
        repair.end_stalls()
        try:
            if attempt.rung is Rung.REPLACE:
                ending = await replacement.supervise(ctx, attempt.errand)
                if ending.state is OperationState.SUCCEEDED:
                    return Done(ending.cause)
                failure: Reason | None = ending.cause
            elif attempt.rung is Rung.POWER_CYCLE:
                failure = await wait_for_boot(ctx, attempt.errand, said)
            else:
                failure = await act(ctx, attempt.errand, repair.request(_VERBS[attempt.rung]), repair.drain)
        except Withheld as error:
            await self._withdraw(error.reason)
            return None
        failure = failure or await wait_for_health(
            ctx, attempt.errand.deadline, repair.rules.limits(attempt.rung).settle
        )
        await ctx.edit(lambda draft: self._conclude(draft, attempt.rung, failure))
        repair.drain = ChildDrain(ctx, self._node, repair.hold)  # what was seen before the action says nothing now
        return None

    def _conclude(self, draft: Draft, rung: Rung, failure: Reason | None) -> None:
        event = (EventKind.REPAIR_FAILED if failure else EventKind.REPAIR_WORKED)(
            node=self._node.name, rung=rung, why=failure
        )
        self._repair.change_in(draft, lambda record: repairs.conclude_attempt(record, failure, draft.now.clock), event)
        if failure and draft.intent(self._node).stage is Stage.DESTROYING:  # the gate allows no further rung
            self._repair.give_up_in(draft, Ladder.NOT_REPLACED(why=failure), for_good=True, then_drain=False)

    async def _withdraw(self, why: Reason) -> None:
        *earlier, last = self._repair.record.attempts
        is_first = all((each.ended_at or 0.0) < self._ctx.operation.accepted.clock for each in earlier)
        asked_for = last.rung if is_first and self._ctx.params.rung is last.rung else None
        event = EventKind.REPAIR_WITHHELD(node=self._node.name, rung=last.rung, why=why)
        await self._repair.change(lambda record: repairs.withdraw_attempt(record, asked_for), event)


def _what_was_tried(record: Repair, faults: Sequence[Check]) -> Reason:
    def result(failure: Reason | None) -> Reason:
        if failure and failure.is_a(Health.FAILING) and failure.fields["checks"] == failing(faults).fields["checks"]:
            return Ladder.NO_CHANGE()
        return failure or Ladder.RELAPSED()

    return Ladder.LADDER_USED_UP(
        attempts=[Ladder.TRIED(rung=each.rung, why=result(each.failure)) for each in record.attempts]
    )
