"""A test's command, its steps, its undoing and its preview."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from nodeward_common.active_tests.results import ResultStatus
from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState
from nodeward_common.text import did_you_mean, some
from nodeward_controller.bulk import free, kept, names_of
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.claims import overridden_by
from nodeward_controller.model.errors import Invalid, NotFound
from nodeward_controller.model.intent import Hold
from nodeward_controller.model.nodes.node import Doubt, Node
from nodeward_controller.model.operations import Operation, OperationCause, Stopping
from nodeward_controller.model.reasons import Code, Reason, about, quoted, several_of
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.model.tests.state import Run
from nodeward_controller.operations import node_orders, records
from nodeward_controller.operations.context import Done, Failed
from nodeward_controller.operations.steps.child_drain import options_for
from nodeward_controller.operations.steps.schedulers import wait_until_clear
from nodeward_controller.operations.workflow import Forecast, Workflow, flags_of
from nodeward_controller.operations.workflows.test import holds, job, outcome
from nodeward_controller.operations.workflows.test.params import KIND, TestContext, TestParams
from nodeward_controller.operations.workflows.test.participants import Participants, Unavailable, at_work, why_unable
from nodeward_controller.operations.workflows.test.rounds import Rounds
from nodeward_controller.turns import gather_in_turns, in_turns

_TIME_FOR_POLICY = 3.0


class TestCause(Code):
    UNDER_TEST = "under the test {test}{reason:after=: }"
    NEEDS_TWO_NODES = "{test} is a test of a pair, so it needs at least two nodes; with three it can tell which is bad"
    PAIR_AS_JOB = "{test} is a test of a pair, so it cannot run as a job"
    WOULD_RUN = "would be drained, run the test {test}, and be released"
    WOULD_RUN_IN_PAIRS = "would be drained, run the test {test} in pairs with the others, and be released"
    WOULD_RUN_AS_JOB = "would be drained, run the test {test} with the others as a job of {scheduler}, and be released"
    TEST_ENDED = "{test}: {summary}{details:after=; }"


async def submit(draft: Draft, order: orders.RunTest, actor: str) -> Operation:
    nodes = await node_orders.holdable(draft, order, actor)
    names = set(await names_of(nodes))
    # Asking again, as after a Ctrl-C, joins the test. It goes on with the flags that are given now.
    for each in (it for it in TEST.under_way(draft) if set(it.nodes) == names and not (it.parent or it.ending)):
        if (each.actor, (before := TEST.params_of(each)).test, before.job) == (actor, order.test, order.job):
            return draft.put(TEST.with_params(each, before.model_copy(update=dict(flags_of(order)))))
    await node_orders.require_agents(nodes)
    await _require_known(nodes, order.test)
    claimed = await kept(nodes, lambda node: node.claims)
    overrides = {node.name: overridden_by(actor, node, draft.intent(node)) async for node in in_turns(claimed)}
    params = TestParams(**order.model_dump(), pair=required.needs_partner(nodes[0], order.test), overrides=overrides)
    if params.pair and (order.job or len(nodes) < 2):
        raise Invalid(str((TestCause.PAIR_AS_JOB if order.job else TestCause.NEEDS_TWO_NODES)(test=order.test)))
    await _require_able(draft, nodes, params, actor)
    async for node in in_turns(() if order.job else nodes):
        if node.untested and not required.awaited(draft.intent(node)):  # so that passing lifts its taint
            due = required.configured(node, draft.cluster.tests, Occasion.JOIN) or [order.test]
            holds.await_tests(draft, node, due, holds.Untested.IS_NEW(), actor)
    return await begin(draft, nodes, params, actor, order.reason)


async def begin(
    draft: Draft, nodes: Sequence[Node], params: TestParams, actor: str, reason: str, *, parent: str | None = None
) -> Operation:
    # A partner's users are not to read why another node is being repaired.
    text = str(TestCause.UNDER_TEST(test=params.test, reason=None if parent else reason))
    async for node in in_turns(nodes):
        if not params.is_parents(node.name):
            draft.place(node, Hold(params.own_hold, text, actor, draft.now))
    return await draft.put_on(TEST.begin(draft, params, actor, reason, parent=parent), nodes)


async def _require_known(nodes: Sequence[Node], test: str) -> None:
    if not await kept(nodes, lambda node: required.offers(node, test)):
        known = {name async for node in in_turns(nodes) for name in required.offered(node)}
        hint = did_you_mean(test, known) or (f"; they have {some(sorted(known))}" if known else "")
        raise NotFound(f"no agent of these nodes has a test {test} in its config{hint}")


async def _require_able(draft: Draft, nodes: Sequence[Node], params: TestParams, actor: str) -> None:
    """An order is refused whole."""
    busy = await at_work(draft)
    jobs = job.scheduler_for(draft.cluster, params.test) if params.job else None

    def obstacle(node: Node) -> Reason | None:
        if others := busy.get(node.name):
            return Unavailable.IN_OTHER_OPERATION(kind=others[0].kind, operation=others[0].id)
        refusal = draft.refusal(node, params.request(actor, node.name)) or why_unable(node, params)
        silent = Doubt.AGENT_NOT_REPORTING() if node.verdict.agent is AgentState.SILENT else None
        return refusal or silent or (job.why_no_job(node, *jobs) if jobs else None)

    await node_orders.refuse_any({node.name: why async for node in in_turns(nodes) if (why := obstacle(node))})


async def _run(ctx: TestContext) -> None:
    if ctx.operation.test.results:
        return
    nodes = await Participants.of(ctx)
    async with nodes.supervised():
        results = await (job.JobRun(ctx).run(nodes) if nodes.params.job else Rounds(ctx, nodes).run())
    await ctx.edit(lambda draft: outcome.conclude(draft, ctx.operation, nodes.params, results))
    await free(nodes)


async def _release(ctx: TestContext) -> Done:
    results, nodes = ctx.operation.test.results, await Participants.of(ctx)
    assert results
    blamed = await kept(results.nodes, lambda each: each.status in outcome.BLAMED)
    ours = [nodes[it.name].node async for it in in_turns(blamed) if not nodes.params.is_parents(it.name)]
    async with nodes.awake():
        await _let_policy_hold(ctx, ours)

    async def release(draft: Draft) -> None:
        await nodes.give_back(draft, nodes)
        draft.update(ctx.id, lambda it: replace(it, stopping=Stopping.AT_ONCE))  # there is nothing left to undo

    await ctx.edit(release)
    if not ctx.operation.parent:
        async with nodes.awake():
            await wait_until_clear(ctx, lambda: _unreleased(ctx, nodes))
    still_held = {name: held async for name, each in in_turns(nodes.items()) if (held := each.node.holders)}
    await free(nodes)
    notable = blamed or await kept(results.nodes, lambda each: each.status is ResultStatus.UNKNOWN)
    details = several_of(notable, lambda each: about(each.name, quoted(each.message))) if notable else None
    ended = TestCause.TEST_ENDED(
        test=nodes.params.test, verdict=results.verdict, summary=results.message, details=details
    )
    if results.verdict != "ok" and not ctx.operation.parent:  # a parent has its own answer
        raise Failed(ended)
    return Done(ended, still_held)


async def _let_policy_hold(ctx: TestContext, blamed: Sequence[Node]) -> None:
    """Before our hold goes, so that a bad node is never open. It opens an episode even where it only observes."""
    until = ctx.clock.now() + _TIME_FOR_POLICY
    while await kept(blamed, lambda node: node.verdict.faults and not node.intent.episode) and ctx.clock.now() < until:
        await ctx.pause()


async def _unreleased(ctx: TestContext, nodes: Participants) -> list[Reason]:
    return [obstacle async for each in in_turns(nodes.values()) for obstacle in ctx.reconciler.obstacles(each.node)]


async def _undo(ctx: TestContext) -> None:
    """No node is given back while the test may still run there."""
    nodes = await Participants.of(ctx)
    await ctx.edit(
        lambda draft: records.cancel_all(
            draft, draft.unfinished_children(ctx.id), OperationCause.PARENT_ENDED(kind=KIND)
        )
    )
    if nodes.params.job:
        with contextlib.suppress(Failed):  # the config no longer says where it ran
            await job.JobRun(ctx).remove()

    async def stop(run: Run) -> None:
        await Rounds(ctx, nodes).stop(run)
        await ctx.edit(lambda draft: nodes.give_back(draft, run.nodes))

    await ctx.edit(lambda draft: nodes.give_back_unless_running(draft, nodes, ctx.operation.test.runs))
    async with nodes.awake():
        await gather_in_turns(stop, ctx.operation.test.runs)
    await free(nodes)


async def _preview(draft: Draft, operation: Operation, params: TestParams) -> Forecast:
    cluster = draft.cluster
    if params.job:
        effect = TestCause.WOULD_RUN_AS_JOB(test=params.test, scheduler=job.scheduler_for(cluster, params.test)[0])
    else:
        effect = (TestCause.WOULD_RUN_IN_PAIRS if params.pair else TestCause.WOULD_RUN)(test=params.test)
    drains = {
        name: options_for(cluster.rules, cluster.record_of(name), operation.actor, params)
        async for name in in_turns(operation.nodes)
    }
    return Forecast(dict.fromkeys(operation.nodes, (effect,)), drains)


TEST = Workflow(KIND, TestParams, {"run": _run, "release": _release}, _preview, undo=_undo, leads=True)
