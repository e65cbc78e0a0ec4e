"""A node's status: a pure function of what was decided and what is observed. docs/statuses.md has the table."""

import math
from typing import NamedTuple

from nodeward_common.api.resources import AgentState, ClaimKind, NodeStatus
from nodeward_common.protocol.health import Status, worst
from nodeward_controller.model.intent import Ownership, Stage
from nodeward_controller.model.nodes import mutes, signals
from nodeward_controller.model.nodes.node import (
    CONFLICT,
    CONTESTED_LIFTS,
    CONTESTED_WINDOW,
    DEFAULT_POOL,
    IN_TRANSIT,
    ClusterFacts,
    Doubt,
    Node,
    Verdict,
)
from nodeward_controller.model.nodes.observations import UNREACHABLE, Check, FeedState, Listing
from nodeward_controller.model.reasons import Code, Reason, several

RETIRE_AFTER = 600.0
_RETIRE_REMOVED_AFTER = 15.0
_SHUTDOWN_GRACE = 120.0
"""How long the agent of a node that was removed may go on reporting, before that looks like a mistake."""


class NodeCause(Code):
    """Why a node has its status."""

    REQUESTED = "requested from the provider"
    MADE = "made by the provider; {why}"
    NOT_JOINED = "not yet in its schedulers"
    LEAVING = "being drained, to be destroyed"
    BEING_DESTROYED = "being destroyed"
    MAYBE_UNLISTED = "its agent reports, but {schedulers:list} cannot be read, so it is not known to have joined"
    NEVER_LISTED = "its agent reports, but no scheduler lists {node}; if it has joined, the names do not match"
    NO_LONGER_LISTED = "no scheduler lists it any more"
    REMOVED = "removed from its scheduler"
    UNDER_CLAIMS = "{claims:clauses}"
    CHECK_FAILS = "{check}{detail:after=: }"
    CHECK_NOTABLE = "{status}: {check}{detail:after=: }"
    MUTED_CHECK = "muted, but {status}: {check}{detail:after=: }"
    AGENT_STOPPED = "its agent was stopped"
    AGENT_SILENT = "its agent is silent"
    ONLY_AGENT_SILENT = "{silence}, but its scheduler has it ready"
    AGENT_UNHEARD = "no recent word from its agent"
    NO_AGENT = "no agent has reported, so it is judged by its scheduler alone"
    ONLY_SIGNALS = "no agent has reported, so it is judged by its scheduler and outside signals alone"
    CLOSED = "{holders:clauses}"
    SET_ASIDE = "it takes no ordinary work"
    BEING_RELEASED = "its last hold is being released"
    DORMANT = "powered down or not yet started by its scheduler"
    HEALTHY = "all checks pass"
    MAINTENANCE_ANNOUNCED = "{announcement}"
    NAME_SHARED = CONFLICT
    CONTESTED = "contested: something keeps lifting our hold"
    HOLD_REFUSED = "it still takes work, as {schedulers:join= and } keeps refusing our hold"


_HEALTHY = NodeCause.HEALTHY()
_FINE = frozenset({Status.OK, Status.SKIPPED})


def judge(node: Node, facts: ClusterFacts, now: float) -> Verdict:
    seen = _Evidence(node, facts, now)
    status, cause = seen.status()
    contested = bool(node.intent.holds) and len(node.recent_lifts(now)) >= CONTESTED_LIFTS
    causes = [cause, *(seen.muted_failures() if status is NodeStatus.CORDONED else ())]
    if seen.claims and not seen.absence and (untold := seen.claim_details()):
        causes.append(NodeCause.UNDER_CLAIMS(claims=untold))
    if node.announcement and not seen.absence:
        causes.append(NodeCause.MAINTENANCE_ANNOUNCED(announcement=str(node.announcement)))
    if seen.conflict:
        causes.append(NodeCause.NAME_SHARED())
    if contested:
        causes.append(NodeCause.CONTESTED())
    if node.refused_by:
        causes.append(NodeCause.HOLD_REFUSED(schedulers=sorted(node.refused_by)))
    out_of_order = seen.in_service and (status is NodeStatus.NOT_READY or seen.silent)
    faults = seen.faults()
    return Verdict(
        status=status,
        cause=several(causes, len(causes)),
        pool=seen.pool,
        health=seen.health,
        schedulable=bool(node.refused_by) or (not seen.closed and (bool(node.listings) or not facts.schedulers)),
        agent=seen.agent,
        conflict=seen.conflict,
        contested=contested,
        checks=seen.checks,
        listed=bool(node.listings),
        awaited=node.intent.stage is Stage.REQUESTED,
        degrades_pool=out_of_order and not seen.closed and seen.agent is not AgentState.NONE,
        away=seen.away,
        faults=() if seen.absence else faults,
        excused=faults if seen.absence else (),
        failures=node.verdict.failures if seen.away else _unresolved([*seen.amiss, *faults]),
        doubt=seen.doubt(),
        several_agents=len(node.presence.runs) > 1 and len(node.presence.witnesses(now)) > 1,
        serials=run.summary.serials if (run := node.presence.latest) and not seen.conflict else "",
        next_expiry=signals.next_expiry(node.intent.checks, now) if node.intent.checks else math.inf,
    )


