"""What automation would go on to do with a node that still fails, once a hold or a claim on it has gone."""

from collections.abc import Collection

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import SPARES_WORK, Request, Verb
from nodeward_controller.model.intent import AUTOMATION
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.policy import budgets, responses
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.operations.workflows.repair.preview import foresee_repair


class WouldRespond(Code):
    WOULD_BE_OPEN = "it still fails {checks:list}, and would take work, as {why}"
    WOULD_BE_HELD_AGAIN = "it still fails {checks:list}, so automation would hold it again"
    WOULD_BE_DRAINED = "automation would drain it"
    WOULD_BE_REPAIRED = "automation would repair it"


def foresee_automation(draft: Draft, node: Node, lifted: Collection[str]) -> tuple[list[Reason], DrainOptions | None]:
    """The effects, and the options of its drain if there would be one. `lifted` has the keys of claims that will go."""
    faults, intent, rules, pool = node.verdict.faults, draft.intent(node), draft.cluster.rules, node.verdict.pool
    checks, fatal = sorted(fault.name for fault in faults), any(fault.fatal for fault in faults)

    def refusal(verb: Verb) -> Reason | None:
        return draft.refusal(node, Request(verb, AUTOMATION, checks, fatal, overrides=lifted))

    if not faults:
        return [], None
    effects = []
    if not intent.held_automatically:
        usage, now = draft.budget_usage(node), draft.now.clock
        _, over_budget = budgets.spend(node.name, usage, draft.cluster_intent, rules, now, fatal=fatal)
        if why := refusal(Verb.HOLD) or over_budget:
            return [] if intent.holds else [WouldRespond.WOULD_BE_OPEN(checks=checks, why=why)], None
        effects.append(WouldRespond.WOULD_BE_HELD_AGAIN(checks=checks))
    forbidden = (why := refusal(Verb.EVICT)) is not None and not why.is_a(*SPARES_WORK)
    evicts = not forbidden and responses.will_evict(node, rules, draft.gate_facts.set_mode)
    if not refusal(Verb.RESTART) and any(rules.repair.has_ladder(each.name, fatal=each.fatal) for each in faults):
        effects += [WouldRespond.WOULD_BE_REPAIRED(), *foresee_repair(draft, node)[0]]
        return effects, rules.emptying_options(pool) if evicts else None
    return ([*effects, WouldRespond.WOULD_BE_DRAINED()], rules.drain_options(pool)) if evicts else (effects, None)
