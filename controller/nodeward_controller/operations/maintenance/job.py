"""One node's repair while it runs: what the climb and the way back share."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nodeward_common.api.orders import Rung
from nodeward_common.api.resources import Mode, OperationState
from nodeward_common.durations import format_duration
from nodeward_common.text import one_line, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.gate import Authority
from nodeward_controller.model.intent import AUTOMATION, Repair
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy import decisions, windows
from nodeward_controller.model.repair import ladders, repairs
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Run
from nodeward_controller.operations.maintenance.vacating import Vacancy, Vacating
from nodeward_controller.operations.maintenance.workshop import Workshop


class Job:
    """All that must outlast the controller is in `record`."""

    def __init__(self, shop: Workshop, run: Run) -> None:
        self.shop = shop
        self.run = run
        self.clock = run.cluster.clock
        self.rules = run.cluster.rules.repair
        self.name, self.actor = run.operation.subject, run.operation.actor
        self.hold = str(run.operation.order["hold"])
        self.automatic = self.actor == AUTOMATION
        self.authority = Authority(self.actor, Mode.REPAIR if self.automatic else Mode.OBSERVE)
        self.vacating = Vacating(shop, run, self.hold)
        self._stalled_since: dict[str, float] = {}

    @property
    def record(self) -> Repair:
        return self.run.node.intent.repair or Repair()

    def evidence(self, faults: Sequence[Check]) -> str:
        return one_line(some(filter(None, [*map(str, faults), self.record.suspicion]), 3, "; "), 1000)

    def objection(self, node: Node, authority: Authority) -> str | None:
        if objection := self.shop.gate.objection(node, authority):
            return objection
        if self.automatic and (holds := node.intent.personal_holds):
            return f"it also has the hold {holds[0]}, and automation does nothing to a node that a person holds"
        return None

    def obstacle(self, rung: Rung | None, authority: Authority) -> str | None:
        node, cluster = self.run.node, self.run.cluster
        if objection := node.verdict.off_limits or self.objection(node, authority):
            return objection
        if self.automatic and rung in ladders.REBOOTS:
            return windows.wait_for(cluster.rules.windows(node.verdict.pool), self.clock.wall())
        return None

    async def is_ready_for(self, rung: Rung | None, authority: Authority) -> bool:
        """Asked before each copy of a request goes out. With no rung, it is for the validation."""
        if obstacle := self.obstacle(rung, authority):
            self.run.report(f"{rung or 'validation'} is next: {obstacle}", blocked=True)
            return False
        if rung in ladders.RESTARTS:
            return True
        vacancy = await self.vacating.look(about_to_act=True)
        return vacancy is Vacancy.EMPTY or (vacancy is Vacancy.STUCK and rung in ladders.REBOOTS)

    async def wait_for_drain(self) -> None:
        self.vacating.give_up_if_blocked()
        await self.run.pause()

    async def give_up(self, why: str, *, for_good: bool, drain: bool = True) -> None:
        run, latest = self.run, self.vacating.drain

        def give_up(draft: Draft) -> None:
            if not draft.unfinished(run.id):
                return
            intent = repairs.give_up(draft.intent(run.node), why, for_good=for_good)
            draft.set_intent(run.node, intent)
            message = f"{self.name} needs a person: {why}; {repairs.how_to_return(self.name)}"
            draft.record(decisions.NEEDS_PERSON, message, self.name, self.actor)
            emptied = latest is not None and latest.state is OperationState.SUCCEEDED
            if drain and self.automatic and not emptied and (hold := intent.hold(self.hold)):
                self.edit(draft, lambda record: replace(record, drained=True))
                records.begin_unattended_drain(draft, run.node, hold)

        await self.shop.editor.insist(give_up)

    async def wait(self, message: str, *, blocked: bool = False) -> None:
        """For what ends by itself, or is someone's choice. No deadline runs meanwhile."""
        self.move_on()
        self.run.report(message, blocked=blocked)
        await self.run.pause()

    async def stall(self, step: str, why: str, patience: float, cause: str = "") -> None:
        """Wait for what is out of order, and in the end ask a person: a step that never began is no reason to climb.

        The patience starts again with each new `cause`.
        """
        now = self.clock.now()
        if now - self._stalled_since.setdefault(step + cause, now) >= patience:
            faults = self.run.node.verdict.faults
            parts = self.evidence(faults), f"{step} could not begin within {format_duration(patience)}: {why}"
            hidden = bool(self.record.suspected) or not faults  # so no check could show that the trouble has passed
            return await self.give_up("; ".join(filter(None, parts)), for_good=hidden)
        self.run.report(f"{step} is next: {why}", blocked=True)
        return await self.run.pause()

    def end_stall(self, step: str, cause: str) -> None:
        self._stalled_since.pop(step + cause, None)

    def move_on(self) -> None:
        self._stalled_since.clear()

    async def change(self, change: Callable[[Repair], Repair]) -> None:
        await self.shop.editor.insist(lambda draft: self.edit(draft, change))

    def edit(self, draft: Draft, change: Callable[[Repair], Repair]) -> None:
        intent = draft.intent(self.run.node)
        if intent.repair and intent.repair.operation == self.run.id:  # another may have taken over in the same moment
            draft.set_intent(self.run.node, replace(intent, repair=change(intent.repair)))