def next_change(node: Node, feed: FeedState, now: float) -> float:
    """When the verdict may change with no further news."""
    times = [node.presence.next_change(now, feed), retires_at(node), node.verdict.next_expiry]
    if node.lifts:
        times += (time + CONTESTED_WINDOW for time in node.recent_lifts(now))
    if node.unlisted_since is not None and now < node.unlisted_since + _SHUTDOWN_GRACE:
        times.append(node.unlisted_since + _SHUTDOWN_GRACE)
    return min(times)


def retires_at(node: Node) -> float:
    if node.missing_since is None:
        return math.inf
    return node.missing_since + (_RETIRE_REMOVED_AFTER if node.joined and not node.intent.holds else RETIRE_AFTER)


def is_missing(node: Node, facts: ClusterFacts) -> bool:
    """Whether complete reads of every scheduler lack the node, and no agent speaks for it."""
    if node.listings or node.intent.owned or not facts.schedulers:
        return False
    if any(facts.schedulers.values()) or not facts.feed.alive:
        return False
    return node.verdict.agent in (AgentState.SILENT, AgentState.NONE)


def _pool(node: Node, facts: ClusterFacts) -> str:
    if owned := node.intent.owned:
        return owned.pool
    if configured := facts.configured_pools.get(node.name):
        return configured
    if not node.listings:
        return node.verdict.pool if node.joined else DEFAULT_POOL
    listed = (node.listings[name].pool for name in facts.schedulers if name in node.listings)
    return next(filter(None, listed), DEFAULT_POOL)


def _unresolved(checks: list[Check]) -> tuple[Check, ...]:
    return tuple({each.name: each for each in checks if each.is_unresolved}.values()) if checks else ()


def _notable(check: Check) -> Reason:
    code = NodeCause.MUTED_CHECK if check.muted else NodeCause.CHECK_NOTABLE
    return code(status=check.status, check=check.name, detail=check.message)


class _Absence(NamedTuple):
    """Someone is taking the machine away or down."""

    status: NodeStatus
    why: Reason


