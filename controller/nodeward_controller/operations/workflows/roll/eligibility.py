"""Which nodes a roll takes, and which it passes by. Its preview and its steps both go by this."""

import itertools
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace
from typing import Self

from nodeward_common.api import orders
from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.text import one_line
from nodeward_controller.bulk import sorted_names
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.gate import GateFacts, Request, Verb, ask
from nodeward_controller.model.intent import REPAIR_HOLD, ROLL_HOLD, NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.status import NodeCause
from nodeward_controller.model.policy.rules import parse_limit
from nodeward_controller.model.reasons import Code, Reason

_RESUMES_WITHIN = 7 * 86400.0
_MOST_NAMED = 100


class Unfit(Code):
    HELD_FOR_A_FAULT = "it is held for a fault"
    OUT_OF_SERVICE = "it is {status}"
    POWERED_DOWN = "it is powered down"
    NO_ROOM = "{out:count=node} out already ({nodes:hostlist}), and max_unavailable is {limit}"
    EXPECTATION_UNMET = "{key} is {found:list}, not {wanted}"


class RollParams(orders.Roll):
    overrides: dict[str, tuple[str, ...]] = {}
    """By node, the claims that stood when the roll was ordered. It yields to one that came later."""

    def for_node(self, name: str) -> Self:
        return self.model_copy(update={"overrides": {name: self.overrides.get(name, ())}})

    def request(self, actor: str, node: Node) -> Request:
        overrides = self.overrides.get(node.name, ())
        return Request(Verb.MAINTAIN, actor, ignore_windows=self.ignore_windows, overrides=overrides)


def is_done(intent: NodeIntent, order: orders.Roll, accepted: float) -> bool:
    """By this roll, or by a recent one of the same work that stopped early."""
    rolled = intent.rolled
    since = accepted - (0.0 if order.restart else _RESUMES_WITHIN)
    return rolled is not None and rolled.done and rolled.work == order.work and rolled.at >= since


def unfit(node: Node, order: RollParams, actor: str, facts: GateFacts) -> Reason | None:
    """Why a roll passes it by. One that an earlier roll left held is taken in any state."""
    verdict, intent = node.verdict, node.intent
    if refusal := ask(replace(order.request(actor, node), ignore_windows=True), node, intent, facts):
        return refusal
    if intent.held_automatically or intent.hold(REPAIR_HOLD):
        return Unfit.HELD_FOR_A_FAULT()
    if intent.hold(ROLL_HOLD):
        return None
    if verdict.status not in (NodeStatus.RUNNING, NodeStatus.CORDONED):
        return Unfit.OUT_OF_SERVICE(status=verdict.status)
    if verdict.away:
        return Unfit.POWERED_DOWN() if node.dormant else verdict.cause
    return NodeCause.AGENT_SILENT() if verdict.agent is AgentState.SILENT else None


def unmet_by(node: Node, order: orders.Roll) -> Iterator[Reason]:
    report = node.last_report()
    gpus = report.gpus if report else ()
    found: dict[str, set[str | None]] = {
        "gpu.driver": {gpu.driver for gpu in gpus},
        "gpu.vbios": {gpu.vbios for gpu in gpus},
        "gpu.count": {str(len(gpus))},
        "agent.version": {report.agent_version if report else None},
    }
    for key, wanted in order.expect.items():
        if key in found and found[key] != {wanted}:
            seen = sorted(one_line(each or "unknown", 80) for each in found[key] or [None])
            yield Unfit.EXPECTATION_UNMET(key=key, found=seen, wanted=wanted)


def needs_no_work(node: Node, order: orders.Roll) -> bool:
    """One that an earlier roll left held may be half done, whatever it reports."""
    is_known = node.agent is not None and not node.intent.hold(ROLL_HOLD)
    return order.skip_if_met and is_known and not any(unmet_by(node, order))


def allowance(cluster: Cluster, order: orders.Roll, pools: Iterable[str]) -> tuple[int, int]:
    """How many nodes of the roll's pools may be out, and how many are, for whatever cause."""
    tallies = list(filter(None, map(cluster.pools.get, pools)))
    size, running = sum(each.size for each in tallies), sum(each.counts[NodeStatus.RUNNING] for each in tallies)
    return parse_limit(order.max_unavailable).of(size, at_least=1), size - running


def is_out(node: Node, pools: Container[str]) -> bool:
    return node.verdict.pool in pools and node.verdict.status is not NodeStatus.RUNNING


async def no_room(out: Collection[str], limit: int) -> Reason:
    return Unfit.NO_ROOM(out=len(out), nodes=itertools.islice(await sorted_names(out), _MOST_NAMED), limit=limit)
