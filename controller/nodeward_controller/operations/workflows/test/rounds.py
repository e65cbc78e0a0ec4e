"""Having agents make the runs that the search asks for, one round after another."""

import asyncio
import contextlib
import functools
from dataclasses import replace

from nodeward_common.active_tests.results import Measurement, Results, could_not_run, ran_on
from nodeward_common.active_tests.search import Round
from nodeward_common.api.resources import Progress
from nodeward_common.protocol.messages import Outcome, Peer
from nodeward_common.protocol.tests import measurement_of, run_action, serve_action
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.reasons import about
from nodeward_controller.model.tests.state import Run
from nodeward_controller.operations.steps.agent_requests import (
    Answer,
    Asking,
    Withheld,
    address,
    ask_agent,
    receipt_for,
    stop_test,
)
from nodeward_controller.operations.steps.schedulers import Shown, pause_after
from nodeward_controller.operations.workflows.test.judging import Judging
from nodeward_controller.operations.workflows.test.params import TestContext, time_limit
from nodeward_controller.operations.workflows.test.participants import Participant, Participants
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.turns import gather_in_turns, in_turns

_SERVER_OUTLASTS_BY = 90.0
_LOOK_EVERY = 0.5


class Rounds:
    def __init__(self, ctx: TestContext, nodes: Participants) -> None:
        self._ctx = ctx
        self._nodes = nodes

    async def run(self) -> Results:
        ctx, nodes, judging = self._ctx, self._nodes, await Judging.load(self._ctx)
        while True:
            if runs := ctx.operation.test.runs:
                before = len({(each.nodes, each.round) async for each in in_turns(ctx.operation.test.measurements)})
                nodes.progress = Progress(done=before, total=before + len(runs))
                found = [each async for made in in_turns(await gather_in_turns(self._make, runs)) for each in made]
                await ctx.edit(functools.partial(self._end_round, found))
            if isinstance(step := await judging.next_step(), Results):
                return step
            left_out = len(nodes.left_out)
            await nodes.get_ready()
            if len(nodes.left_out) == left_out:
                await ctx.edit(functools.partial(self._begin_round, step))

    async def stop(self, run: Run) -> None:
        for name, request in zip(run.nodes, run.requests, strict=True):
            await stop_test(self._nodes[name].ctx, request)
            self._nodes[name].ctx.cause = None

    async def _begin_round(self, planned: Round, draft: Draft) -> None:
        test, present = (
            self._nodes.params.test,
            {each.node.name async for each in in_turns(await self._nodes.present())},
        )
        deadline = draft.now.clock + time_limit(draft.cluster, test)
        roles = ((run_action(test), deadline), (serve_action(test), deadline + _SERVER_OUTLASTS_BY))
        runs = [
            Run(link, tuple(address(self._nodes[name].node, *role) for name, role in zip(link, roles, strict=False)))
            async for link in in_turns(planned.runs)
            if present.issuperset(link)
        ]
        draft.update(
            self._ctx.id, lambda it: replace(it, test=replace(it.test, round=planned.number, runs=tuple(runs)))
        )

    async def _end_round(self, found: list[Measurement], draft: Draft) -> None:
        state = self._ctx.operation.test
        ended = replace(state, measurements=(*state.measurements, *found), runs=())
        draft.update(self._ctx.id, lambda it: replace(it, test=replace(ended, left_out=it.test.left_out)))
        await self._nodes.give_back(draft, state.left_out)

    async def _make(self, run: Run) -> list[Measurement]:
        """A run that never began, or lost a node, leaves nothing, and is planned again if it still can be."""
        nodes, attempt, found = self._nodes, asyncio.create_task(self._ask(run)), []
        try:
            while not attempt.done() and not any(name in nodes.left_out for name in run.nodes):
                await asyncio.wait([attempt], timeout=_LOOK_EVERY)
        finally:
            attempt.cancel()
        with contextlib.suppress(Withheld):
            found = attempt.result() if attempt.done() else []
        await self.stop(run)
        if lost := [name for name in run.nodes if name in nodes.left_out]:
            await self._ctx.edit(lambda draft: nodes.give_back(draft, lost))
        nodes.progress = Progress(done=nodes.progress.done + 1, total=nodes.progress.total)
        return ran_on(run.nodes, found, self._ctx.operation.test.round)

    async def _ask(self, run: Run) -> list[Measurement]:
        client, peer = self._nodes[run.nodes[0]], None
        if len(run.nodes) > 1 and not receipt_for(client.node, run.requests[0]):
            server = self._nodes[run.nodes[1]]
            answer = await ask_agent(server.ctx, run.requests[1], server.request, server, await _as_peer(client))
            if answer.outcome is not Outcome.RUNNING or not answer.receipt:
                return [could_not_run(str(about(server.node.name, answer.said or Asking.ACTION_FAILED())))]
            server.ctx.cause, peer = None, await _as_peer(server, answer.receipt.server_port or 0)
        return _measurements(await ask_agent(client.ctx, run.requests[0], client.request, client, peer))


async def _as_peer(participant: Participant, port: int = 0) -> Peer:
    """Raises Withheld, so that the run is made later."""
    name = participant.node.name
    try:
        found = [await each.address(name) for each in participant.ctx.cluster.schedulers_of(participant.node)]
    except SchedulerError as error:
        await pause_after(participant.ctx, error)
        raise Withheld(Shown.CALL_FAILED(error=str(error))) from None
    return Peer(node=name, address=next(filter(None, found), name), port=port)


def _measurements(answer: Answer) -> list[Measurement]:
    if answer.receipt and answer.receipt.measurements:
        return list(answer.receipt.measurements)
    unexplained = "" if answer.outcome is Outcome.SUCCEEDED else Asking.ACTION_FAILED()
    return [measurement_of(answer.outcome, str(answer.said or unexplained))]
