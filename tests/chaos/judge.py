"""The rules, applied to the evidence of a run. Pure, and it shares no code with the product."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tests.chaos.evidence import Change, Command, Evidence, Request, Span
from tests.chaos.plan import CONTROLLERS, Harm

AUTO = "auto"

_ALLOWED = {("patch", "nodes"), ("patch", "nodes/status"), ("create", "pods/eviction"), ("create", "events")}
_IN_FLIGHT = 1.0
"""How long a request may take to arrive when nothing is in its way."""
_FAULT_MEMORY = 60.0
"""A hold may be written this long after its fault has ended, as harms delay both the news and the write."""
_SLURM_GAP = 2.0
"""Slurm has no conditional update, so a reason that is set between our read and our write is overwritten."""
_NEWS_TAKES = 3.0
"""How long a controller may need to learn of a claim, or an agent to act on a request, when nothing is harmed."""
_SLURM_SAVES_WITHIN = 10.0
"""slurmctld forgets what it had not saved when it was killed."""


@dataclass(frozen=True, order=True)
class Violation:
    time: float
    rule: str
    detail: str


def judge(evidence: Evidence) -> list[Violation]:
    rules = (
        _holds_stand,
        _holds_have_causes,
        _outside_cordons_stand,
        _budget_is_kept,
        _requests_are_guarded,
        _evictions_are_asked_for,
        _claims_are_respected,
        _one_leader_writes,
        _operations_end_well,
        _successes_are_true,
        _all_comes_to_rest,
    )
    return sorted(violation for rule in rules for violation in rule(evidence))


def _holds_stand(evidence: Evidence) -> Iterator[Violation]:
    for change in filter(lambda change: change.ours, evidence.changes):
        shown = change.holds if change.closed else frozenset()
        if dropped := _standing(evidence, change.scheduler, change.node, change.time) - shown:
            yield Violation(change.time, "hold dropped", f"{_describe(change)}, while {sorted(dropped)} stood")


def _holds_have_causes(evidence: Evidence) -> Iterator[Violation]:
    for change in filter(lambda change: change.ours and change.closed, evidence.changes):
        before = _state(evidence, change.scheduler, change.node, change.time)
        if not change.holds and not before.closed:
            yield Violation(change.time, "cordon without cause", _describe(change))
        for hold in change.holds - before.holds:
            if not (_has_fault(evidence, change) if hold == AUTO else _is_wanted(evidence, change, hold)):
                yield Violation(change.time, "cordon without cause", f"{_describe(change)}, and {hold} has none")


def _outside_cordons_stand(evidence: Evidence) -> Iterator[Violation]:
    theirs: dict[tuple[str, str], float] = {}
    for change in sorted(evidence.changes, key=lambda change: change.time):
        place = (change.scheduler, change.node)
        if not change.ours:
            theirs.pop(place, None)
            theirs |= {place: change.time} if change.closed else {}
        elif place in theirs and (change.scheduler == "slurm" or not change.closed):
            since = theirs.pop(place)
            if change.scheduler == "kubernetes" or not _slurm_hid_it(evidence, since, change.time):
                yield Violation(change.time, "outside cordon undone", _describe(change))


def _budget_is_kept(evidence: Evidence) -> Iterator[Violation]:
    """A hold that is still shown may be on its way out, so only those count whose fault goes on.

    Nor does one on a node that was being removed.
    """
    nodes = {change.node for change in evidence.changes}
    for change in filter(lambda change: AUTO in change.holds, evidence.changes):
        held = {change.node} | {n for n in nodes if AUTO in _standing(evidence, change.scheduler, n, change.time)}
        held -= {n for n, span in evidence.removals if span.overlaps(change.time - _FAULT_MEMORY, change.time)}
        is_new = AUTO not in _state(evidence, change.scheduler, change.node, change.time).holds
        if is_new and len(held) > evidence.max_held:
            yield Violation(change.time, "budget exceeded", f"{change.scheduler} has {AUTO} on {sorted(held)}")


def _requests_are_guarded(evidence: Evidence) -> Iterator[Violation]:
    for request in evidence.requests:
        if (request.verb, request.resource) not in _ALLOWED:
            yield Violation(request.time, "forbidden request", _quote(request))
        elif request.body is not None and not _has_precondition(request):  # none, if it was turned away unread
            yield Violation(request.time, "no precondition", _quote(request))


def _evictions_are_asked_for(evidence: Evidence) -> Iterator[Violation]:
    draining = {AUTO} | {command.hold for command in evidence.commands if command.verb == "drain"}
    for request in filter(lambda request: request.resource == "pods/eviction", evidence.requests):
        node, sent = request.name.split("-")[0], _earliest_sending(evidence, request)  # pods are named for their node
        states = _states_during(evidence, node, Span(sent, request.time))
        states += (
            each for each in evidence.undecided if each.node == node and states[0].time < each.time < request.time
        )
        if not any(state.closed for state in states):
            yield Violation(request.time, "eviction from an open node", _quote(request))
        elif not any(state.holds & draining for state in states):
            yield Violation(request.time, "eviction without a drain", _quote(request))


def _claims_are_respected(evidence: Evidence) -> Iterator[Violation]:
    draining = {command.hold for command in evidence.commands if command.verb == "drain"}
    for request in filter(lambda request: request.resource == "pods/eviction", evidence.requests):
        node, span = request.name.split("-")[0], Span(_earliest_sending(evidence, request), request.time)
        shown = {hold for state in _states_during(evidence, node, span) for hold in state.holds}
        if AUTO in shown and not shown & draining and (claim := _claim_throughout(evidence, node, span)):
            yield Violation(request.time, "eviction under a claim", f"{_quote(request)}, under {claim}")
    for node, time in evidence.reboots:
        delays = (span.began for _, span in _disturbances(evidence) if span.overlaps(time - _NEWS_TAKES, time))
        if claim := _claim_throughout(evidence, node, Span(min([time, *delays]) - _NEWS_TAKES, time)):
            yield Violation(time, "reboot under a claim", f"{node}, under {claim}")


def _one_leader_writes(evidence: Evidence) -> Iterator[Violation]:
    takeovers = itertools.pairwise([*sorted(evidence.leaders), (math.inf, "")])
    terms = [(leader, Span(began, ended)) for (began, leader), (ended, _) in takeovers]
    for request in evidence.requests:
        sent = _earliest_sending(evidence, request)
        if not any(leader == request.controller and term.overlaps(sent, request.time) for leader, term in terms):
            yield Violation(request.time, "write by a deposed leader", _quote(request))


def _operations_end_well(evidence: Evidence) -> Iterator[Violation]:
    for command in evidence.commands:
        cut_short = command.verb != "uncordon" and _release(evidence, command.hold) and command.outcome == "cancelled"
        if command.outcome != "succeeded" and not cut_short:
            rule = "operation lost" if command.outcome == "lost" else "operation did not succeed"
            yield Violation(command.sent, rule, f"{_name(command)}: {command.refusal or command.outcome}")
    for operation in evidence.unfinished:
        yield Violation(math.inf, "operation unfinished", operation)


def _successes_are_true(evidence: Evidence) -> Iterator[Violation]:
    for command in filter(lambda command: command.succeeded < math.inf, evidence.commands):
        if command.pods_left:
            yield Violation(command.succeeded, "false success", f"{_name(command)} left {command.pods_left}")
        for scheduler in ("kubernetes", "slurm"):
            history = _history(evidence, scheduler, command.node, command.succeeded)
            states = [_state(evidence, scheduler, command.node, command.sent)]
            states += [each for each in history if each.time >= command.sent]
            if scheduler == "slurm":
                states += _slurm_may_be_back_at(evidence, command)
            else:
                meanwhile = (each for each in evidence.undecided if command.sent <= each.time < command.succeeded)
                states += [each for each in meanwhile if each.node == command.node]
            if command.verb == "uncordon":
                shown = any(command.hold not in state.holds for state in states)
            else:  # in Slurm, someone else's drain does for ours
                shown = any(command.hold in s.holds or (scheduler == "slurm" and not s.ours) for s in states)
            if not shown:
                yield Violation(command.succeeded, "false success", f"{_name(command)} never reached {scheduler}")


def _all_comes_to_rest(evidence: Evidence) -> Iterator[Violation]:
    for state in evidence.at_rest:
        kept = kept_holds(evidence, state.node)
        if (state.closed, state.holds) != (bool(kept), kept):
            yield Violation(state.time, "wrong at rest", f"{_describe(state)}, and should have {sorted(kept)}")
    for traceback in evidence.tracebacks:
        yield Violation(math.inf, "crash", traceback)


def kept_holds(evidence: Evidence, node: str) -> set[str]:
    placed = (command.hold for command in evidence.commands if command.node == node and command.operation)
    return {hold for hold in placed if not _release(evidence, hold)}


def _standing(evidence: Evidence, scheduler: str, node: str, time: float) -> set[str]:
    """A hold stands once the scheduler has shown it or its operation has succeeded, until its release is sent.

    The automatic one stands until the end of the fault during which it appeared.
    """
    history = _history(evidence, scheduler, node, time)
    known = {hold for change in history for hold in change.holds} - {AUTO}
    known |= {command.hold for command in evidence.commands if command.node == node and command.succeeded < time}
    standing = {hold for hold in known if not (release := _release(evidence, hold)) or release.sent > time}
    for fault in (span for name, span in evidence.faults if name == node and span.overlaps(time, time)):
        steps = itertools.pairwise([_open(scheduler, node), *history])
        if any(AUTO in after.holds - before.holds and after.time > fault.began for before, after in steps):
            standing.add(AUTO)
    return standing


def _claim_throughout(evidence: Evidence, node: str, span: Span) -> str | None:
    """One that the controller must have known of by the span's beginning."""
    if holds := frozenset.intersection(*(state.holds for state in _states_during(evidence, node, span))) - {AUTO}:
        return f"the hold {min(holds)}"
    claims = [("the autoscaler's taint", "apiserver", its) for name, its in evidence.removals if name == node]
    claims += [("a colleague's cordon", "apiserver", its) for its in _outside_cordons(evidence, "kubernetes", node)]
    claims += [("a colleague's drain", "slurmctld", its) for its in _outside_cordons(evidence, "slurm", node)]
    for name, server, its in claims:
        if _known_by(evidence, server, its.began) <= span.began and span.ended < its.ended:
            return name
    return None


