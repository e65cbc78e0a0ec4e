"""Carrying out what the policy decides, and ending holds and mutes whose time is up. It only edits intent."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NoReturn

from pydantic import JsonValue

from nodeward_common.api.resources import Mode
from nodeward_common.text import some
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.editor import Draft, Editor
from nodeward_controller.model.intent import AUTOMATIC_HOLD, AUTOMATION, CONTROLLER, NodeIntent
from nodeward_controller.model.nodes.node import UNREACHABLE, Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy import decisions
from nodeward_controller.model.repair import repairs
from nodeward_controller.operations import records
from nodeward_controller.queues import WorkQueue
from nodeward_controller.store.database import StoreError

_REVIEW_EVERY = 0.5
_PAUSE_FOR_EACH_NODE = 1e-3  # so that the rounds take little of the time, however many nodes are ailing


class Automation:
    def __init__(self, cluster: Cluster, editor: Editor) -> None:
        self.standings: dict[str, str | None] = {}
        """Each node that needs regular review, and where it stands."""
        self._cluster = cluster
        self._editor = editor
        self._changed: WorkQueue[Node] = WorkQueue()
        cluster.listeners.append(self._look_at)

    async def run(self) -> NoReturn:
        for node in self._cluster.nodes.values():
            self._look_at(node)
        clock, next_round = self._cluster.clock, 0.0
        while True:
            nodes = set(await self._changed.take_all(timeout=max(0.0, next_round - clock.now())))
            if clock.now() >= next_round:
                next_round = clock.now() + max(_REVIEW_EVERY, len(self.standings) * _PAUSE_FOR_EACH_NODE)
                nodes.update(self._cluster.nodes[name] for name in self.standings)
            if nodes or self._cluster.intent.mutes:
                with contextlib.suppress(StoreError):  # the next round tries again
                    await self._editor.edit(functools.partial(self._review_all, nodes))

    def review(self, draft: Draft, node: Node) -> None:
        cluster, before = self._cluster, draft.intent(node)
        run = node.presence.latest
        epoch = run.summary.latch_epoch if run else None
        repair = draft.unfinished(before.repair.operation) if before.repair and before.repair.operation else None
        case = decisions.PolicyInput(
            node.name, before, node.verdict, node.watch, epoch, draft.census(node), repair is not None
        )
        set_mode = draft.cluster_intent.mode if cluster.schedulers else Mode.OBSERVE
        decision = decisions.review(case, draft.cluster_intent, cluster.rules, set_mode, draft.now)
        draft.set_intent(node, decision.intent)
        draft.cluster_intent = decision.cluster
        if decision.confirmed:
            _record_fault(draft, node, decision.confirmed)
        for kind, message in decision.notes:
            draft.record(kind, message, node.name, AUTOMATION)
        if before.held_automatically and not decision.intent.held_automatically:
            records.cancel_for_hold(draft, [node.name], AUTOMATIC_HOLD, "the node has recovered")
        if decision.start_drain and (hold := decision.intent.hold(AUTOMATIC_HOLD)):
            records.begin_unattended_drain(draft, node, hold)
        if decision.start_repair and (hold := decision.intent.hold(AUTOMATIC_HOLD)):
            repair = records.begin_unattended_repair(draft, node, hold)
            draft.set_intent(node, repairs.begin(decision.intent, repair.id))
        if repair:
            decision.standing = f"being repaired by operation {repair.id}: {repair.message}"
        draft.afterwards.append(functools.partial(self._show, node.name, decision))

    def _show(self, node: str, decision: decisions.Decision) -> None:
        if node in self.standings:
            self.standings[node] = decision.standing
        if node in self.standings and decision.waiting:
            self._cluster.waiting_for_budget.add(node)
        else:
            self._cluster.waiting_for_budget.discard(node)

    def _look_at(self, node: Node) -> None:
        if not node.retired and (node.verdict.faults or _has_timers(node.intent)):
            self.standings.setdefault(node.name, None)
            if not node.intent.held_automatically:  # one that is can wait for the next round
                self._changed.add(node)
        else:
            self.standings.pop(node.name, None)
            self._cluster.waiting_for_budget.discard(node.name)

    def _review_all(self, nodes: Iterable[Node], draft: Draft) -> None:
        _expire_mutes(draft)
        for node in sorted((node for node in nodes if not node.retired), key=_urgency):
            _expire_holds(draft, node)
            self.review(draft, node)


def _record_fault(draft: Draft, node: Node, faults: Sequence[Check]) -> None:
    """The reliability report reads its data."""
    now, run = draft.now.clock, node.presence.latest
    onsets = [node.watch.onset(fault.name, now) for fault in faults]
    if run and run.id and any(fault.name == UNREACHABLE for fault in faults):
        onsets.append(run.heard_at)
    message = f"{node.name} has a confirmed fault: {some(map(str, faults), 3, '; ')}"
    checks: list[JsonValue] = [fault.name for fault in faults]
    data: dict[str, JsonValue] = {
        "pool": node.verdict.pool,
        "checks": checks,
        "detected_in": round(now - min(onsets), 3),
    }
    draft.changes.events.append(draft.cluster.event(decisions.FAULT_CONFIRMED, message, node.name, AUTOMATION, data))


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
            draft.record("hold.expired", f"the hold {hold.name} on {node.name} has expired", node.name, CONTROLLER)
            records.cancel_for_hold(draft, [node.name], hold.name, "its hold has expired")


def _expire_mutes(draft: Draft) -> None:
    mutes = dict(draft.cluster_intent.mutes)
    for check in [check for check, mute in mutes.items() if mute.expires_at <= draft.now.clock]:
        del mutes[check]
        draft.record("check.unmuted", f"the mute of the check {check} has expired", None, CONTROLLER)
    draft.cluster_intent = replace(draft.cluster_intent, mutes=mutes)
