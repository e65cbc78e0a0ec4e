"""A run in words: how much happened, and in what order."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from tests.chaos.evidence import Evidence
from tests.chaos.judge import AUTO, Violation


def summary(evidence: Evidence, violations: list[Violation]) -> str:
    ours = [change for change in evidence.changes if change.ours]
    rows = {
        "harms": _tally(harm.kind for harm, _ in evidence.harms),
        "takeovers": len(evidence.leaders) - 1,
        "node faults": len(evidence.faults),
        "outside cordons": _tally(change.scheduler for change in evidence.changes if change.closed and not change.ours),
        "autoscaler's taints": len(evidence.removals),
        "idle connections cut": evidence.idle_cuts,
        "commands": _tally(command.verb for command in evidence.commands),
        "their outcomes": _tally(command.outcome for command in evidence.commands),
        "writes of holds": _tally(change.scheduler for change in ours),
        "with the hold auto": sum(AUTO in change.holds for change in ours),
        "evictions sent": sum(request.resource == "pods/eviction" for request in evidence.requests),
        "reboots": len(evidence.reboots),
        "violations": _tally(violation.rule for violation in violations),
    }
    lines = [f"{name:<22}{value}" for name, value in rows.items()]
    return "\n".join(lines + [f"{_clock(each.time)} {each.rule}: {each.detail}" for each in violations[:50]])


def timeline(evidence: Evidence, violations: list[Violation]) -> str:
    moments = sorted(
        [*_moments(evidence), *((each.time, f"VIOLATION {each.rule}: {each.detail}") for each in violations)]
    )
    return "".join(f"{_clock(time)} {text}\n" for time, text in moments if 0 < time < math.inf)


def _moments(evidence: Evidence) -> Iterator[tuple[float, str]]:
    for harm, span in evidence.harms:
        yield span.began, " ".join([harm.kind, harm.target, *(f"from {name}" for name in harm.cut_from)])
        yield span.ended, f"mend {harm.target}"
    for node, span in evidence.faults:
        yield span.began, f"{node} fails"
        yield span.ended, f"{node} recovers"
    for node, span in evidence.removals:
        yield span.began, f"{node} gets the autoscaler's taint"
        yield span.ended, f"{node} loses the autoscaler's taint"
    for node, time in evidence.reboots:
        yield time, f"{node} reboots"
    for command in evidence.commands:
        yield command.sent, f"{command.node} {command.verb} {command.hold} is sent"
        yield command.succeeded, f"{command.node} {command.verb} {command.hold} has succeeded"
    for change in evidence.changes:
        state = f"{'closed' if change.closed else 'open'} {sorted(change.holds) if change.ours else 'by an outsider'}"
        yield change.time, f"{change.node} in {change.scheduler}: {state}"
    for request in filter(lambda request: request.resource == "pods/eviction", evidence.requests):
        yield request.time, f"{request.controller} evicts {request.name}"
    for time, leader in evidence.leaders:
        yield time, f"{leader} leads"


def _tally(kinds: Iterable[str]) -> str:
    counts = Counter(kinds)
    parts = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return f"{counts.total()} ({parts})" if counts else "0"


def _clock(time: float) -> str:
    return "in the end" if time == math.inf else f"{datetime.fromtimestamp(time).astimezone():%T.%f}"[:-3]