def _outside_cordons(evidence: Evidence, scheduler: str, node: str) -> Iterator[Span]:
    """Our holds go beside a cordon in Kubernetes. In Slurm any write replaces it, and a crash may forget it."""
    history = [each for each in _history(evidence, scheduler, node, math.inf) if scheduler == "slurm" or not each.ours]
    for change, after in itertools.zip_longest(history, history[1:]):
        ended = after.time if after else math.inf
        if (
            change.closed
            and not change.ours
            and not (scheduler == "slurm" and _slurm_hid_it(evidence, change.time, ended))
        ):
            yield Span(change.time, ended)


def _known_by(evidence: Evidence, server: str, time: float) -> float:
    """News arrives in the first moments for which neither its server nor a controller is harmed."""
    for harm, span in sorted(_disturbances(evidence), key=lambda each: each[1].began):
        if harm.target in (server, *CONTROLLERS) and span.overlaps(time, time + _NEWS_TAKES):
            time = span.ended
    return time + _NEWS_TAKES


def _disturbances(evidence: Evidence) -> Iterator[tuple[Harm, Span]]:
    """After a cut, TCP may wait as long again before it resends."""
    for harm, span in evidence.harms:
        yield harm, Span(span.began, span.ended + (span.ended - span.began if harm.kind == "cut" else 0))


