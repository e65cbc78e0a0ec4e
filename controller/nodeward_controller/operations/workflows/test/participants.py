"""The nodes of a test while it runs: keeping each held and empty, and leaving out one that no longer can be."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import replace
from typing import NoReturn, Self

from nodeward_common.api.orders import DrainOptions
from nodeward_common.api.resources import AgentState, Progress
from nodeward_controller.bulk import kept
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.fleet.occupancy import workloads_on
from nodeward_controller.model.gate import DRAIN_KEEPS_FOR, Drained, DrainState, Refusal, Request
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.nodes.status import NodeCause
from nodeward_controller.model.operations import Operation, OperationCause
from nodeward_controller.model.reasons import Code, Reason, about, several, several_of
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.state import Run
from nodeward_controller.operations.context import NodeContext, steps_together
from nodeward_controller.operations.steps.agent_requests import Asking
from nodeward_controller.operations.steps.child_drain import ChildDrain, Draining, NotDrained
from nodeward_controller.operations.steps.schedulers import Shown
from nodeward_controller.operations.workflows.test import holds
from nodeward_controller.operations.workflows.test.params import KIND, TestContext, TestParams
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import gather_in_turns, in_batches, in_turns

_LOOK_EVERY = 0.5
_WORK_ON_A_NODE = (KIND, "repair", "maintain", "replace")
_MOST_WORKLOADS = 1000


class Unavailable(Code):
    TEST_NOT_OFFERED = "its agent's config has no test {test}"
    OTHER_KIND_OF_TEST = "its agent's config and the others' disagree on whether {test} is a test of a pair"
    IN_OTHER_OPERATION = "{kind} {operation} is at work on it"
    HAS_WORK = "it runs {workloads:list=3}"


async def at_work(draft: Draft) -> dict[str, list[Operation]]:
    """By node, the operations that act on the machine itself."""
    found: dict[str, list[Operation]] = {}
    async for each in in_turns(it for kind in _WORK_ON_A_NODE for it in draft.unfinished_of_kind(kind)):
        async for names in in_batches(() if each.gathers else each.nodes):
            for name in names:
                found.setdefault(name, []).append(each)
    return found


def why_unable(node: Node, params: TestParams) -> Reason | None:
    if not required.offers(node, params.test):
        return Unavailable.TEST_NOT_OFFERED(test=params.test)
    differs = not params.job and required.needs_partner(node, params.test) != params.pair
    return Unavailable.OTHER_KIND_OF_TEST(test=params.test) if differs else None


class Participant:
    """One node. Unlike a drain, it evicts only for a person or a repair, and only if it finds work there."""

    def __init__(self, whole: TestContext, params: TestParams, node: Node) -> None:
        self.ctx = NodeContext(whole, node)
        self.node = node
        self.request = params.request(whole.actor, node.name)
        self.state = DrainState()
        self.unfit: Reason | None = None
        self._params = params
        self._hold = params.hold_on(node.name)
        self._evicts = params.is_parents(node.name) or (whole.actor != AUTOMATION and node.name not in params.partners)
        self._drain: ChildDrain | None = None

    async def get_ready(self) -> None:
        while not self.unfit:
            if obstacle := await self.check(self.request) if self.node.agent else Doubt.AGENT_NOT_REPORTING():
                if not obstacle.is_a(Refusal.NOT_DRAINED):
                    self.ctx.report(Asking.ACTION_IS_NEXT(action=self._params.test, why=obstacle), blocked=True)
                await self.ctx.pause()
            else:
                self.ctx.cause = None
                return

    async def check(self, request: Request) -> Reason | None:
        gate, node = self.ctx.gate, self.node
        if node.agent and (unable := why_unable(node, self._params)):
            self.unfit = unable
        if refusal := self.unfit or gate.refusal(node, request):
            return refusal
        if self.ctx.clock.now() - self.state.as_of > DRAIN_KEEPS_FOR / 2 or self.ctx.reconciler.obstacles(node):
            try:
                self.state = await self._look()
            except SchedulerError as error:
                return Shown.CALL_FAILED(error=str(error))
            except NotDrained as error:
                self.unfit = error.reason
        return self.unfit or gate.refusal(node, request, self.state)

    def why_lost(self, others: Iterable[Operation]) -> Reason | None:
        node = self.node
        if node.retired:
            return OperationCause.NODE_RETIRED(node=node.name)
        if not node.intent.hold(self._hold):
            return Draining.HOLD_LOST(hold=self._hold)
        if other := next((each for each in others if each.id != self.ctx.id), None):
            return Unavailable.IN_OTHER_OPERATION(kind=other.kind, operation=other.id)
        if node.verdict.agent is AgentState.SILENT:
            return NodeCause.AGENT_SILENT()
        refusal = self.ctx.gate.refusal(node, self.request)
        return None if refusal == Refusal.MAYBE_TWINS() else refusal  # which passes, after any restart of an agent

    async def _look(self) -> DrainState:
        """Closed first, then empty, both read afresh."""
        ctx, node = self.ctx, self.node
        for scheduler in () if ctx.reconciler.obstacles(node) else ctx.cluster.schedulers_of(node):
            await scheduler.reread(node.name)
        if obstacles := ctx.reconciler.obstacles(node):
            ctx.report(several(obstacles))
            return DrainState()
        if not (self._drain and self._drain.operation and not self._drain.operation.finished):
            (found,) = await workloads_on(ctx.cluster, [node], DrainOptions())
            if not (work := [str(each) for each in found if each.is_work]):
                return DrainState() if ctx.reconciler.obstacles(node) else DrainState(Drained.EMPTY, ctx.clock.now())
            if not self._evicts:
                raise NotDrained(Unavailable.HAS_WORK(workloads=work))
        self._drain = self._drain or ChildDrain(ctx, node, self._hold)
        await self._drain.check(self.request)
        self._drain.give_up_if_blocked()
        return self._drain.state


class Participants(dict[str, Participant]):
    def __init__(self, ctx: TestContext) -> None:
        self.params = ctx.params
        self.doing: Reason | None = None
        self.progress = Progress()
        self._ctx = ctx

    @classmethod
    async def of(cls, ctx: TestContext) -> Self:
        nodes = cls(ctx)
        async for name in in_turns(ctx.operation.nodes):
            nodes[name] = Participant(ctx, nodes.params, ctx.cluster.record_of(name))
        return nodes

    @property
    def left_out(self) -> Collection[str]:
        return self._ctx.operation.test.left_out.keys()

    async def present(self) -> list[Participant]:
        left_out = self.left_out
        return await kept(self.values(), lambda each: each.node.name not in left_out)

    @contextlib.asynccontextmanager
    async def awake(self) -> AsyncIterator[None]:
        stacks: list[contextlib.ExitStack] = []
        with contextlib.ExitStack() as whole:  # for what is left if it is cancelled between two batches
            try:
                async for names in in_batches(list(self)):
                    stacks.append(stack := whole.enter_context(contextlib.ExitStack()))
                    for name in names:
                        stack.enter_context(self[name].ctx.woken_by(name))
                        if len(self) > 1:  # or the engine wakes it
                            stack.enter_context(self._ctx.woken_by(name))
                yield
            finally:
                async for (stack,) in in_batches(stacks, 1):
                    stack.close()

    @contextlib.asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        async with self.awake(), steps_together() as tasks:
            supervisor = tasks.create_task(self._supervise())
            yield
            supervisor.cancel()

    async def get_ready(self) -> None:
        """Until each is held and empty, or left out."""
        await gather_in_turns(Participant.get_ready, await self.present())
        await self._leave_out_the_unfit()

    async def give_back(self, draft: Draft, names: Iterable[str]) -> None:
        async for name in in_turns(names):
            holds.release(draft, self[name].node, self.params.own_hold, self._ctx.actor)

    async def give_back_unless_running(self, draft: Draft, names: Iterable[str], runs: Iterable[Run]) -> None:
        """The others go once their runs have stopped."""
        running = {name async for run in in_turns(runs) for name in run.nodes}
        await self.give_back(draft, await kept(names, lambda name: name not in running))

    async def _supervise(self) -> NoReturn:
        while True:
            if watched := await kept(await self.present(), lambda each: not self.params.is_parents(each.node.name)):
                others = await at_work(Draft(self._ctx.cluster))
                async for each in in_turns(watched):
                    each.unfit = each.unfit or each.why_lost(others.get(each.node.name, ()))
            await self._leave_out_the_unfit()
            await self._report()
            await asyncio.sleep(_LOOK_EVERY * (1 + len(self) / 500))

    async def _leave_out_the_unfit(self) -> None:
        async def leave_out(draft: Draft) -> None:
            test = draft.update(ctx.id, lambda it: replace(it, test=it.test.without(unfit))).test
            await self.give_back_unless_running(draft, unfit, test.runs)

        ctx = self._ctx
        if unfit := {each.node.name: each.unfit async for each in in_turns(await self.present()) if each.unfit}:
            await ctx.edit(leave_out)

    async def _report(self) -> None:
        blocked, moving = list[tuple[Participant, Reason]](), list[tuple[Participant, Reason]]()
        async for each in in_turns(await self.present()):
            if cause := each.ctx.cause:
                (blocked if each.ctx.blocked else moving).append((each, cause))
        if (active := blocked + moving) or self.doing:
            workloads = [workload async for each, _ in in_turns(active) for workload in each.ctx.waiting_for]
            self._ctx.report(
                self.doing or several_of(active, lambda it: about(it[0].node.name, it[1]) if len(self) > 1 else it[1]),
                blocked=not (self.doing or moving),
                progress=self.progress,
                waiting_for=workloads[:_MOST_WORKLOADS],
            )
