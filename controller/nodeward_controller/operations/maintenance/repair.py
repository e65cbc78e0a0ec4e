"""The steps of a repair: climb the ladder until the node is healthy, validate it, see it through probation.

Each turn looks at the node's stored record and what is seen now, and does the one thing that is due. So a repair
resumes anywhere, and follows a fault that changes or passes while it waits.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from nodeward_common.durations import format_duration
from nodeward_common.messages import Action, Outcome
from nodeward_common.orders import Rung
from nodeward_common.resources import Mode, OperationState
from nodeward_common.text import one_line, some
from nodeward_controller.fleet.editing import Draft
from nodeward_controller.fleet.gate import Authority
from nodeward_controller.fleet.supply import Supplier
from nodeward_controller.model import ladders, policy, repairs, windows
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import AUTOMATION, Attempt, Repair
from nodeward_controller.model.nodes import Node
from nodeward_controller.model.observations import Check
from nodeward_controller.model.operations import Kind
from nodeward_controller.model.rules import Rule
from nodeward_controller.operations import asking, holding, records
from nodeward_controller.operations.engine import Done, Failed, Recipe, Run
from nodeward_controller.operations.maintenance import power, replacing
from nodeward_controller.operations.maintenance.vacating import NotDrained, Vacancy, Vacating
from nodeward_controller.operations.maintenance.workshop import Workshop, wait_for_boot
from nodeward_controller.providers.base import ProviderError

_DOUBT_PATIENCE = 1800.0
_RETRY_LIST_AFTER = 10.0


def recipe(shop: Workshop) -> Recipe:
    return Recipe({"mend": lambda run: _Mending(shop, run).run(), "reopen": partial(_reopen, shop)})


def offered(node: Node, supplier: Supplier | None) -> set[Rung]:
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


async def _reopen(shop: Workshop, run: Run) -> Done:
    released = await holding.confirm_release(shop.reconciler, run)
    attempts = (run.node.intent.repair or Repair()).attempts
    rungs = [each.rung for each in attempts if (each.ended_at or 0.0) >= run.operation.accepted.clock]
    how = f"recovered after {', then '.join(rungs)}" if rungs else "it needed no repair"
    return replace(released, message=f"{how}; {released.message}")


class _Mending:
    def __init__(self, shop: Workshop, run: Run) -> None:
        self._shop = shop
        self._run = run
        self._clock = run.cluster.clock
        self._rules = run.cluster.rules.repair
        self._name, self._actor = run.operation.subject, run.operation.actor
        self._hold = str(run.operation.order["hold"])
        self._automatic = self._actor == AUTOMATION
        self._authority = Authority(self._actor, Mode.REPAIR if self._automatic else Mode.OBSERVE)
        self._vacating = Vacating(shop, run, self._hold)
        self._doubted_since: float | None = None

    @property
    def _record(self) -> Repair:
        return self._run.node.intent.repair or Repair()

    async def run(self) -> Done | None:
        run = self._run
        if self._name not in run.cluster.nodes and (replacements := run.children(Kind.REPLACE)):
            ended = await replacing.outcome(run, replacements[-1].id)
            if ended.state is not OperationState.SUCCEEDED:
                raise Failed(ended.message)
            return Done(ended.message)
        while self._record.operation == run.id:
            if self._record.given_up:
                raise Failed(
                    f"{self._name} needs a person: {self._record.given_up}; {repairs.how_to_return(self._name)}"
                )
            try:
                if done := await self._take_turn():
                    return done
            except NotDrained as error:
                await self._give_up(str(error), for_good=True, drain=False)
        return None

    async def _take_turn(self) -> Done | None:
        record, node, cluster = self._record, self._run.node, self._run.cluster
        if record.attempts and record.attempts[-1].ended_at is None:
            return await self._see_through(record.attempts[-1])
        mode = policy.mode_for(node.intent, node.verdict.pool, cluster.rules, cluster.set_mode)
        if self._automatic and not mode.allows(Mode.REPAIR):
            await self._stand_down(mode)
        elif node.verdict.off_limits:
            await self._wait(f"left alone, because {node.verdict.off_limits}", blocked=True)
        elif (faults := self._confirmed()) or record.first_rung or (record.suspected and asking.listening(node)):
            self._doubted_since = None
            await self._climb(faults)
        elif node.verdict.doubt:
            await self._wait_out(node.verdict.doubt)
        else:
            self._doubted_since = None
            await self._bring_back()
        return None

    # The ladder

    def _confirmed(self) -> list[Check]:
        node, now, attempts = self._run.node, self._clock.now(), self._record.attempts
        if not self._automatic and all(
            (each.ended_at or now) < self._run.operation.accepted.clock for each in attempts
        ):
            return list(node.verdict.faults)  # a person has confirmed them
        since = max((each.ended_at or 0.0 for each in attempts if not each.failure), default=0.0)
        return [
            fault
            for fault in node.verdict.faults
            if fault.fatal or not node.watch.confirmed_in(fault.name, self._rule(fault).confirm_after, since, now)
        ]

    def _rule(self, fault: Check) -> Rule:
        cluster = self._run.cluster
        return cluster.rules.rule(self._run.node.verdict.pool, fault.name, cluster.set_mode)

    async def _climb(self, faults: Sequence[Check]) -> None:
        node, record = self._run.node, self._record
        repairable = [fault for fault in faults if not self._automatic or self._rule(fault).mode.allows(Mode.REPAIR)]
        kinds = kinds_of(node, repairable) | set(record.suspected)
        evidence = one_line(some(filter(None, [*map(str, faults), record.suspicion]), 3, "; "), 1000)
        rungs = offered(node, self._shop.supplier)
        if record.first_rung and record.first_rung not in rungs:
            return await self._wait(f"{record.first_rung} is not on offer now", blocked=True)
        if rung := record.first_rung or self._rules.next_rung(kinds, record.attempts, rungs):
            return await self._prepare(rung, kinds or {ladders.ASKED_FOR}, evidence or "a person asked for it")
        tried = any(kinds & set(each.faults) for each in record.attempts)
        why = repairs.what_was_tried(record, evidence) if tried else "no rung of its ladder is on offer"
        return await self._give_up(f"{evidence}; {why}", for_good=tried or bool(record.suspected))

    async def _prepare(self, rung: Rung, kinds: Collection[str], evidence: str) -> None:
        """Wait until the rung may run, then store the attempt."""
        obstacle, skipped = self._obstacle(rung, self._authority), None
        if rung in ladders.RESTARTS:
            obstacle = obstacle or "; ".join(self._shop.reconciler.obstacles(self._run.node))
        elif (vacancy := await self._vacate(about_to_act=not obstacle)) is Vacancy.STUCK and rung is Rung.RESET_GPU:
            skipped = "work that will not end is stuck on the node"
        elif vacancy is Vacancy.OCCUPIED or (vacancy is Vacancy.STUCK and rung not in ladders.REBOOTS):
            return await self._wait_for_drain()
        if obstacle:
            return await self._wait(f"{rung} is next: {obstacle}", blocked=True)
        errand = asking.address(self._run.node, rung, self._clock.now() + self._rules.limits(rung).deadline)
        attempt = Attempt(rung, tuple(sorted(kinds)), errand)
        if rung is Rung.REPLACE:
            return await self._begin_replacement(attempt, evidence)
        if rung is Rung.POWER_CYCLE:
            return await self._power_cycle(attempt, evidence)
        await self._shop.editor.insist(partial(self._note_attempt, attempt, evidence))
        return await self._conclude(skipped, ran=False) if skipped else None

    def _obstacle(self, rung: Rung | None, authority: Authority) -> str | None:
        node, cluster = self._run.node, self._run.cluster
        if objection := node.verdict.off_limits or self._shop.gate.objection(node, authority):
            return objection
        if self._automatic and (hold := node.intent.personal_hold):
            return f"it also has the hold {hold}, and automation does nothing to a node that a person holds"
        if self._automatic and rung in ladders.REBOOTS:
            return windows.wait_for(cluster.rules.windows(node.verdict.pool), self._clock.wall())
        return None

    async def _vacate(self, *, about_to_act: bool) -> Vacancy:
        if not self._record.drained:
            await self._change(lambda record: replace(record, drained=True))
        return await self._vacating.look(about_to_act=about_to_act)

    async def _wait_for_drain(self) -> None:
        self._vacating.give_up_if_blocked()
        await self._run.pause()

    def _note_attempt(self, attempt: Attempt, evidence: str, draft: Draft) -> None:
        self._edit(draft, lambda record: repairs.attempt(record, attempt))
        draft.record("repair.attempt", f"trying {attempt.rung} on {self._name}: {evidence}", self._name, self._actor)

    async def _power_cycle(self, attempt: Attempt, evidence: str) -> None:
        """Nothing on the provider's side tells a repeat from a new call, so a resumed attempt only waits."""
        shop, run = self._shop, self._run
        assert shop.supplier
        try:
            machine = await power.find(shop.supplier, run.cluster.name, run.node)
        except ProviderError as error:
            run.report(f"{attempt.rung} is next: {error}", blocked=True)
            return await asyncio.sleep(_RETRY_LIST_AFTER)
        if not (self._record.first_rung or self._record.suspected or self._confirmed()):
            return None  # it came back while the provider was listing
        await shop.editor.insist(partial(self._note_attempt, attempt, evidence))
        if machine is None:
            return await self._conclude(f"{shop.supplier.name} does not list its machine", ran=False)
        try:
            await power.reboot(shop.gate, shop.supplier, run.cluster.name, run.node, machine, self._authority)
        except Refused as error:
            return await self._conclude(str(error), ran=False)
        except ProviderError as error:  # it may have done the work all the same
            await self._see_through(attempt, str(error))
        return None

    async def _begin_replacement(self, attempt: Attempt, evidence: str) -> None:
        def begin(draft: Draft) -> None:
            child = replacing.begin(draft, self._run, self._shop.supplier, evidence)
            self._note_attempt(replace(attempt, errand=replace(attempt.errand, id=child.id)), evidence, draft)

        try:
            await self._shop.editor.insist(begin)
        except Refused as error:
            await self._wait(f"{attempt.rung} is next: {error}", blocked=True)

    async def _see_through(self, attempt: Attempt, said: str = "") -> Done | None:
        shop, run, errand = self._shop, self._run, attempt.errand
        if attempt.rung is Rung.REPLACE:
            ended = await replacing.supervise(shop, run, errand, self._authority)
            if ended.state is OperationState.SUCCEEDED:
                return Done(ended.message)
            failure: str | None = ended.message
        elif attempt.rung is Rung.POWER_CYCLE:
            failure = await wait_for_boot(run, errand, said)
        else:
            failure = await shop.act(run, errand, self._authority, partial(self._is_ready_for, attempt.rung))
        settle = self._rules.limits(attempt.rung).settle
        await self._conclude(failure or await shop.wait_for_health(run, errand.deadline, settle))
        return None

    async def _is_ready_for(self, rung: Rung | None) -> bool:
        """Asked before each copy of a request goes out. With no rung, it is for the validation."""
        if rung in ladders.RESTARTS:
            return True
        vacancy = await self._vacating.look(about_to_act=True)
        return vacancy is Vacancy.EMPTY or (vacancy is Vacancy.STUCK and rung in ladders.REBOOTS)

    async def _conclude(self, failure: str | None, *, ran: bool = True) -> None:
        failure = failure if ran else f"not run: {failure}"

        def conclude(draft: Draft) -> None:
            rung = self._record.attempts[-1].rung
            self._edit(draft, lambda record: repairs.conclude_attempt(record, failure, draft.now.clock))
            if failure:
                draft.record("repair.failed", f"{rung} did not mend {self._name}: {failure}", self._name, self._actor)
            else:
                draft.record("repair.worked", f"{self._name} passes its checks after {rung}", self._name, self._actor)

        await self._shop.editor.insist(conclude)
        if ran:  # what was seen of the node before the action says nothing now
            self._vacating = Vacating(self._shop, self._run, self._hold)

    # The way back

    async def _wait_out(self, doubt: str) -> None:
        """What cannot be measured is no reason to climb, but somebody has to know of it."""
        now = self._clock.now()
        if self._doubted_since is None or not self._run.cluster.around.feed.alive:
            self._doubted_since = now
        if now - self._doubted_since >= _DOUBT_PATIENCE:
            await self._give_up(f"for {format_duration(_DOUBT_PATIENCE)}, {doubt}", for_good=False)
        await self._wait(f"probation has not begun, because {doubt}")

    async def _bring_back(self) -> None:
        run, record = self._run, self._record
        node, cluster, agent = run.node, run.cluster, run.node.presence.latest
        epoch = agent.summary.latch_epoch if agent else None
        if self._automatic and (latched := policy.still_latched(self._name, node.intent.episode, epoch)):
            return await self._wait(latched, blocked=True)
        if record.validated_at is None:
            return await self._validate()
        probation = policy.probation(node.intent.episode, node.verdict.pool, cluster.rules)
        left = max(node.watch.healthy_since or 0.0, record.validated_at) + probation - self._clock.now()
        if left > 0:
            tenths = math.ceil(
                10 * left / (probation or left)
            )  # so that whoever follows it gets ten lines, not hundreds
            return await self._wait(policy.on_probation(tenths * probation / 10, probation))
        return await self._shop.editor.insist(partial(self._release, probation))

    async def _validate(self) -> None:
        shop, run, record = self._shop, self._run, self._record
        report = asking.last_report(run.node)
        applies = record.drained and report is not None and Action.VALIDATE in report.actions
        # A trip stops new repairs, and lets those that are done return.
        authority = replace(self._authority, needs=Mode.DRAIN) if self._automatic else self._authority
        if record.validation:
            receipt = await shop.agents.ask(run, record.validation, authority, partial(self._is_ready_for, None))
            return await self._judge(receipt.outcome, one_line(receipt.message, 500))
        if applies and (obstacle := self._obstacle(None, authority)):
            return await self._wait(f"validation is next: {obstacle}", blocked=True)
        if applies and await self._vacating.look(about_to_act=False) is not Vacancy.EMPTY:
            return await self._wait_for_drain()
        if (report and not await shop.measure(run)) or run.node.verdict.doubt:
            return await run.pause()
        if not applies:
            return await self._change(lambda record: replace(record, validated_at=self._clock.now()))
        errand = asking.address(run.node, Action.VALIDATE, self._clock.now() + self._rules.validate_deadline)
        return await self._change(lambda record: replace(record, validation=errand))

    async def _judge(self, outcome: Outcome, said: str) -> None:
        if outcome is Outcome.UNKNOWN:
            return await self._give_up(f"it could not be validated: {said}", for_good=True)

        def store(draft: Draft) -> None:
            record = replace(self._record, validation=None)
            if outcome is Outcome.SUCCEEDED:
                kind, message = "repair.validated", f"{self._name} has passed validation" + (said and f": {said}")
                record = replace(record, validated_at=draft.now.clock)
            else:
                kind, message = "repair.rejected", f"{self._name} has failed validation: {said}"
                # The last rung did not cure it after all, so the climb goes on from there.
                last = record.attempts[-1].faults if record.attempts else ()
                suspected = tuple(fault for fault in last if fault != ladders.ASKED_FOR) or (ladders.VALIDATION,)
                record = replace(record, suspected=suspected, suspicion=f"validation failed: {said}")
            self._edit(draft, lambda _: record)
            draft.record(kind, message, self._name, self._actor)

        return await self._shop.editor.insist(store)

    def _release(self, probation: float, draft: Draft) -> None:
        node = self._run.node
        if node.verdict.doubt is None and draft.unfinished(self._run.id):
            draft.set_intent(node, repairs.finish(draft.intent(node), self._hold, self._actor, draft.now.clock))
            message = f"released the hold {self._hold} on {self._name}: healthy for {format_duration(probation)}"
            draft.record("hold.released", message, self._name, self._actor)
            records.cancel_for_hold(draft, [self._name], self._hold, "the node has recovered", but=self._run.id)

    # Other endings

    async def _give_up(self, why: str, *, for_good: bool, drain: bool = True) -> None:
        run, latest = self._run, self._vacating.drain

        def give_up(draft: Draft) -> None:
            if not draft.unfinished(run.id):
                return
            intent = repairs.give_up(draft.intent(run.node), why, for_good=for_good)
            draft.set_intent(run.node, intent)
            message = f"{self._name} needs a person: {why}; {repairs.how_to_return(self._name)}"
            draft.record(policy.NEEDS_PERSON, message, self._name, self._actor)
            emptied = latest is not None and latest.state is OperationState.SUCCEEDED
            if drain and self._automatic and not emptied and (hold := intent.hold(self._hold)):
                self._edit(draft, lambda record: replace(record, drained=True))
                records.begin_unattended_drain(draft, run.node, hold)

        await self._shop.editor.insist(give_up)

    async def _stand_down(self, mode: Mode) -> None:
        why = f"automation is now in {mode} mode"
        if self._record.suspected:  # no check shows this fault, so probation alone must not end the hold
            return await self._give_up(f"{self._record.suspicion}, and {why}", for_good=True, drain=False)

        def stand_down(draft: Draft) -> None:
            self._edit(draft, lambda record: replace(record, operation=None))
            records.cancel(draft, why, lambda each: each.id == self._run.id)

        return await self._shop.editor.insist(stand_down)

    async def _wait(self, message: str, *, blocked: bool = False) -> None:
        self._run.report(message, blocked=blocked)
        await self._run.pause()

    async def _change(self, change: Callable[[Repair], Repair]) -> None:
        await self._shop.editor.insist(lambda draft: self._edit(draft, change))

    def _edit(self, draft: Draft, change: Callable[[Repair], Repair]) -> None:
        intent = draft.intent(self._run.node)
        if intent.repair and intent.repair.operation == self._run.id:  # another may have taken over in the same moment
            draft.set_intent(self._run.node, replace(intent, repair=change(intent.repair)))
