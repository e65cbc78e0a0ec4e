"""The last rung: a child operation that swaps the machine through its provider."""

import asyncio
from dataclasses import replace
from functools import partial

from nodeward_common.api.orders import Change
from nodeward_common.api.resources import OperationState
from nodeward_common.text import one_line
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import ActionRequest, Stage
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Ending, Operation, Stopping
from nodeward_controller.operations import records
from nodeward_controller.operations.engine import Run
from nodeward_controller.operations.lifecycle.commands import Reshaper
from nodeward_controller.operations.maintenance.delivering import Withheld
from nodeward_controller.operations.maintenance.job import Job

_LOOK_EVERY = 0.5
_TIME_TO_WIND_UP = 300.0
_OVERDUE = "it was not done by its deadline"
_CALLED_OFF = "called off, as "


def begin(draft: Draft, run: Run, supplier: ProviderSpec | None, reason: str) -> Operation:
    """Until the child ends, only it can be cancelled: the repair has to outlive its node. Raises Refused."""
    if not (repair := draft.unfinished(run.id)):
        raise Refused("the repair has ended")
    child = Reshaper(draft, repair.actor, supplier).replace_node(run.node, Change(reason=one_line(reason, 1000)))
    draft.put(replace(child, parent=run.id))
    draft.put(replace(repair, stopping=Stopping.NEVER))
    return child


async def supervise(job: Job, errand: ActionRequest) -> Ending:
    """While the old machine can still be kept, call it off if time runs out, the gate closes or a person holds it.

    Raises Withheld if it was called off for any cause but time, and has left nothing behind.
    """
    shop, run = job.shop, job.run
    node = run.cluster.record_of(run.operation.subject)

    def call_off(draft: Draft) -> None:
        if draft.intent(node).stage is Stage.LEAVING:
            records.cancel(draft, why or "", lambda each: each.id == errand.id)

    # Also from now, as a controller that was away has had no time to wind it up.
    last_moment = max(errand.deadline, job.clock.now()) + _TIME_TO_WIND_UP
    while (ended := _follow(run, errand.id)) is None:
        if job.clock.now() >= last_moment and (ended := await shop.editor.insist(partial(_let_go, node, errand.id))):
            break
        objection = job.objection(node, job.authority)
        why = _OVERDUE if job.clock.now() >= errand.deadline else None
        if node.intent.stage is Stage.LEAVING and (why := why or (objection and _CALLED_OFF + objection)):
            await shop.editor.insist(call_off)
        await asyncio.sleep(_LOOK_EVERY)
    await shop.editor.insist(lambda draft: draft.put(replace(run.operation, stopping=Stopping.AT_ONCE)))
    if _was_withheld(job, node, errand.id, ended):
        raise Withheld(ended.message)
    return ended


def _let_go(node: Node, child_id: str, draft: Draft) -> Ending | None:
    """It has machines to destroy, which bill, so it goes on without the repair."""
    if not (draft.intent(node).owned and (child := draft.unfinished(child_id))):
        return None
    draft.put(replace(child, parent=None))
    return Ending(OperationState.FAILED, f"{_OVERDUE}, and operation {child_id} goes on: {child.message}")


def _was_withheld(job: Job, old: Node, child_id: str, ended: Ending) -> bool:
    claims = (node.intent.owned for node in job.run.cluster.nodes.values() if node is not old)
    if old.intent.stage is not Stage.JOINED or any(ours and ours.operation == child_id for ours in claims):
        return False  # to begin again would leave the pool with a machine too many
    if ended.state is OperationState.FAILED:  # the child may be the first to see a person's hold
        return job.automatic and bool(old.intent.personal_holds)
    return ended.message.startswith(_CALLED_OFF)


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