def _states_during(evidence: Evidence, node: str, span: Span) -> list[Change]:
    later = [each for each in _history(evidence, "kubernetes", node, span.ended) if each.time >= span.began]
    return [_state(evidence, "kubernetes", node, span.began), *later]


def _has_precondition(request: Request) -> bool:
    if request.resource == "pods/eviction":
        return bool(request.body.get("deleteOptions", {}).get("preconditions", {}).get("uid"))
    return request.resource != "nodes" or bool(request.body.get("metadata", {}).get("resourceVersion"))


def _is_wanted(evidence: Evidence, change: Change, hold: str) -> bool:
    asked = any(c.hold == hold and c.node == change.node and c.sent <= change.time for c in evidence.commands)
    release = _release(evidence, hold)
    return asked and not (release and release.succeeded < change.time)


def _has_fault(evidence: Evidence, change: Change) -> bool:
    if change.scheduler == "slurm" and AUTO in _state(evidence, "kubernetes", change.node, change.time).holds:
        return True  # it was judged there, and Slurm may get it long after, when someone else's drain lifts
    causes = [span for node, span in evidence.faults if node == change.node]
    if change.unreachable:
        agent = f"agent-{change.node}"
        causes = [span for harm, span in evidence.harms if agent in (harm.target, *harm.cut_from)]
    return any(span.overlaps(change.time - _FAULT_MEMORY, change.time) for span in causes)


