"""What a person can ask for: a repair, a roll, and to be the one who runs a roll's command."""

from collections.abc import Sequence
from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.resources import Progress
from nodeward_common.api.rolls import WorkDone
from nodeward_common.text import count, one_line, some
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.fleet.provider import ProviderSpec
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.intent import (
    AUTOMATIC_HOLD,
    AUTOMATION,
    REPAIR_HOLD,
    ROLL_HOLD,
    Hold,
    NodeIntent,
    Repair,
)
from nodeward_controller.model.nodes.advice import release_command
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Kind, Operation, Stopping
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import asking, records
from nodeward_controller.operations.commands import writable
from nodeward_controller.operations.maintenance import roll as rolling
from nodeward_controller.operations.maintenance.climbing import kinds_of, offered


def repair(draft: Draft, order: orders.Repair, actor: str, supplier: ProviderSpec | None) -> Operation:
    nodes = writable(draft.cluster, order)
    names = {node.name for node in nodes}
    under_way = [each for each in draft.all_unfinished() if each.kind is Kind.REPAIR and names & set(each.nodes)]
    # Asking again, as after a Ctrl-C, joins the repair. Asking for automation's takes that over.
    asked = [each for each in under_way if each.actor != AUTOMATION and each.order["rung"] == order.rung]
    if same := next((each for each in asked if set(each.nodes) == names), None):
        return same
    for node in nodes:
        _require_repairable(draft, node, order, supplier)
    if replacing := next((each for each in under_way if each.stopping is Stopping.NEVER), None):
        raise Refused(f"{replacing.subject} is being replaced; see `nodeward op wait {replacing.id}`")
    superseded = {each.id for each in under_way if len(each.nodes) == 1}
    records.cancel(draft, f"{actor} took the repair over", lambda each: each.id in superseded)
    whole = records.begin(draft, Kind.REPAIR, nodes, order, actor, None, hold=REPAIR_HOLD)
    parts = {each.subject: each.id for each in draft.changes.operations.values() if each.parent == whole.id}
    for node in nodes:
        intent = _hold_for_repair(draft, node, order, actor)
        draft.set_intent(node, repairs.begin(intent, parts.get(node.name, whole.id)))
    return whole


def _require_repairable(draft: Draft, node: Node, order: orders.Repair, supplier: ProviderSpec | None) -> None:
    if node.verdict.off_limits:
        raise Refused(f"{node.name} cannot be repaired now: {node.verdict.off_limits}")
    if not node.presence.runs:
        raise Refused(f"no agent has ever reported for {node.name}, so nothing could show that it is mended")
    if draft.intent(node).hold(ROLL_HOLD):
        command = release_command(node.name, ROLL_HOLD)
        raise Refused(f"{node.name} has the hold {ROLL_HOLD}; resume its roll, or first run `{command}`")
    if order.rung and order.rung not in (rungs := offered(node, supplier)):
        raise Refused(f"{node.name} does not offer {order.rung}; it offers {some(sorted(rungs), 7) or 'nothing'}")


def _hold_for_repair(draft: Draft, node: Node, order: orders.Repair, actor: str) -> NodeIntent:
    intent, rules = draft.intent(node), draft.cluster.rules.repair
    record = intent.repair
    if record and record.given_up:  # a person has seen to it, so the ladder starts from the bottom
        record = Repair(drained=record.drained)
    elif not (intent.held_automatically or intent.hold(REPAIR_HOLD)):
        record = repairs.remembered(record, rules.relapse_within, draft.now.clock)
    record = record or Repair()
    record = replace(record, first_rung=order.rung, drained=record.drained or not (node.verdict.faults or order.rung))
    reason = order.reason or one_line(some(map(str, node.verdict.faults), 3, "; "), 1000) or "being validated"
    if intent.held_automatically:
        intent = intent.adopt(REPAIR_HOLD, reason, actor)
        records.cancel_for_hold(draft, [node.name], AUTOMATIC_HOLD, f"{actor} began a repair")
    else:
        intent = intent.place(Hold(REPAIR_HOLD, reason, actor, draft.now, adopted=True))
    draft.record("hold.placed", f"placed the hold {REPAIR_HOLD} on {node.name}: {reason}", node.name, actor)
    return replace(intent, repair=record)


def roll(draft: Draft, order: orders.Roll, actor: str) -> Operation:
    nodes = writable(draft.cluster, order)
    _require_able(nodes, order)
    names, pools = tuple(node.name for node in nodes), {node.verdict.pool for node in nodes}
    for other in [each for each in draft.all_unfinished() if each.kind is Kind.ROLL]:
        if pools.isdisjoint(draft.cluster.record_of(name).verdict.pool for name in other.nodes):
            continue
        if orders.Roll.model_validate(other.order).work != order.work or order.restart:
            raise Refused(
                f"roll {other.id} is under way in the same pool; wait for it, or `nodeward op cancel {other.id}`"
            )
        # The same work again resumes it, with the limits and the nodes that are given now.
        resumed = replace(other, nodes=names, order=records.stored_form(order) | {"restart": other.order["restart"]})
        draft.put(resumed)
        return resumed
    operation = replace(
        records.new(draft, Kind.ROLL, order, actor, None), nodes=names, progress=Progress(total=len(names))
    )
    draft.put(operation)
    what = f"{order.action or 'a command'} on {count(len(names), 'node')}" + (order.reason and f": {order.reason}")
    draft.record("operation.accepted", f"roll {operation.id}: {what}", None, actor)
    return operation


def _require_able(nodes: Sequence[Node], order: orders.Roll) -> None:
    if (order.action or order.expect) and (agentless := [node.name for node in nodes if not node.presence.runs]):
        raise Refused(f"no agent has ever reported for {some(agentless)}, and an action or an expectation needs one")
    reports = ((node.name, asking.last_report(node)) for node in nodes if order.action and not rolling.unfit(node))
    if lacking := [name for name, report in reports if not report or order.action not in report.actions]:
        raise Refused(f"the agent's [actions] table has no {order.action} on {some(lacking)}")


def note_work_done(draft: Draft, roll_id: str, done: Sequence[WorkDone]) -> None:
    by_id = {each.id: each for each in done}
    for part in list(draft.all_unfinished()):
        if part.parent == roll_id and part.errand and part.errand.id in by_id and not part.work_done:
            draft.put(replace(part, work_done=by_id[part.errand.id]))


def foresee(draft: Draft, node: Node, order: orders.Repair | orders.Roll, supplier: ProviderSpec | None) -> str:
    """For a dry run."""
    if isinstance(order, orders.Roll):
        if rolling.is_done(node.intent, order, draft.now.clock):
            return "is done already"
        why = rolling.unfit(node)
        return f"would be skipped, as {why}" if why else f"would be drained for {order.action or 'the command'}"
    record, kinds = draft.intent(node).repair or Repair(), kinds_of(node, node.verdict.faults)
    kinds |= set(record.suspected)
    if rung := order.rung or draft.cluster.rules.repair.next_rung(kinds, record.attempts, offered(node, supplier)):
        return f"would begin with {rung}"
    return "would need a person, as no rung is left" if kinds else "has no fault, and would only be validated"