class _Evidence:
    def __init__(self, node: Node, facts: ClusterFacts, now: float) -> None:
        self.node, self.facts, self.now = node, facts, now
        self.agent = node.presence.state(now)
        self.conflict = node.presence.in_conflict(now)
        self.dormant, self.claims = node.dormant, node.claims
        self.closed = bool(node.intent.holds)
        self.witnesses: list[Listing] = []
        for name, listing in node.listings.items():
            if listing.closed or listing.untested or any(claim.closes for claim in listing.claims):
                self.closed = True
            if not facts.schedulers[name]:
                self.witnesses.append(listing)
        self.in_service = node.intent.owned is None or node.intent.stage is Stage.JOINED
        self.absence = self._absence()
        self.away = self.dormant or self.absence is not None
        self.silent = self.agent is AgentState.SILENT and not self.away
        self.pool = _pool(node, facts)
        self.checks = tuple(map(self._under_mutes, self._checks())) if facts.mutes else self._checks()
        self.amiss = [check for check in self.checks if check.status not in _FINE]
        """Only these bear on its status, and most nodes have none."""
        self.heeded = [check for check in self.amiss if check.counts]
        self.failing = [check for check in self.heeded if check.status is Status.FAIL]
        self.health = Status.OK if self.agent is AgentState.REPORTING else Status.UNKNOWN
        if self.heeded:
            self.health = worst([self.health, *(check.status for check in self.heeded)])

    def claim_details(self) -> list[str]:
        """Without the cordons, which are among its holders."""
        return [claim.detail for claim in self.claims if claim.kind is not ClaimKind.CORDON]

    def _absence(self) -> _Absence | None:
        node = self.node
        if self.claims and (claimed := self._claimed_absence()):
            return claimed
        if node.unlisted_since is None or node.intent.owned:
            return None
        lingers = self.agent is AgentState.REPORTING and self.now >= node.unlisted_since + _SHUTDOWN_GRACE
        return None if lingers else _Absence(NodeStatus.DELETING, NodeCause.REMOVED())

    def _claimed_absence(self) -> _Absence | None:
        node = self.node
        # A claim that can no longer be read still excuses silence, but not what an agent reports.
        listings = self.witnesses if self.agent is AgentState.REPORTING else node.listings.values()
        away = (claim for listing in listings for claim in listing.claims if claim.away)
        if kinds := {claim.kind for claim in away if not claim.is_among(node.intent.overridden_claims)}:
            status = NodeStatus.DELETING if ClaimKind.REMOVAL in kinds else NodeStatus.CORDONED
            return _Absence(status, NodeCause.UNDER_CLAIMS(claims=self.claim_details()))
        return None

    def _checks(self) -> tuple[Check, ...]:
        node, own = self.node, self._own_checks()
        if not (node.signals or node.intent.checks):
            return own
        problems = {**self.facts.schedulers, **self.facts.sources}
        return signals.beside(own, tuple(signals.as_of_now(node.signals, node.intent.checks, problems, self.now)))

    def _own_checks(self) -> tuple[Check, ...]:
        reported = self.node.presence.checks(self.now)
        if self.agent is AgentState.REPORTING and not any(each.checks for each in self.node.listings.values()):
            return reported  # which most nodes share
        checks = {check.name: check for check in reported}
        if self.agent is not AgentState.REPORTING:
            for name, check in checks.items():
                if check.status not in (Status.FAIL, Status.SKIPPED):
                    checks[name] = Check(name, Status.UNKNOWN, f"the agent is {self.agent}")
        checks.update((check.name, check) for listing in self.node.listings.values() for check in listing.checks)
        return tuple(checks.values())

    def _under_mutes(self, check: Check) -> Check:
        return mutes.apply(self.facts.mutes, check, self.node.name, self.pool)

    def status(self) -> tuple[NodeStatus, Reason]:
        node, owned = self.node, self.node.intent.owned
        if owned and owned.stage is not Stage.JOINED:
            return IN_TRANSIT[owned.stage], self._how_in_transit(owned)
        if self.absence:
            return self.absence
        if self.facts.schedulers and not node.joined and not self.silent and not owned:
            return NodeStatus.PROVISIONING, self._why_unlisted()
        if problems := self._problems():
            return NodeStatus.NOT_READY, several(problems)
        if self.closed:
            holders = node.holders
            return NodeStatus.CORDONED, NodeCause.CLOSED(holders=holders) if holders else self._why_still_closed()
        return NodeStatus.RUNNING, self._how_running()

    def _why_still_closed(self) -> Reason:
        marked = any(listing.closed for listing in self.node.listings.values())
        return NodeCause.BEING_RELEASED() if marked else NodeCause.SET_ASIDE()

    def _how_in_transit(self, owned: Ownership) -> Reason:
        if owned.stage is Stage.LEAVING:
            return NodeCause.LEAVING()
        if owned.stage is Stage.DESTROYING:
            return NodeCause.BEING_DESTROYED()
        if owned.machine_id is None:
            return NodeCause.REQUESTED()
        return NodeCause.MADE(why=self.doubt() or NodeCause.NOT_JOINED())

    def _why_unlisted(self) -> Reason:
        if unread := [name for name, problem in self.facts.schedulers.items() if problem]:
            return NodeCause.MAYBE_UNLISTED(schedulers=unread)
        return NodeCause.NEVER_LISTED(node=self.node.name)

    def _problems(self) -> list[Reason]:
        if self.dormant:
            return []
        problems = [NodeCause.CHECK_FAILS(check=check.name, detail=check.message) for check in self.failing]
        listings = self.node.listings.values()
        problems += [Doubt.SCHEDULER_NOT_READY(problem=listing.problem) for listing in listings if listing.problem]
        if self.node.joined and self.facts.schedulers and not listings:
            problems.append(NodeCause.NO_LONGER_LISTED())
        if self.silent and (problems or not self.witnesses):
            problems.append(self._silence())
        return problems

    def _silence(self) -> Reason:
        run = self.node.presence.latest
        return NodeCause.AGENT_STOPPED() if run and run.goodbye == "stopped" else NodeCause.AGENT_SILENT()

    def _how_running(self) -> Reason:
        if self.dormant:
            return NodeCause.DORMANT()
        if self.agent is AgentState.REPORTING and not self.amiss:
            return _HEALTHY
        notable = self.muted_failures() + [
            _notable(check) for check in self.amiss if check.status in (Status.WARN, Status.UNKNOWN)
        ]
        match self.agent:
            case AgentState.NONE if any(check.is_outside for check in self.checks):
                return several([*notable, NodeCause.ONLY_SIGNALS()])
            case AgentState.NONE:
                return NodeCause.NO_AGENT()
            case AgentState.SILENT:
                return NodeCause.ONLY_AGENT_SILENT(silence=self._silence())
            case AgentState.UNHEARD:
                return NodeCause.AGENT_UNHEARD()
        return several(notable) if notable else _HEALTHY

    def muted_failures(self) -> list[Reason]:
        return [_notable(check) for check in self.amiss if check.muted and check.status is Status.FAIL]

    def faults(self) -> tuple[Check, ...]:
        if self.dormant or not (self.failing or self.agent is AgentState.SILENT):
            return ()
        outside = tuple(check for check in self.failing if check.is_outside)  # a stale one is unknown
        return self._own_faults() + outside if self.facts.feed.alive else outside

    def _own_faults(self) -> tuple[Check, ...]:
        seen = {check.name for listing in self.witnesses for check in listing.checks}
        if self.agent is AgentState.REPORTING:
            stale = {check.name for listing in self.node.listings.values() for check in listing.checks} - seen
            seen = {check.name for check in self.checks if not check.is_outside} - stale
        faults = [check for check in self.failing if check.name in seen and not check.pending]
        down = next((listing.problem for listing in self.witnesses if listing.down), None)
        if down and self.agent is AgentState.SILENT and self._feed_is_proven():
            faults.append(self._under_mutes(Check(UNREACHABLE, Status.FAIL, f"{self._silence()}, and {down}")))
        return tuple(fault for fault in faults if not fault.muted)

    def _feed_is_proven(self) -> bool:
        feed, run = self.facts.feed, self.node.presence.latest
        return run is not None and feed.proven_since is not None and feed.as_of - feed.proven_since > run.patience

    def _needs_no_agent(self) -> bool:
        """It has never had one, so the sources that can close it have to be enough to open it."""
        if self.agent is not AgentState.NONE:
            return False
        has_signals = self.node.intent.episode is not None or any(check.is_outside for check in self.checks)
        return (has_signals and self.in_service) or any(listing.checks for listing in self.witnesses)

    def doubt(self) -> Reason | None:
        if self.absence:
            return self.absence.why
        if self.dormant and self.agent is not AgentState.REPORTING:
            return Doubt.HELD_AND_OFF() if self.node.intent.holds else NodeCause.DORMANT()
        if self.agent is not AgentState.REPORTING and not self._needs_no_agent():
            return Doubt.AGENT_NOT_REPORTING()
        if not self.facts.feed.alive:
            return Doubt.BROKER_UNREACHABLE()
        if self.heeded and (doubt := self._doubt_of_checks()):
            return doubt
        for name in self.node.listings:
            if error := self.facts.schedulers[name]:
                return Doubt.SCHEDULER_UNREADABLE(scheduler=name, error=error)
        return self.node.scheduler_problem

    def _doubt_of_checks(self) -> Reason | None:
        if unsure := next((check for check in self.heeded if check.status in (Status.FAIL, Status.UNKNOWN)), None):
            return (Doubt.CHECK_FAILING if unsure.status is Status.FAIL else Doubt.CHECK_UNKNOWN)(check=unsure.name)
        return next((Doubt.CHECK_STARTING(check=check.name) for check in self.heeded if check.starting), None)