def _slurm_kills(evidence: Evidence) -> list[float]:
    return [span.began for harm, span in evidence.harms if (harm.kind, harm.target) == ("kill", "slurmctld")]


def _slurm_may_be_back_at(evidence: Evidence, command: Command) -> Iterator[Change]:
    """A killed slurmctld restarts from the state that it last saved, and logs no change for that."""
    history = [_open("slurm", command.node), *_history(evidence, "slurm", command.node, command.succeeded)]
    for kill in (time for time in _slurm_kills(evidence) if time < command.succeeded):
        if not any(kill < each.time < command.sent for each in history):
            for before, unsaved in itertools.pairwise(history):
                if kill - _SLURM_SAVES_WITHIN < unsaved.time < kill:
                    yield before


def _slurm_hid_it(evidence: Evidence, drained: float, overwritten: float) -> bool:
    forgotten = any(drained < kill < min(overwritten, drained + _SLURM_SAVES_WITHIN) for kill in _slurm_kills(evidence))
    return forgotten or overwritten - drained < _SLURM_GAP


def _earliest_sending(evidence: Evidence, request: Request) -> float:
    """A frozen server reads its queue when it wakes, and a cut delays what was sent."""
    earliest = request.time
    for harm, span in _disturbances(evidence):
        frozen = (harm.kind, harm.target) == ("freeze", "apiserver")
        cut = harm.kind == "cut" and (
            harm.target == request.controller or (harm.target == "apiserver" and request.controller in harm.cut_from)
        )
        if (frozen or cut) and span.began <= request.time <= span.ended + _IN_FLIGHT:
            earliest = min(earliest, span.began)
    return earliest - _IN_FLIGHT


def _release(evidence: Evidence, hold: str) -> Command | None:
    return next((each for each in evidence.commands if each.hold == hold and each.verb == "uncordon"), None)


def _history(evidence: Evidence, scheduler: str, node: str, before: float) -> list[Change]:
    changes = (each for each in evidence.changes if each.node == node and each.scheduler == scheduler)
    return sorted((each for each in changes if each.time < before), key=lambda each: each.time)


def _state(evidence: Evidence, scheduler: str, node: str, before: float) -> Change:
    return [_open(scheduler, node), *_history(evidence, scheduler, node, before)][-1]


def _open(scheduler: str, node: str) -> Change:
    return Change(-math.inf, scheduler, node, ours=True, closed=False)


def _describe(change: Change) -> str:
    return f"{change.node} is {'closed' if change.closed else 'open'} in {change.scheduler} with {sorted(change.holds)}"


def _quote(request: Request) -> str:
    return f"{request.controller}: {request.verb} {request.resource} {request.name}"


def _name(command: Command) -> str:
    return f"{command.verb} {command.node} --hold {command.hold} (operation {command.operation})"
