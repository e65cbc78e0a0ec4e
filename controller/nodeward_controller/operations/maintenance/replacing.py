"""The last rung: a child operation that swaps the machine through its provider."""

import asyncio
from dataclasses import replace

from nodeward_common.orders import Change
from nodeward_common.resources import OperationState
from nodeward_common.text import one_line
from nodeward_controller.fleet.editing import Draft
from nodeward_controller.fleet.supply import Supplier
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import Errand, Stage
from nodeward_controller.model.operations import Ending, Operation, Stopping
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Run
from nodeward_controller.operations.lifecycle.commands import Reshaper
from nodeward_controller.operations.maintenance.job import Job

_LOOK_EVERY = 0.5


def begin(draft: Draft, run: Run, supplier: Supplier | None, reason: str) -> Operation:
    """Until the child ends, only it can be cancelled: the repair has to outlive its node. Raises Refused."""
    if not (repair := draft.unfinished(run.id)):
        raise Refused("the repair has ended")
    child = Reshaper(draft, repair.actor, supplier).replace_node(run.node, Change(reason=one_line(reason, 1000)))
    draft.put(replace(child, parent=run.id))
    draft.put(replace(repair, stopping=Stopping.NEVER))
    return child


async def supervise(job: Job, errand: Errand) -> Ending:
    """While the old machine can still be kept, call it off if time runs out, the gate closes or a person holds it."""
    shop, run = job.shop, job.run
    node = run.cluster.record_of(run.operation.subject)

    def call_off(draft: Draft) -> None:
        if draft.intent(node).stage is Stage.LEAVING:
            records.cancel(draft, why or "", lambda each: each.id == errand.id)

    while node.intent.stage is Stage.LEAVING and _follow(run, errand.id) is None:
        late = run.cluster.clock.now() >= errand.deadline
        if why := "it was not done by its deadline" if late else job.objection(node, job.authority):
            await shop.editor.insist(call_off)
        await asyncio.sleep(_LOOK_EVERY)
    ended = await outcome(run, errand.id)
    await shop.editor.insist(lambda draft: draft.put(replace(run.operation, stopping=Stopping.AT_ONCE)))
    return ended


async def outcome(run: Run, child: str) -> Ending:
    while (ended := _follow(run, child)) is None:  # noqa: ASYNC110 - its node may be gone, so nothing wakes the run
        await asyncio.sleep(_LOOK_EVERY)
    return ended


def _follow(run: Run, child_id: str) -> Ending | None:
    if (child := run.cluster.operations.get(child_id)) is None:
        return Ending(OperationState.FAILED, f"see operation {child_id}")
    if child.state.finished:
        return Ending(child.state, child.message)
    run.report(f"replacing it by operation {child.id}: {child.message}", blocked=child.state is OperationState.BLOCKED)
    return None
