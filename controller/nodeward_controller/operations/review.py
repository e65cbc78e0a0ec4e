"""Carrying out what the policy decides about one node. It only edits intent."""

import functools
from collections.abc import Sequence

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import UNREACHABLE, Check, summary_of
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.policy.decisions import Standing
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations import records
from nodeward_controller.operations.workflows import drain
from nodeward_controller.operations.workflows.repair import workflow as repair


def review(draft: Draft, node: Node) -> None:
    before = draft.intent(node)
    repairing = draft.unfinished(before.repair.operation) if before.repair and before.repair.operation else None
    given = decisions.PolicyInput(node, before, node.latch_epoch, draft.budget_usage(node), repairing is not None)
    decision = decisions.review(given, draft.gate_facts)
    draft.set_intent(node, decision.intent)
    draft.cluster_intent = decision.cluster
    if decision.confirmed:
        draft.record(_fault_confirmed(node, decision.confirmed, draft.now.clock), AUTOMATION)
    for event in decision.events:
        draft.record(event, AUTOMATION)
    if before.held_automatically and not decision.intent.held_automatically:
        records.cancel_for_hold(draft, [node.name], AUTOMATIC_HOLD, OperationCause.NODE_RECOVERED())
    if decision.start_drain:
        drain.begin_unattended(draft, node, AUTOMATIC_HOLD)
    if decision.start_repair:
        repair.begin_unattended(draft, node)
    if repairing:
        decision.standing = Standing.BEING_REPAIRED(operation=repairing.id, why=repairing.cause)
    draft.afterwards.append(functools.partial(_show, draft.cluster, node.name, decision))


def _show(cluster: Cluster, node: str, decision: decisions.Decision) -> None:
    if node in cluster.standings:
        cluster.standings[node] = decision.standing
    if node in cluster.standings and decision.waiting:
        cluster.waiting_for_budget.add(node)
    else:
        cluster.waiting_for_budget.discard(node)


def _fault_confirmed(node: Node, faults: Sequence[Check], now: float) -> Reason:
    """The reliability report reads its fields."""
    run, checks = node.presence.latest, [fault.name for fault in faults]
    onsets = [node.watch.onset(check, now) for check in checks]
    if run and run.id and UNREACHABLE in checks:
        onsets.append(run.heard_at)
    return EventKind.FAULT_CONFIRMED(
        node=node.name,
        fault=summary_of(faults),
        pool=node.verdict.pool,
        checks=checks,
        detected_in=round(now - min(onsets), 3),
    )
