"""Prometheus metrics, read at each scrape from running tallies: a healthy node costs no series and no time."""

from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeward_common import __version__
from nodeward_common.api.resources import AgentState, ClusterStatus, Mode, NodeStatus, OperationState
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.server.confinement import Confinement
from nodeward_controller.web import views
from nodeward_controller.web.routing import Backend

Reading = tuple[str, float, *tuple[str, ...]]
"""A metric's name, its value, and its labels' values."""

_DROP_REASONS = ("malformed", "oversized", "retained", "revoked", "too_fast", "unknown_cluster")
_OPERATION_TIMES = "operation_duration_seconds"
_MOST_CHECKS = 50  # nodes name their checks, and must not be able to flood Prometheus with series

METRICS = {
    "build_info": ("Always 1. The label gives the controller's version.", "version"),
    "config_last_reload_successful": ("0 if the last reload was refused, so that the old config still runs.",),
    "ingest_lag_seconds": (
        (
            "The age of the newest message that the controller sent itself through the broker and heard back. "
            "It sends one a second, so up to 1 is normal."
        ),
    ),
    "messages_received_total": ("Messages received on the agents' topics.",),
    "messages_dropped_total": (
        "Messages dropped, by reason, such as malformed, oversized, retained, revoked, too_fast or unknown_cluster.",
        "reason",
    ),
    "webhook_up": ("0 if the last try to send to the webhook failed.", "webhook"),
    "webhook_messages_total": ("Messages to the webhook, by outcome: sent or dropped.", "webhook", "outcome"),
    "certificate_expiry_timestamp_seconds": (
        "When the certificate of the API, the controller, a broker or a CA expires.",
        "certificate",
    ),
    "certificates_expiring": (
        "Certificates of the API, the controller, a broker or a CA that are about to expire, or have.",
    ),
    "enrollments_total": ("Nodes' requests for a certificate, by outcome: signed or refused.", "outcome"),
    "node_certificates_expiring": ("Reporting nodes whose certificate is about to expire, or has.", "cluster"),
    "cluster_ready": ("1 if the cluster is ready.", "cluster"),
    "cluster_status": ("1 for the cluster's status, and 0 for the others.", "cluster", "status"),
    "source_up": (
        "1 if the source works: broker, database, kubernetes, slurm, provider or alertmanager.",
        "cluster",
        "source",
    ),
    "unmatched_signals": ("Alerts that are about no known node.", "cluster", "source"),
    "nodes": ("Nodes in each status.", "cluster", "pool", "status"),
    "agents": ("Nodes by the state of their agent: reporting, unheard, silent or none.", "cluster", "state"),
    "failing_checks": (
        "Nodes on which the check fails, muted or not. Only the 50 checks that fail most have a series.",
        "cluster",
        "check",
    ),
    "broken_schedulable_nodes": ("Nodes that are not_ready and not cordoned.", "cluster"),
    "orphans": ("Machines that bill, and that nobody asked for.", "cluster"),
    "automation_mode": ("1 for the mode of automation that is in force, and 0 for the others.", "cluster", "mode"),
    "automation_tripped": (
        "1 if automation has stopped at its limit of new holds, until a person resets it.",
        "cluster",
    ),
    "automation_waiting_nodes": ("Failing nodes that wait because automation is at a limit.", "cluster"),
    "automation_new_holds": ("Automatic holds placed within the budget's window.", "cluster"),
    "automation_new_fatal_holds": (
        "Automatic holds for fatal faults within that window, which are counted apart.",
        "cluster",
    ),
    "automation_new_holds_limit": (
        "The limit for each of those two counts. One hold more trips automation.",
        "cluster",
    ),
    "automation_held_nodes": ("Nodes held automatically.", "cluster", "pool"),
    "automation_held_nodes_limit": ("The most nodes that may be held automatically.", "cluster", "pool"),
    "operations": ("Operations that are running or blocked, without their child operations.", "cluster", "state"),
    _OPERATION_TIMES: (
        "The time from an operation's acceptance to its end, for each node or pool.",
        "cluster",
        "kind",
        "state",
    ),
}
"""Each metric's meaning, and then its labels."""


def empty_family(name: str) -> Any:
    meaning, *labels = METRICS[name]
    if name == _OPERATION_TIMES:
        return HistogramMetricFamily(f"nodeward_{name}", meaning, labels=labels)
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return family(f"nodeward_{name}", meaning, labels=labels)


