"""The steps of each life-cycle operation, how it is undone, and what it leaves behind."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

from nodeward_common.api.resources import OperationState
from nodeward_common.durations import format_duration
from nodeward_common.text import count
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.intent import CONTROLLER, REMOVAL_HOLD, Phase, Stage
from nodeward_controller.model.operations import Kind, Operation
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import holding, records
from nodeward_controller.operations.engine import Done, Failed, Recipe, Run, Steps
from nodeward_controller.operations.lifecycle import teardown
from nodeward_controller.operations.lifecycle.destroying import destroy
from nodeward_controller.operations.lifecycle.growing import grow
from nodeward_controller.operations.lifecycle.shrinking import destroy_or_keep, shrink
from nodeward_controller.operations.lifecycle.tools import Tools


def recipes(tools: Tools) -> dict[Kind, Recipe]:
    undo = partial(_undo_resize, tools)
    resize = Recipe({"shrink": partial(shrink, tools), "grow": partial(_grow_pool, tools)}, undo, _conclude_resize)
    replacing: Steps = {
        # The old machine goes last, so that no failure leaves the pool short.
        "drain": partial(shrink, tools, only_drain=True),
        "grow": partial(_grow_replacement, tools),
        "destroy": partial(_destroy_replaced, tools),
    }
    creating: Steps = {"control-plane": partial(_build_control_plane, tools), "workers": partial(_build_workers, tools)}
    deleting: Steps = {"check": partial(teardown.check, tools), "tear-down": partial(teardown.tear_down, tools)}
    return {
        Kind.POOL_ADD: resize,
        Kind.SCALE: resize,
        Kind.POOL_DELETE: resize,
        Kind.REPLACE: Recipe(replacing, undo, _conclude_resize),
        Kind.CREATE: Recipe(creating, partial(_roll_back, tools), _conclude_creation),
        Kind.DELETE: Recipe(deleting, partial(teardown.release, tools), teardown.conclude),
    }


async def _grow_pool(tools: Tools, run: Run) -> Done:
    spec = tools.cluster.intent.pools[run.operation.pool or ""]
    await grow(tools, run, [spec])
    if run.operation.kind is Kind.POOL_DELETE:
        return Done(f"pool {spec.name} is deleted")
    return Done(f"pool {spec.name} has {count(spec.count, 'node')}")


async def _grow_replacement(tools: Tools, run: Run) -> None:
    allowed = tools.supply.supplier.create_deadline  # from now: the drain before it may rightly take days
    try:
        async with asyncio.timeout(allowed):
            await _grow_pool(tools, run)
    except TimeoutError:
        raise Failed(f"no replacement within {format_duration(allowed)}: {run.operation.message}") from None


async def _destroy_replaced(tools: Tools, run: Run) -> Done:
    old, successors = run.operation.subject, tools.machines_of(run, Stage.JOINED)

    def hand_on(draft: Draft) -> None:
        if record := repairs.handed_on(draft.cluster.record_of(old).intent.repair, draft.now.clock):
            for node in successors:
                draft.set_intent(node, replace(draft.intent(node), repair=draft.intent(node).repair or record))

    await tools.editor.insist(hand_on)
    await shrink(tools, run)
    return Done(f"{old} is replaced by {', '.join(node.name for node in successors)}")


async def _undo_resize(tools: Tools, run: Run) -> None:
    """Machines that had not yet joined are destroyed, and those that were not yet destroyed go back to work."""
    actor, say = run.operation.actor, partial(_say, run)

    def put_back(draft: Draft) -> None:
        records.cancel(draft, "its node stays after all", lambda each: each.parent == run.id)
        for node in tools.machines_of(run, Stage.LEAVING):
            draft.set_intent(node, draft.intent(node).at(Stage.JOINED).release(REMOVAL_HOLD, actor))

    released = tools.machines_of(run, Stage.LEAVING, Stage.DESTROYING)
    await tools.editor.insist(put_back)
    for node in tools.machines_of(run, Stage.DESTROYING):
        if node.intent.hold(REMOVAL_HOLD):
            with contextlib.suppress(Failed):
                await destroy_or_keep(tools, run, node, say)
    await tools.editor.insist(put_back)
    if unfinished := tools.machines_of(run, Stage.REQUESTED, Stage.DESTROYING):
        await destroy(tools, unfinished, actor, say)
    await tools.settle(released)


def _conclude_resize(draft: Draft, operation: Operation) -> None:
    intent, name = draft.cluster_intent, operation.pool or ""
    pools, messages = dict(intent.pools), {**intent.pool_messages, name: operation.message}
    if operation.state is not OperationState.SUCCEEDED:
        # What is wanted becomes what there is, so that nothing is tried again until someone asks.
        pools[name] = pools[name].model_copy(update={"count": len(draft.members(name))})
        messages[name] = f"{operation.kind} {operation.state}: {operation.message}"
    elif operation.kind is Kind.POOL_DELETE:
        del pools[name], messages[name]
    draft.cluster_intent = replace(intent, pools=pools, pool_messages=messages, delete_failure=None)


async def _build_control_plane(tools: Tools, run: Run) -> None:
    cluster = tools.cluster
    if pools := [spec for spec in cluster.intent.pools.values() if spec.control_plane]:
        await grow(tools, run, pools)
        await holding.wait_until_clear(
            run, lambda: [f"waiting for {name}: {why}" for name, why in cluster.facts.schedulers.items() if why]
        )
        cluster.record("cluster.progress", f"the control plane of {cluster.name} is up", None, CONTROLLER)


async def _build_workers(tools: Tools, run: Run) -> Done:
    pools = list(tools.cluster.intent.pools.values())
    await grow(tools, run, pools)
    return Done(f"cluster {tools.cluster.name} has {count(sum(spec.count for spec in pools), 'node')}")


async def _roll_back(tools: Tools, run: Run) -> None:
    def was_ours(machine: Machine) -> bool:
        return tools.cluster.record_of(machine.node).intent.stage in (Stage.DESTROYING, Stage.GONE)

    nodes = [node for node in tools.cluster.nodes.values() if node.intent.owned]
    await destroy(tools, nodes, run.operation.actor, partial(_say, run), also=was_ours)


def _conclude_creation(draft: Draft, operation: Operation) -> None:
    intent = replace(draft.cluster_intent, delete_failure=None)
    if operation.state is OperationState.SUCCEEDED:
        draft.cluster_intent = replace(intent, phase=Phase.BUILT, create_failure=None)
    else:
        draft.cluster_intent = replace(intent, pools={}, create_failure=operation.message)


def _say(run: Run, message: str, blocked: bool) -> None:
    run.report(message, blocked=blocked)
