"""Carrying out what the policy decides about one node. It only edits intent."""

import functools
from collections.abc import Sequence

from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.incidents import faults
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION, Moment
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check, summary_of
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
        incident = _keep_incident(draft, node, decision.confirmed)
        if decision.is_new:
            draft.record(_fault_confirmed(node, decision.confirmed, incident, draft.now), AUTOMATION)
    for event in decision.events:
        draft.record(event, AUTOMATION)
    if before.held_automatically and not decision.intent.held_automatically:
        records.cancel_for_hold(draft, node.name, AUTOMATIC_HOLD, OperationCause.NODE_RECOVERED())
    if decision.start_drain:
        drain.begin_unattended(draft, node, AUTOMATIC_HOLD)
    if decision.start_repair:
        repair.begin_unattended(draft, node)
    if repairing:
        decision.standing = Standing.BEING_REPAIRED(operation=repairing.id, why=repairing.cause)
    draft.afterwards.append(functools.partial(_show, draft.cluster, node, decision))


def _show(cluster: Cluster, node: Node, decision: decisions.Decision) -> None:
    if is_watched := node.name in cluster.standings:
        cluster.standings[node.name] = decision.standing
    cluster.pools.set_waiting(node, waiting=is_watched and bool(decision.waiting))


def _keep_incident(draft: Draft, node: Node, confirmed: Sequence[Check]) -> Incident:
    """In the same commit as the hold, so that no crash can leave a fault without one."""
    cluster, incident = draft.cluster, draft.incident(node.name)
    if incident and faults.can_take_on(incident, node):
        return draft.set_incident(faults.with_faults(incident, node, confirmed, draft.now))
    return draft.set_incident(faults.begin(cluster.name, next(cluster.incident_ids), node, confirmed, draft.now))


def _fault_confirmed(node: Node, confirmed: Sequence[Check], incident: Incident, now: Moment) -> Reason:
    return EventKind.FAULT_CONFIRMED(
        node=node.name,
        fault=summary_of(confirmed),
        pool=node.verdict.pool,
        checks=[fault.name for fault in confirmed],
        detected_in=round((now.wall - faults.began_at(node, confirmed, now)).total_seconds(), 3),
        incident=incident.id,
    )
