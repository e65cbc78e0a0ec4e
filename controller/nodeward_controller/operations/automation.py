"""Carrying out what the policy decides, and ending holds and mutes whose time is up. It only edits intent."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NoReturn

from nodeward_common.api import orders
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION, CONTROLLER, NodeIntent
from nodeward_controller.model.nodes.node import UNREACHABLE, Node
from nodeward_controller.model.nodes.observations import Check, summary_of
from nodeward_controller.model.operations import OperationCause
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.policy.decisions import Standing
from nodeward_controller.model.reasons import Reason
from nodeward_controller.operations import controls, records
from nodeward_controller.operations.workflows import drain
from nodeward_controller.operations.workflows.repair import workflow as repair
from nodeward_controller.queues import WorkQueue
from nodeward_controller.store.database import StoreError

_REVIEW_EVERY = 0.5
_PAUSE_FOR_EACH_NODE = 1e-3  # so that the rounds take little of the time, however many nodes are ailing


class Automation:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        cluster, clock, next_round = self._cluster, self._cluster.clock, 0.0
        for node in cluster.nodes.values():
            self._look_at(node)
        while True:
            nodes = set(await self._changed.take_all(timeout=max(0.0, next_round - clock.now())))
            if clock.now() >= next_round:
                next_round = clock.now() + max(_REVIEW_EVERY, len(cluster.standings) * _PAUSE_FOR_EACH_NODE)
                nodes.update(cluster.nodes[name] for name in cluster.standings)
            if nodes or cluster.intent.mutes:
                with contextlib.suppress(StoreError):  # the next round tries again
                    await self._editor.edit(functools.partial(_review_all, nodes))

    def _look_at(self, node: Node) -> None:
        if not node.retired and (node.verdict.faults or _has_timers(node.intent)):
            self._cluster.standings.setdefault(node.name, None)
            if not node.intent.held_automatically:  # one that is can wait for the next round
                self._changed.add(node)
        else:
            self._cluster.standings.pop(node.name, None)
            self._cluster.waiting_for_budget.discard(node.name)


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


def _review_all(nodes: Iterable[Node], draft: Draft) -> None:
    for check, mute in draft.cluster_intent.mutes.items():
        if mute.expires_at <= draft.now.clock:
            controls.unmute(draft, check, orders.Order(reason="its mute has expired"), CONTROLLER)
    for node in sorted((node for node in nodes if not node.retired), key=_urgency):
        _expire_holds(draft, node)
        review(draft, node)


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


def _has_timers(intent: NodeIntent) -> bool:
    return intent.episode is not None or any(hold.expires_at is not None for hold in intent.holds)


def _urgency(node: Node) -> tuple[bool, bool, float, str]:
    """Held nodes first, as they may free a slot. It goes to a fatal fault, then to the one that has waited longest."""
    waiting_since = node.intent.faults[-1] if node.intent.episode and node.intent.faults else float("inf")
    fatal = any(fault.fatal for fault in node.verdict.faults)
    return not node.intent.held_automatically, not fatal, waiting_since, node.name


def _expire_holds(draft: Draft, node: Node) -> None:
    for hold in draft.intent(node).holds:
        if hold.expires_at is not None and hold.expires_at <= draft.now.clock:
            draft.set_intent(node, draft.intent(node).release(hold.name, hold.actor))
            draft.record(EventKind.HOLD_EXPIRED(node=node.name, hold=hold.name), CONTROLLER)
            records.cancel_for_hold(draft, [node.name], hold.name, OperationCause.ITS_HOLD_EXPIRED())
