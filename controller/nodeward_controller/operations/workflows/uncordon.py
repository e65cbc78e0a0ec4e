"""`uncordon`: release a hold, end what was being done under it, and wait for the schedulers to show that."""

from collections.abc import Collection
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.text import some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.errors import NotFound, Refused
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REMOVAL_HOLD, TEARDOWN_HOLD
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code
from nodeward_controller.operations import automation, node_orders, records
from nodeward_controller.operations.context import OperationContext
from nodeward_controller.operations.steps.schedulers import HOLDING_DEADLINE, confirm_release, pause_after
from nodeward_controller.operations.workflow import Forecast, Workflow
from nodeward_controller.operations.workflows.replace import REPLACE
from nodeward_controller.schedulers.base import SchedulerError


class Release(Code):
    HOLD_OF_AN_OPERATION = "the hold {hold} belongs to an operation; see `nodeward op list`, and cancel that instead"
    HOLD_OF_A_REPLACEMENT = "{node} is being replaced; to keep it, first run `nodeward op cancel {operation}`"
    ITS_HOLD_RELEASED = "{actor} released its hold"
    HOLD_WOULD_STAY = "the hold {hold} would stay"
    CORDON_WOULD_STAY = "{cordon} would stay"
    CORDON_WOULD_BE_LIFTED = "{cordon} would be lifted"


def submit(draft: Draft, order: orders.Uncordon, actor: str) -> Operation:
    nodes = node_orders.holdable(draft, order, actor)
    held = {node.name: node for node in nodes if draft.intent(node).hold(order.hold)}
    if not held and order.hold != orders.MANUAL_HOLD:
        raise NotFound(f"there is no hold {order.hold} on {some(node.name for node in nodes)}")
    _require_releasable(draft, held, order.hold)
    records.cancel_for_hold(draft, held, order.hold, Release.ITS_HOLD_RELEASED(actor=actor))
    for node in held.values():
        draft.release(node, order.hold, actor, order.reason)
        if order.hold == AUTOMATIC_HOLD:
            draft.set_intent(node, replace(draft.intent(node), episode=None, overruled_at=draft.now.clock))
        automation.review(draft, node)  # in the same edit, so that a node that still fails is never open
    return UNCORDON.begin_on_each(draft, order, actor, order.reason, nodes, deadline=HOLDING_DEADLINE)


def _require_releasable(draft: Draft, nodes: Collection[str], hold: str) -> None:
    if hold in (REMOVAL_HOLD, TEARDOWN_HOLD) and any(each.reshapes for each in draft.all_unfinished()):
        raise Refused(Release.HOLD_OF_AN_OPERATION(hold=hold))
    # A repair cannot end before its replacement does, which would then give back a broken node with no hold.
    for each in REPLACE.under_way(draft):
        if each.subject in nodes and (repair := draft.unfinished(each.parent or "")) and repair.hold == hold:
            raise Refused(Release.HOLD_OF_A_REPLACEMENT(node=each.subject, operation=each.id))


async def _name_outside_cordons(ctx: OperationContext[orders.Uncordon]) -> None:
    """For `--external`: store just which cordons are to be lifted, from a fresh read."""

    def store(draft: Draft) -> None:
        draft.set_intent(
            ctx.node, replace(draft.intent(ctx.node), lifting=ctx.node.outside_cordons, changed_by=ctx.actor)
        )

    while ctx.params.external:
        try:
            for scheduler in ctx.cluster.schedulers_of(ctx.node):
                await scheduler.reread(ctx.node.name)
        except SchedulerError as error:
            await pause_after(ctx, error)
        else:
            return await ctx.edit(store)
    return None


def _preview(draft: Draft, operation: Operation, order: orders.Uncordon) -> Forecast:
    cordon = Release.CORDON_WOULD_BE_LIFTED if order.external else Release.CORDON_WOULD_STAY
    return Forecast(
        {
            node.name: [
                *(Release.HOLD_WOULD_STAY(hold=hold.name) for hold in draft.intent(node).holds),
                *(cordon(cordon=each) for each in node.outside_cordons.values()),
            ]
            for node in map(draft.cluster.node, operation.nodes)
        }
    )


UNCORDON = Workflow(
    "uncordon", orders.Uncordon, {"name-outside-cordons": _name_outside_cordons, "confirm": confirm_release}, _preview
)
