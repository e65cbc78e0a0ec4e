"""From the controller's state to the API's resources."""

import heapq
from collections import Counter

from nodeward_common import hostlist
from nodeward_common.api import resources
from nodeward_common.api.orders import PoolSpec
from nodeward_common.api.resources import NodeStatus
from nodeward_common.protocol.health import Finding
from nodeward_controller.bulk import compressed, computed
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.usage import Metering
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.claims import claims_on
from nodeward_controller.model.clusters.pools import PoolVerdict
from nodeward_controller.model.gate import Request, Verb, ask
from nodeward_controller.model.history.events import Event
from nodeward_controller.model.intent import CONTROLLER, REPAIR_HOLD, ROLL_HOLD, Hold, Phase
from nodeward_controller.model.nodes import advice
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.nodes.observations import Claim
from nodeward_controller.model.nodes.presence import unpack
from nodeward_controller.model.nodes.problems import Problem
from nodeward_controller.model.nodes.racks import nvlink_domain
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.policy import budgets, decisions
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns
from nodeward_controller.web.plan_views import maintenance
from nodeward_controller.web.situations import situation_of

_MOST_CLAIMS = 10
_MOST_HOSTS = 20


async def cluster(manager: ClusterManager, store: Store, only_pool: str | None = None) -> resources.Cluster:
    state, view = manager.cluster, ClusterView(manager.cluster, only_pool)
    muted, orphans = await mutes(view), await view.orphans()
    verdict, billable = view.verdict(), manager.metering.billable()
    return resources.Cluster(
        name=state.name,
        status=verdict.status,
        status_message=verdict.message,
        ready=verdict.ready,
        ready_blockers=verdict.blockers,
        counts=_every_status(
            sum((tally.counts for name, tally in state.pools.items() if view.has_pool(name)), Counter())
        ),
        billable=sum(sum(counts.values()) for name, counts in billable.items() if view.has_pool(name)),
        schedulers=[scheduler.name for scheduler in state.schedulers],
        automation_mode=state.gate_facts().set_mode or state.rules.mode,
        provider=manager.cluster.provider.name if manager.cluster.provider else None,
        adopted=state.intent.phase is Phase.ADOPTED,
        orphans=orphans,
        sunk_mode=state.intent.sunk_mode,
        sources=sources(manager, store, only_pool),
        warnings=dict(verdict.warnings),
        mutes=muted,
    )


def sources(manager: ClusterManager, store: Store, only_pool: str | None = None) -> list[resources.Source]:
    warnings = ClusterView(manager.cluster, only_pool).verdict().warnings
    names = ["broker", *manager.cluster.facts.schedulers, *(["provider"] if manager.cluster.provider else [])]
    problems = {"database": store.problem} | {name: warnings.get(name) for name in names}
    if only_pool:
        problems |= {watch.source.name: warnings.get(watch.source.name) for watch in manager.source_watches}
        problems["database"] = store.problem and "it is not working; an administrator can see why"
    polled = (
        resources.Source(
            name=watch.source.name,
            problem=warnings.get(watch.source.name),
            unmatched=watch.unmatched.total(),
            unmatched_hosts=heapq.nsmallest(_MOST_HOSTS, watch.unmatched),
        )
        for watch in manager.source_watches
        if not only_pool
    )
    return [*(resources.Source(name=name, problem=problem) for name, problem in problems.items()), *polled]


def pool(verdict: PoolVerdict) -> resources.Pool:
    spec = verdict.spec
    return resources.Pool(
        name=verdict.name,
        status=verdict.status,
        status_message=verdict.message,
        node_count=verdict.wanted,
        actual_node_count=verdict.actual,
        counts=_every_status(verdict.tally.counts),
        managed_by=verdict.managed_by,
        instance_type=spec.instance_type if spec else None,
        control_plane=spec.control_plane if spec else False,
        min_count=spec.min_count if isinstance(spec, PoolSpec) else None,
        max_count=spec.max_count if isinstance(spec, PoolSpec) else None,
    )


