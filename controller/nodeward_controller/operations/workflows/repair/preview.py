"""What a repair would do to each node, if every rung failed."""

from dataclasses import replace

from nodeward_common.api import orders
from nodeward_common.api.orders import Rung
from nodeward_common.protocol.tests import VALIDATE
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.intent import REPAIR_HOLD, Repair
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.repair.ladders import RESTARTS, VALIDATION
from nodeward_controller.model.tests import required
from nodeward_controller.model.tests.rules import Occasion
from nodeward_controller.operations.steps.child_drain import options_for
from nodeward_controller.operations.steps.validate import foresee
from nodeward_controller.operations.workflow import Forecast
from nodeward_controller.operations.workflows.repair.escalation import kinds_of, next_rung, offered
from nodeward_controller.turns import in_turns


class WouldRepair(Code):
    WOULD_BEGIN_WITH = "would begin with {rung}"
    MIGHT_GO_ON_TO = "if that does not mend it, would go on to {rungs:join=, then }"
    MIGHT_BE_DESTROYED = "replace destroys its machine"
    WOULD_NEED_PERSON = "would need a person, as no rung is left"
    WOULD_ONLY_VALIDATE = "has no fault, and would be drained and validated"
    WOULD_ONLY_MEASURE = "has no fault and offers no validation, so its checks would only be measured again"
    IF_REJECTED = "if it fails validation, would go on to {rungs:join=, then }"


async def preview(draft: Draft, operation: Operation, order: orders.Repair) -> Forecast:
    effects, drains = {}, {}
    async for node in in_turns(map(draft.cluster.record_of, operation.nodes)):
        effects[node.name], is_drained = foresee_repair(draft, node)
        if is_drained:
            drains[node.name] = options_for(draft.cluster.rules, node, operation.actor, order)
    return Forecast(effects, drains)


def foresee_repair(draft: Draft, node: Node) -> tuple[list[Reason], bool]:
    """The effects, and whether one of them needs a drain."""
    intent = draft.intent(node)
    record, tests = (
        intent.repair or Repair(),
        required.before_return(node, intent, draft.cluster.tests, Occasion.REPAIR),
    )
    faults = node.verdict.to_repair_by_hand if intent.hold(REPAIR_HOLD) else node.verdict.to_repair
    kinds = {*kinds_of(draft.cluster, node, faults).values(), *record.suspected}
    if not (rungs := _rungs(draft, node, kinds, record)) and (kinds or faults):
        return [WouldRepair.WOULD_NEED_PERSON()], False
    if not (rungs or tests):
        return [WouldRepair.WOULD_ONLY_MEASURE()], False
    is_drained = not rungs or record.drained or any(rung not in RESTARTS for rung in rungs)
    effects = [WouldRepair.WOULD_BEGIN_WITH(rung=rungs[0]) if rungs else WouldRepair.WOULD_ONLY_VALIDATE()]
    if rungs[1:]:
        effects.append(WouldRepair.MIGHT_GO_ON_TO(rungs=rungs[1:]))
    effects += foresee(node, tests) if is_drained and tests != [VALIDATE] else []
    on_no_ladder = not kinds and is_drained and VALIDATE in tests  # so a failed validation begins its own
    if on_no_ladder and (later := _rungs(draft, node, {VALIDATION}, replace(record, first_rung=None))):
        effects.append(WouldRepair.IF_REJECTED(rungs=later))
        rungs += later
    return effects + [WouldRepair.MIGHT_BE_DESTROYED()] * (Rung.REPLACE in rungs), is_drained


def _rungs(draft: Draft, node: Node, kinds: set[str], record: Repair) -> list[Rung]:
    if (first := next_rung(draft.cluster, node, kinds, record)) is None:
        return []
    on_offer = offered(draft.cluster, node)
    return [first, *draft.cluster.rules.repair.rungs_after(first, kinds, record.attempts, on_offer)]
