"""Gathering what the advice for a node rests on."""

from nodeward_common.api.orders import Rung
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.gate import GateFacts
from nodeward_controller.model.intent import Repair
from nodeward_controller.model.nodes.advice import Situation
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations.workflows.repair import escalation


def situation_of(cluster: Cluster, node: Node, facts: GateFacts) -> Situation:
    record = node.intent.repair
    repair = cluster.operations.get(record.operation or "") if record else None

    def next_rung() -> Rung | None:
        kinds = escalation.kinds_of(cluster, node, node.verdict.to_repair_by_hand)
        tried = repairs.remembered(record, cluster.rules.repair.relapse_within, facts.now.clock)
        return escalation.next_rung(cluster, node, kinds.values(), tried or Repair())

    return Situation(
        node,
        facts,
        repair=repair if repair and not repair.state.finished else None,
        waits_for_budget=node.name in cluster.pools.waiting_for_budget,
        revoked=cluster.is_revoked(node.address),
        next_rung=next_rung,
    )