def usage(metering: Metering) -> list[resources.Usage]:
    now = metering.billable()
    return [
        resources.Usage.model_validate(
            {"pool": pool, "status": status, "billable": now.get(pool, {}).get(status, 0), "node_hours": seconds / 3600}
        )
        for pool, by_status in metering.read().seconds.items()
        for status, seconds in by_status.items()
    ]


def node(manager: ClusterManager, state: Node) -> resources.Node:
    summary, run = node_summary(manager, state), state.presence.spokesman(manager.cluster.clock.now())
    report = unpack(run.report) if run and run.report else None
    findings: dict[str, tuple[Finding, ...]] = {each.name: each.findings for each in report.checks} if report else {}
    checks = [resources.Check(**vars(each), findings=list(findings.get(each.name, ()))) for each in summary.checks]
    return resources.Node(
        **vars(summary) | {"checks": checks},
        gpus=list(report.gpus) if report else [],
        labels={key: value for each in state.listings.values() for key, value in each.labels.items()},
        boot_id=report.boot_id if report else None,
        identity=state.identity.known(),
    )


def node_summary(manager: ClusterManager, state: Node) -> resources.NodeSummary:
    facts, now, verdict = manager.cluster.facts, manager.cluster.clock.now(), state.verdict
    run, standing = state.presence.spokesman(now), manager.cluster.standings.get(state.name)
    return resources.NodeSummary(
        name=state.name,
        pool=verdict.pool,
        status=verdict.status,
        status_message=str(verdict.cause),
        status_cause=verdict.cause.as_cause(),
        health=verdict.health,
        schedulable=verdict.schedulable,
        billable=True,  # a node is shown for just as long as its machine may exist
        holds=[hold(manager.cluster, state, each) for each in state.intent.holds],
        claims=list(map(_claim, state.claims)),
        maintenance=maintenance(manager, state),
        contested=verdict.contested,
        agent=resources.Agent(
            state=verdict.agent,
            version=run.summary.version if run else None,
            heard_seconds_ago=round(now - run.heard_at, 1) if run and run.id else None,
            conflict=verdict.conflict,
        ),
        schedulers=[
            resources.SchedulerView(
                name=name,
                reachable=not facts.schedulers[name],
                problem=listing.problem,
                schedulable=not listing.closed,
                outside_cordon=listing.outside_cordon,
            )
            for name, listing in sorted(state.listings.items())
        ],
        automation=str(standing) if standing else None,
        automation_cause=standing.as_cause() if standing else None,
        repair_phase=_repair_phase(manager.cluster, state),
        recent_faults=len(decisions.recent_faults(state.intent, now)),
        next_step=advice.next_step(situation_of(manager.cluster, state, manager.cluster.gate_facts())),
        checks=[
            resources.CheckSummary(
                name=check.name,
                status=check.status,
                message=check.message,
                fatal=check.fatal,
                muted=check.muted,
                source=check.source,
                was_failing=check.was_failing,
            )
            for check in verdict.checks
        ],
        machine_id=state.intent.owned.machine_id if state.intent.owned else None,
        gpu_count=state.gpus,
        rack=state.rack,
        nvlink_domain=nvlink_domain(state),
    )


def _claim(state: Claim) -> resources.Claim:
    return resources.Claim(kind=state.kind, by=state.by, detail=state.detail)


def _repair_phase(within: Cluster, state: Node) -> str | None:
    repair = state.intent.repair
    if repair and (repair.operation in within.operations or any(hold.needs_person for hold in state.intent.holds)):
        return repair.phase
    return None


async def problem(within: Cluster, state: Problem) -> resources.ProblemGroup:
    facts, steps = within.gate_facts(), advice.StepTogether()
    claims, pools, schedulable = dict[Claim, None](), set[str](), 0
    async for each in in_turns(map(within.record_of, state.nodes)):
        steps.add(situation_of(within, each, facts))
        pools.add(each.verdict.pool)
        schedulable += each.verdict.schedulable
        if len(claims) < _MOST_CLAIMS:
            claims |= {it: None for it in claims_on(each, each.intent) if it.name not in (REPAIR_HOLD, ROLL_HOLD)}
    names, step = await computed(lambda: (hostlist.compress(state.nodes), steps.next_step()), size=len(state.nodes))
    return resources.ProblemGroup(
        cause=state.cause,
        check=state.check,
        fatal=state.fatal,
        rack=state.rack,
        onset=state.onset,
        nodes=list(state.nodes),
        hostlist=names,
        pools=sorted(pools),
        schedulable=schedulable,
        next_step=step,
        claims=list(map(_claim, claims))[:_MOST_CLAIMS],
    )


