"""Taking machines away: each is drained, and destroyed as soon as it is empty."""

import asyncio
import functools
from dataclasses import dataclass

from nodeward_common.api.resources import OperationState, Progress, Workload
from nodeward_common.durations import format_duration
from nodeward_common.text import some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.intent import AUTOMATION, REMOVAL_HOLD, Hold, NodeIntent, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Failed, Run
from nodeward_controller.operations.lifecycle.destroying import Say, destroy
from nodeward_controller.operations.lifecycle.tools import LOOK_EVERY, Tools

_DRAIN_KEEPS_FOR = 5.0


@dataclass(slots=True)
class _Going:
    """How one machine's removal is going."""

    message: str = "draining"
    blocked: bool = False
    waiting_for: tuple[Workload, ...] = ()

    def say(self, message: str, blocked: bool, waiting_for: tuple[Workload, ...] = ()) -> None:
        self.message, self.blocked, self.waiting_for = message, blocked, waiting_for


def begin_drain(draft: Draft, node: Node, hold: Hold, parent: str) -> None:
    records.begin_unattended_drain(draft, node, hold, parent, draft.cluster.rules.emptying_options(node.verdict.pool))


async def shrink(tools: Tools, run: Run, *, only_drain: bool = False) -> None:
    """The first machine that cannot go ends it for all that are not yet being destroyed."""
    nodes = tools.machines_of(run, Stage.LEAVING, Stage.DESTROYING)
    going = {node.name: _Going() for node in nodes}

    async def remove(node: Node) -> None:
        while node.intent.stage is Stage.LEAVING:
            await _wait_until_drained(tools, run, node, going[node.name])
            if only_drain:
                _require_unclaimed(run.operation, node.name, node.intent)
                break
            await tools.editor.insist(functools.partial(_commit_or_drain_again, tools, run, node))
        if not only_drain:
            await destroy_or_keep(tools, run, node, going[node.name].say)
        del going[node.name]

    try:
        async with asyncio.TaskGroup() as tasks:
            for node in nodes:
                tasks.create_task(remove(node))
            while going:
                worst_first = sorted(going.items(), key=lambda item: not item[1].blocked)
                run.report(
                    some((f"{name}: {each.message}" for name, each in worst_first), 3, "; "),
                    blocked=worst_first[0][1].blocked,
                    progress=Progress(done=len(nodes) - len(going), total=len(nodes)),
                    waiting_for=[workload for each in going.values() for workload in each.waiting_for],
                )
                await asyncio.sleep(LOOK_EVERY)
    except* Failed as failures:
        raise failures.exceptions[0] from None


async def destroy_or_keep(tools: Tools, run: Run, node: Node, say: Say) -> None:
    try:
        await destroy(tools, [node], run.operation.actor, say, may_fail=True)
    except Failed:  # the provider says that it is still there, so it can go back to work
        await tools.editor.insist(lambda draft: draft.set_intent(node, draft.intent(node).at(Stage.LEAVING)))
        raise


def _latest_drain(tools: Tools, run: Run, node: Node) -> Operation | None:
    drains = (
        each for each in tools.cluster.operations.values() if each.parent == run.id and each.nodes == (node.name,)
    )
    return max(drains, key=lambda each: each.accepted.clock, default=None)


async def _wait_until_drained(tools: Tools, run: Run, node: Node, going: _Going) -> None:
    cluster, patience = tools.cluster, tools.supply.supplier.blocked_drain_deadline
    latest, unblocked_at = _latest_drain(tools, run, node), cluster.clock.now()
    while latest and (drain := cluster.operations[latest.id]).state is not OperationState.SUCCEEDED:
        if drain.state.finished:
            if not node.listings:  # it has left its schedulers by itself, so nothing can run there
                return
            raise Failed(f"{node.name} was not drained: {drain.message}")
        if drain.state is not OperationState.BLOCKED:
            unblocked_at = cluster.clock.now()
        elif cluster.clock.now() - unblocked_at >= patience:
            raise Failed(f"the drain of {node.name} was blocked for {format_duration(patience)}: {drain.message}")
        going.say(drain.message, drain.state is OperationState.BLOCKED, drain.waiting_for)
        await asyncio.sleep(LOOK_EVERY)


def _require_unclaimed(operation: Operation, node: str, intent: NodeIntent) -> None:
    """Someone who names a machine to replace has seen its holds, but not those that come later."""
    named = operation.kind is Kind.REPLACE and operation.actor != AUTOMATION
    for hold in intent.personal_holds:
        if not named or hold.placed.clock > operation.accepted.clock:
            raise Failed(f"{hold.actor} has placed the hold {hold.name} on {node}, so it stays")


def _commit_or_drain_again(tools: Tools, run: Run, node: Node, draft: Draft) -> None:
    """The last look before a destroy. A drain from before a restart or a long wait proves nothing now."""
    intent, drain = draft.intent(node), _latest_drain(tools, run, node)
    _require_unclaimed(run.operation, node.name, intent)
    emptied = drain.finished if drain and drain.state is OperationState.SUCCEEDED else None
    just_drained = emptied and draft.now.clock - emptied.clock < _DRAIN_KEEPS_FOR
    if (just_drained or not node.listings) and not tools.reconciler.obstacles(node):
        draft.set_intent(node, intent.at(Stage.DESTROYING))
    elif hold := intent.hold(REMOVAL_HOLD):
        begin_drain(draft, node, hold, run.id)
    else:
        raise Failed(f"{node.name} has lost its hold, so it stays")
