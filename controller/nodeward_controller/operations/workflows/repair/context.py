"""One node's repair while it runs: what its phases share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import ClaimKind, OperationState
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.claims import claims_on
from nodeward_controller.model.gate import SPARES_WORK, Refusal, Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATION, REPAIR_HOLD, Repair
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy import responses
from nodeward_controller.model.reasons import Code, Reason, several
from nodeward_controller.model.repair import repairs
from nodeward_controller.model.repair.ladders import RepairRules
from nodeward_controller.model.repair.repairs import RepairRecord
from nodeward_controller.operations.context import OperationContext
from nodeward_controller.operations.steps.agent_requests import Asking
from nodeward_controller.operations.steps.child_drain import ChildDrain
from nodeward_controller.operations.steps.health import failing


class Stall(Code):
    COULD_NOT_BEGIN = "{step} could not begin within {patience:duration}: {why}"


class RepairContext:
    """All that must outlast the controller is in `record`."""

    def __init__(self, ctx: OperationContext[orders.Repair]) -> None:
        self.ctx = ctx
        self.node = ctx.node
        self.hold = ctx.operation.hold or REPAIR_HOLD
        self.automatic = ctx.actor == AUTOMATION
        self.drain = ChildDrain(ctx, self.node, self.hold)
        self._stalled_since: dict[str, float] = {}
        self._spared_for = 0.0

    @property
    def rules(self) -> RepairRules:
        return self.ctx.cluster.rules.repair

    @property
    def record(self) -> Repair:
        return self.ctx.node.intent.repair or Repair()

    def request(self, verb: Verb, checks: Collection[str] = ()) -> Request:
        intent = self.node.intent
        holds = (claim.key for claim in claims_on(self.node, intent) if claim.kind is ClaimKind.HOLD)
        overrides = () if self.automatic else (*holds, *intent.overridden_claims)
        return Request(verb, self.ctx.actor, checks, overrides=overrides)

    def evidence(self, faults: Sequence[Check]) -> list[Reason]:
        return list(filter(None, [failing(faults) if faults else None, self.record.suspicion]))

    async def may(self, step: str, request: Request) -> bool:
        """Ask the gate. Unless it says yes, wait a moment for the drain or for whatever else is in the way."""
        if (refusal := await self.drain.check(request)) is None:
            return True
        if refusal.is_a(Refusal.NOT_DRAINED):
            self.drain.give_up_if_blocked()
            await self.ctx.pause()
        elif refusal.is_a(Refusal.NOT_CLOSED):
            obstacles = self.ctx.reconciler.obstacles(self.node)
            await self.stall(step, several(obstacles or [refusal]), self.rules.blocked_drain_deadline)
        elif refusal.is_a(*SPARES_WORK):
            await self._spare_work(step, refusal)
        else:
            await self.wait(Asking.ACTION_IS_NEXT(action=step, why=refusal), blocked=True)
        return False

    async def _spare_work(self, step: str, why: Reason) -> None:
        """Nothing is wrong with that, but a fault that flaps, or a pod that never ends, would make it last for ever."""
        evict_after, began = why.fields.get("evict_after"), self.ctx.clock.now()
        patience = self.rules.blocked_drain_deadline + (evict_after if isinstance(evict_after, float) else 0.0)
        self.ctx.report(Asking.ACTION_IS_NEXT(action=step, why=why), blocked=self._spared_for >= patience)
        await self.ctx.pause()
        self._spared_for += self.ctx.clock.now() - began

    async def wait(self, cause: Reason, *, blocked: bool = False) -> None:
        """For what ends by itself, or is someone's choice. No deadline runs meanwhile."""
        self.end_stalls()
        self.drain.restart_patience()
        self.ctx.report(cause, blocked=blocked)
        await self.ctx.pause()

    async def stall(self, step: str, why: Reason, patience: float, key: str = "") -> None:
        """Wait for what is out of order, and in the end ask a person: a step that never began is no reason to climb.

        The patience starts again with each new `key`.
        """
        now = self.ctx.clock.now()
        if now - self._stalled_since.setdefault(step + key, now) < patience:
            self.ctx.report(Asking.ACTION_IS_NEXT(action=step, why=why), blocked=True)
            return await self.ctx.pause()
        return await self.ask_a_person(Stall.COULD_NOT_BEGIN(step=step, patience=patience, why=why))

    async def ask_a_person(self, obstacle: Reason) -> None:
        faults = self.node.verdict.faults
        hidden = bool(self.record.suspected) or not faults  # so no check could show that the trouble has passed
        await self.give_up(several([*self.evidence(faults), obstacle]), for_good=hidden)

    def end_stall(self, step: str, key: str) -> None:
        self._stalled_since.pop(step + key, None)

    def end_stalls(self) -> None:
        self._stalled_since.clear()

    async def give_up(self, why: Reason, *, for_good: bool, then_drain: bool = True) -> None:
        await self.ctx.edit(lambda draft: self.give_up_in(draft, why, for_good=for_good, then_drain=then_drain))

    def give_up_in(self, draft: Draft, why: Reason, *, for_good: bool, then_drain: bool) -> None:
        node = self.node
        draft.set_intent(node, repairs.give_up(draft.intent(node), why, for_good=for_good))
        needs_person = RepairRecord.NEEDS_PERSON(node=node.name, why=why)
        draft.record(EventKind.REPAIR_NEEDS_PERSON(node=node.name, why=needs_person), self.ctx.actor)
        if then_drain:
            self.leave_drain_to_policy(draft)

    def leave_drain_to_policy(self, draft: Draft) -> None:
        """Its own drain ends with it. The policy begins another, if and when a fault calls for one."""
        if self.automatic and not ((latest := self.drain.operation) and latest.state is OperationState.SUCCEEDED):
            draft.set_intent(self.node, responses.with_drain_started(draft.intent(self.node), started=False))

    def note_drain(self, draft: Draft) -> None:
        self.change_in(draft, lambda record: replace(record, drained=True))
        node, facts = self.node, draft.gate_facts
        draft.set_intent(
            node, responses.begin_drain(node, draft.intent(node), facts.rules, facts.set_mode, facts.now.clock)
        )

    async def change(self, change: Callable[[Repair], Repair], event: Reason | None = None) -> None:
        await self.ctx.edit(lambda draft: self.change_in(draft, change, event))

    def change_in(self, draft: Draft, change: Callable[[Repair], Repair], event: Reason | None = None) -> None:
        intent = draft.intent(self.node)
        draft.set_intent(self.node, replace(intent, repair=change(intent.repair or Repair())))
        if event:
            draft.record(event, self.ctx.actor)