def hold(within: Cluster, on: Node, state: Hold) -> resources.Hold:
    now = within.clock.now()
    age, is_past = now - state.placed.clock, state.expires_at is not None and state.expires_at <= now
    overdue = ask(Request(Verb.EXPIRE, CONTROLLER), on, on.intent, within.gate_facts()) if is_past else None
    return resources.Hold(
        node=on.name,
        name=state.name,
        reason=state.text,
        actor=state.actor,
        automatic=state.automatic,
        since=state.placed.wall,
        age_seconds=round(age, 1),
        expires_in_seconds=None if state.expires_at is None else round(max(0.0, state.expires_at - now), 1),
        idle_gpu_hours=round(on.gpus * age / 3600, 3),
        overdue=str(overdue) if overdue else None,
    )


async def automation(view: ClusterView) -> resources.Automation:
    named = {"waiting": await view.waiting_for_budget(), "mutes": await mutes(view)}
    return automation_figures(view).model_copy(update=named)


def automation_figures(view: ClusterView) -> resources.Automation:
    """Without the lists that name nodes."""
    state = view.cluster
    rules, intent, now = state.rules, state.intent, state.clock.now()
    mode = state.gate_facts().set_mode or rules.mode
    return resources.Automation(
        mode=mode,
        configured_mode=rules.mode,
        tripped=bool(intent.tripped or intent.tripped_fatal),
        message=view.verdict().automation_trouble or f"in {mode} mode, and within its budgets",
        new_holds=len(budgets.recently_spent(intent.spent, rules, now)),
        new_fatal_holds=len(budgets.recently_spent(intent.spent_fatal, rules, now)),
        new_holds_limit=rules.new_holds_limit(len(state.nodes)),
        window_seconds=rules.window,
        pools=[
            resources.PoolBudget(
                pool=name,
                mode=rules.mode_for(name, None, state.gate_facts().set_mode),
                held=len(tally.held_automatically),
                limit=rules.held_limit(name, tally.size),
                fatal_limit=rules.fatal_held_limit(name, tally.size),
            )
            for name, tally in sorted(state.pools.items())
            if view.has_pool(name)
        ],
        waiting=[],
        mutes=[],
    )


async def mutes(view: ClusterView) -> list[resources.Mute]:
    named = [(each, await compressed(each.scope.nodes)) async for each in view.mutes()]
    return [
        resources.Mute(
            check=each.scope.check,
            nodes=nodes or None,
            pool=each.scope.pool,
            code=each.scope.code,
            fatal=each.fatal,
            summary=each.summary(nodes),
            reason=each.reason,
            actor=each.actor,
            expires_in_seconds=round(each.expires_at - view.cluster.clock.now(), 1),
        )
        for each, nodes in sorted(named, key=lambda it: it[0].scope.check)
    ]


def operation(state: Operation) -> resources.Operation:
    return resources.Operation(
        id=state.id,
        kind=state.kind,
        state=state.state,
        message=state.message,
        cause=state.cause.as_cause(),
        progress=state.progress,
        cluster=state.cluster,
        pool=state.pool,
        nodes=list(state.nodes),
        parent=state.parent,
        actor=state.actor,
        reason=state.reason,
        created_at=state.accepted.wall,
        finished_at=state.finished.wall if state.finished else None,
        waiting_for=list(state.waiting_for),
        still_held=dict(state.still_held),
        counts=state.counts,
    )


def event(number: int, state: Event) -> resources.Event:
    return resources.Event(
        id=number,
        time=state.time,
        actor=state.actor,
        kind=state.kind,
        message=state.message,
        node=state.node,
        data=dict(state.data),
    )


def _every_status(counts: Counter[NodeStatus]) -> dict[NodeStatus, int]:
    return {status: counts[status] for status in NodeStatus}
