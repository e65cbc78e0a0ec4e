"""A node's status: a pure function of what was decided and what is observed. docs/statuses.md has the table."""

from collections.abc import Mapping

from nodeward_common.api.resources import AgentState, NodeStatus
from nodeward_common.protocol.health import Status, worst
from nodeward_common.text import some
from nodeward_controller.model.intent import Ownership, Stage
from nodeward_controller.model.nodes.node import (
    CONFLICT,
    CONTESTED_LIFTS,
    CONTESTED_WINDOW,
    DEFAULT_POOL,
    UNREACHABLE,
    ClusterFacts,
    Node,
    Verdict,
)
from nodeward_controller.model.nodes.observations import Check, FeedState

RETIRE_AFTER = 600.0

_IN_TRANSIT: Mapping[Stage | None, NodeStatus] = {
    Stage.REQUESTED: NodeStatus.PROVISIONING,
    Stage.LEAVING: NodeStatus.DELETING,
    Stage.DESTROYING: NodeStatus.DELETING,
}


def judge(node: Node, facts: ClusterFacts, now: float) -> Verdict:
    seen = _Evidence(node, facts, now)
    status, message = seen.status()
    if seen.conflict:
        message += f"; {CONFLICT}"
    contested = bool(node.intent.holds) and len(node.recent_lifts(now)) >= CONTESTED_LIFTS
    if contested:
        message += "; contested: something keeps lifting our hold"
    in_service = node.intent.owned is None or node.intent.stage is Stage.JOINED
    out_of_order = in_service and (status is NodeStatus.NOT_READY or seen.silent)
    return Verdict(
        status=status,
        message=message,
        pool=_pool(node, facts),
        health=seen.health,
        schedulable=not seen.closed and (bool(node.listings) or not facts.schedulers),
        agent=seen.agent,
        conflict=seen.conflict,
        contested=contested,
        checks=seen.checks,
        listed=bool(node.listings),
        awaited=node.intent.stage is Stage.REQUESTED,
        degrades_pool=out_of_order and not seen.closed and seen.agent is not AgentState.NONE,
        faults=seen.faults(),
        doubt=seen.doubt(),
        off_limits=seen.off_limits(),
        serials=run.summary.serials if (run := node.presence.latest) and not seen.conflict else "",
    )


def next_change(node: Node, feed: FeedState, now: float) -> float:
    """When the verdict may change with no further news."""
    times = [node.presence.next_change(now, feed), *(time + CONTESTED_WINDOW for time in node.recent_lifts(now))]
    if node.missing_since is not None:
        times.append(node.missing_since + RETIRE_AFTER)
    return min(times)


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


