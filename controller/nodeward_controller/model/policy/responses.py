"""Which faults are worth evicting for, and after how long. docs/automation.md has the table."""

import math
from dataclasses import dataclass, replace

from nodeward_common.api.resources import Mode
from nodeward_controller.model.intent import NodeIntent
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Check
from nodeward_controller.model.policy.rules import Rules
from nodeward_controller.model.repair.ladders import RESTARTS


@dataclass(frozen=True, slots=True)
class Delay:
    """How long a fault must last before work is evicted for it. Infinite if work never is."""

    check: str
    evict_after: float
    left: float


def delay(fault: Check, node: Node, intent: NodeIntent, rules: Rules, now: float) -> Delay:
    evict_after = 0.0 if fault.fatal else rules.rule(node.verdict.pool, fault.name, None).evict_after
    if evict_after < math.inf and _was_drained_for(fault, intent):
        return Delay(fault.name, evict_after, 0.0)
    left = evict_after - node.watch.failing_for(fault.name, now)
    return Delay(fault.name, evict_after, left if round(left, 6) > 0 else 0.0)


def evicting_faults(node: Node, intent: NodeIntent, rules: Rules, set_mode: Mode | None, now: float) -> list[Delay]:
    """Of the confirmed faults that stand now, those whose mode allows a drain.

    A fatal one is latched, so it stands even while its agent cannot be heard.
    """

    def counts(fault: Check) -> bool:
        rule = rules.rule(node.verdict.pool, fault.name, set_mode)
        known = fault.fatal or _was_drained_for(fault, intent)
        confirmed = known or not node.watch.confirmed_in(fault.name, rule.confirm_after, intent.overruled_at, now)
        return confirmed and rule.mode.allows(Mode.DRAIN)

    faults = dict.fromkeys([*node.verdict.faults, *(check for check in node.verdict.failing if check.fatal)])
    return [delay(fault, node, intent, rules, now) for fault in faults if counts(fault)]


def will_evict(node: Node, rules: Rules, set_mode: Mode | None) -> bool:
    """If its faults last."""
    found = ((fault, rules.rule(node.verdict.pool, fault.name, set_mode)) for fault in node.verdict.faults)
    return any(rule.mode.allows(Mode.DRAIN) and (fault.fatal or rule.evict_after < math.inf) for fault, rule in found)


def stays_empty(intent: NodeIntent) -> bool:
    """Its repair has had it empty for a rung or a validation, so there is no work left to spare."""
    if (repair := intent.repair) is None:
        return False
    own = (each for each in repair.attempts if each.ended_at is None or each.ended_at > repair.returned_at)
    return bool(repair.suspected) or any(each.rung not in RESTARTS for each in own)


def begin_drain(node: Node, intent: NodeIntent, rules: Rules, set_mode: Mode | None, now: float) -> NodeIntent:
    """Note in its episode that a drain begins, and for which faults."""
    if (episode := intent.episode) is None:
        return intent
    due = (each.check for each in evicting_faults(node, intent, rules, set_mode, now) if not each.left)
    drained_for = tuple(sorted({*episode.drained_for, *due}))
    return replace(intent, episode=replace(episode, drain_started=True, drained_for=drained_for))


def with_drain_started(intent: NodeIntent, *, started: bool) -> NodeIntent:
    """The policy begins a drain only while none has been started."""
    return replace(intent, episode=intent.episode and replace(intent.episode, drain_started=started))


def _was_drained_for(fault: Check, intent: NodeIntent) -> bool:
    return intent.episode is not None and fault.name in intent.episode.drained_for