class Metrics(Collector):
    def __init__(self, backend: Backend, confinement: Confinement) -> None:
        self._backend = backend
        self._confinement = confinement

    def collect(self) -> Iterator[Metric]:
        """A confined token gets just the series whose labels show that they are its own."""
        for family in self._families():
            family.samples = [
                each
                for each in family.samples
                if self._confinement.has(each.labels.get("cluster"), each.labels.get("pool"))
            ]
            yield family

    def _families(self) -> Iterator[Metric]:
        families = {name: empty_family(name) for name in METRICS}
        for name, value, *labels in self._of_controller():
            families[name].add_metric(labels, value)
        for cluster, manager in self._backend.managers.items():
            for name, value, *labels in (*self._of_cluster(manager), *_of_nodes(manager), *_of_automation(manager)):
                families[name].add_metric([cluster, *labels], value)
            for (kind, state), timings in manager.metering.timings.items():
                buckets = [(str(bound).replace("inf", "+Inf"), number) for bound, number in timings.within.items()]
                families[_OPERATION_TIMES].add_metric([cluster, kind, state], buckets, timings.total)
        yield from families.values()

    def _of_controller(self) -> Iterator[Reading]:
        feed = self._backend.feed
        yield "build_info", 1, __version__
        yield "config_last_reload_successful", not self._backend.config_file.was_refused
        if feed.state.as_of:
            yield "ingest_lag_seconds", self._backend.clock.now() - feed.state.as_of
        yield "messages_received_total", feed.received
        for reason in sorted({*_DROP_REASONS, *feed.dropped}):
            yield "messages_dropped_total", feed.dropped[reason], reason
        certificates, now = self._backend.certificate_watch.certificates, self._backend.clock.wall()
        yield "certificates_expiring", sum(each.is_expiring(now) for each in certificates.values())
        for name, validity in certificates.items():
            yield "certificate_expiry_timestamp_seconds", validity.expires_at.timestamp(), name
        if enroller := self._backend.enroller:
            yield "enrollments_total", enroller.signed, "signed"
            yield "enrollments_total", enroller.refused, "refused"
        for webhook in self._backend.webhooks:
            yield "webhook_up", not webhook.problem, webhook.name
            yield "webhook_messages_total", webhook.sent, webhook.name, "sent"
            yield "webhook_messages_total", webhook.dropped, webhook.name, "dropped"

    def _of_cluster(self, manager: ClusterManager) -> Iterator[Reading]:
        cluster, verdict = manager.cluster, manager.cluster.verdict()
        yield "cluster_ready", verdict.ready
        yield "orphans", len(cluster.intent.orphans)
        for status in ClusterStatus:
            yield "cluster_status", verdict.status is status, status
        for source in views.sources(manager, self._backend.store):
            yield "source_up", not source.problem, source.name
        for watch in manager.source_watches:
            yield "unmatched_signals", watch.unmatched.total(), watch.source.name
        for state in (OperationState.RUNNING, OperationState.BLOCKED):
            yield "operations", cluster.operations.top_level_states[state], state


def _of_nodes(manager: ClusterManager) -> Iterator[Reading]:
    cluster, index = manager.cluster, manager.metering.problem_index
    for pool, tally in cluster.pools.items():
        for status in NodeStatus:
            yield "nodes", tally.counts[status], pool, status
    yield "node_certificates_expiring", len(index.expiring_certificates)
    reporting = len(cluster.nodes) - index.absent_agents.total()
    for state in AgentState:
        yield "agents", reporting if state is AgentState.REPORTING else index.absent_agents[state], state
    for check, nodes in index.failing_checks.most_common(_MOST_CHECKS):
        yield "failing_checks", nodes, check
    yield "broken_schedulable_nodes", len(index.broken_schedulable)


def _of_automation(manager: ClusterManager) -> Iterator[Reading]:
    automation = views.automation_figures(ClusterView(manager.cluster))
    for mode in Mode:
        yield "automation_mode", automation.mode is mode, mode
    yield "automation_tripped", automation.tripped
    yield "automation_waiting_nodes", len(manager.cluster.pools.waiting_for_budget)
    yield "automation_new_holds", automation.new_holds
    yield "automation_new_fatal_holds", automation.new_fatal_holds
    yield "automation_new_holds_limit", automation.new_holds_limit
    for budget in automation.pools:
        yield "automation_held_nodes", budget.held, budget.pool
        yield "automation_held_nodes_limit", budget.limit, budget.pool