class _Evidence:
    def __init__(self, node: Node, facts: ClusterFacts, now: float) -> None:
        self.node, self.facts, self.now = node, facts, now
        self.agent = node.presence.state(now)
        self.conflict = node.presence.in_conflict(now)
        self.dormant = any(listing.dormant for listing in node.listings.values())
        self.silent = self.agent is AgentState.SILENT and not self.dormant
        self.closed = bool(node.intent.holds) or any(listing.closed for listing in node.listings.values())
        self.witnesses = [listing for name, listing in node.listings.items() if not facts.schedulers[name]]
        self.checks = self._checks()
        self.heeded = [check for check in self.checks if check.name not in facts.muted]
        self.failing = [check for check in self.heeded if check.status is Status.FAIL]
        unmeasured = [] if self.agent is AgentState.REPORTING else [Status.UNKNOWN]
        self.health = worst([*unmeasured, *(check.status for check in self.heeded)])

    def _checks(self) -> tuple[Check, ...]:
        checks = {check.name: check for check in self.node.presence.checks(self.now)}
        if self.agent is not AgentState.REPORTING:
            for name, check in checks.items():
                if check.status not in (Status.FAIL, Status.SKIPPED):
                    checks[name] = Check(name, Status.UNKNOWN, f"the agent is {self.agent}")
        checks.update((check.name, check) for listing in self.node.listings.values() for check in listing.checks)
        return tuple(checks.values())

    def status(self) -> tuple[NodeStatus, str]:
        node, owned = self.node, self.node.intent.owned
        if owned and owned.stage is not Stage.JOINED:
            return _IN_TRANSIT[owned.stage], self._how_in_transit(owned)
        if self.facts.schedulers and not node.joined and not self.silent and not owned:
            return NodeStatus.PROVISIONING, self._why_unlisted()
        if problems := self._problems():
            return NodeStatus.NOT_READY, some(problems, 3, "; ")
        if self.closed:
            causes = [f"hold {hold}" for hold in node.intent.holds] + list(node.outside_cordons.values())
            return NodeStatus.CORDONED, "; ".join(causes) or "its last hold is being released"
        return NodeStatus.RUNNING, self._how_running()

    def _how_in_transit(self, owned: Ownership) -> str:
        if owned.stage is Stage.LEAVING:
            return "being drained, to be destroyed"
        if owned.stage is Stage.DESTROYING:
            return "being destroyed"
        if owned.machine_id is None:
            return "requested from the provider"
        return f"made by the provider; {self.doubt() or 'not yet in its schedulers'}"

    def _why_unlisted(self) -> str:
        if unread := [name for name, problem in self.facts.schedulers.items() if problem]:
            return f"its agent reports, but {some(unread)} cannot be read, so it is not known to have joined"
        return f"its agent reports, but no scheduler lists {self.node.name}; if it has joined, the names do not match"

    def _problems(self) -> list[str]:
        if self.dormant:
            return []
        problems = [str(check) for check in self.failing]
        problems += [listing.problem for listing in self.node.listings.values() if listing.problem]
        if self.node.joined and self.facts.schedulers and not self.node.listings:
            problems.append("no scheduler lists it any more")
        if self.silent and (problems or not self.witnesses):
            problems.append(self._silence())
        return problems

    def _silence(self) -> str:
        run = self.node.presence.latest
        return "its agent was stopped" if run and run.goodbye == "stopped" else "its agent is silent"

    def _how_running(self) -> str:
        if self.dormant:
            return "powered down or not yet started by its scheduler"
        match self.agent:
            case AgentState.NONE:
                return "no agent has reported, so it is judged by its scheduler alone"
            case AgentState.SILENT:
                return f"{self._silence()}, but its scheduler has it ready"
            case AgentState.UNHEARD:
                return "no recent word from its agent"
        notable = [check for check in self.heeded if check.status in (Status.WARN, Status.UNKNOWN)]
        return some((f"{check.status}: {check}" for check in notable), 3, "; ") or "all checks pass"

    def faults(self) -> tuple[Check, ...]:
        if not self.facts.feed.alive or self.dormant:
            return ()
        seen = {check.name for listing in self.witnesses for check in listing.checks}
        if self.agent is AgentState.REPORTING:
            stale = {check.name for listing in self.node.listings.values() for check in listing.checks} - seen
            seen = {check.name for check in self.checks} - stale
        faults = [check for check in self.failing if check.name in seen and not check.pending]
        down = next((listing.problem for listing in self.witnesses if listing.down), None)
        if down and self.silent and self._feed_is_proven() and UNREACHABLE not in self.facts.muted:
            faults.append(Check(UNREACHABLE, Status.FAIL, f"{self._silence()}, and {down}"))
        return tuple(faults)

    def _feed_is_proven(self) -> bool:
        feed, run = self.facts.feed, self.node.presence.latest
        return run is not None and feed.proven_since is not None and feed.as_of - feed.proven_since > run.patience

    def doubt(self) -> str | None:
        seen_by_scheduler = any(listing.checks for listing in self.witnesses)
        if self.agent is not AgentState.REPORTING and not (self.agent is AgentState.NONE and seen_by_scheduler):
            return "its agent is not reporting"
        if not self.facts.feed.alive:
            return "the broker is unreachable"
        if unsure := next((check for check in self.heeded if check.status in (Status.FAIL, Status.UNKNOWN)), None):
            return f"the {unsure.name} check is {'failing' if unsure.status is Status.FAIL else 'unknown'}"
        if len(self.witnesses) < len(self.node.listings):
            return "a scheduler cannot be read"
        problems = (listing.problem for listing in self.witnesses if not listing.ours_to_resume)
        return next(filter(None, problems), None)

    def off_limits(self) -> str | None:
        if self.conflict:
            return CONFLICT
        if len(self.node.presence.witnesses(self.now)) > 1:
            return "a new agent has appeared, and the one before may still be running"
        if self.node.intent.stage in _IN_TRANSIT:
            return f"it is {_IN_TRANSIT[self.node.intent.stage]}"
        if self.node.succession:
            return "another machine has just taken its name"
        if self.node.ignored:
            return "it has the annotation nodeward/ignore=true"
        if self.facts.schedulers and not self.node.listings:
            return "no scheduler lists it"
        return None
