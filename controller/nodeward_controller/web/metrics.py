"""Prometheus metrics, read from the live tallies at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeward_common.resources import NodeStatus
from nodeward_controller.web.routing import Backend

_DROP_REASONS = ("malformed", "oversized", "retained", "unknown_cluster")


class Metrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        nodes = GaugeMetricFamily("nodeward_nodes", "Nodes in each status.", labels=["cluster", "pool", "status"])
        ready = GaugeMetricFamily("nodeward_cluster_ready", "1 if the cluster is ready.", labels=["cluster"])
        tripped = GaugeMetricFamily("nodeward_automation_tripped", "1 until a person resets it.", labels=["cluster"])
        for name, steward in self._backend.stewards.items():
            cluster = steward.cluster
            ready.add_metric([name], cluster.verdict().ready)
            tripped.add_metric([name], cluster.intent.tripped is not None)
            for pool, tally in cluster.pools.items():
                for status in NodeStatus:
                    nodes.add_metric([name, pool, status], tally.counts[status])
        feed = self._backend.feed
        dropped = CounterMetricFamily("nodeward_messages_dropped", "Messages not taken in.", labels=["reason"])
        for reason in _DROP_REASONS:
            dropped.add_metric([reason], feed.dropped[reason])
        yield from (nodes, ready, tripped, dropped)
        yield CounterMetricFamily("nodeward_messages_received", "Messages on the agents' topics.", feed.received)
