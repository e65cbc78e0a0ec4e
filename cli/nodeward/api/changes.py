"""The calls that begin an operation. They are written once, for the real thing and for its dry run."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Generic, Protocol, TypedDict, TypeVar, Unpack

from nodeward.api.transport import Resource, path
from nodeward.errors import Invalid
from nodeward_common import hostlist
from nodeward_common.api.resources import NodeSummary, Operation, Preview
from nodeward_common.times import parse_span, parse_time

Outcome = TypeVar("Outcome", Operation, Preview)

Nodes = str | NodeSummary | Iterable[str | NodeSummary]
"""Each text is a name or a hostlist."""
Duration = float | str | timedelta
"""Seconds, or text such as `1h30m`."""
Time = datetime | timedelta | str
"""A `timedelta` counts from now. Text is as the CLI takes it."""


class Evictions(TypedDict, total=False):
    """What planned work may do that it otherwise does not."""

    force: bool
    delete_emptydir_data: bool
    evict_jobs: bool
    requeue: bool


def node_names(nodes: Nodes) -> list[str]:
    listed = [nodes] if isinstance(nodes, str | NodeSummary) else nodes
    texts = [each.name if isinstance(each, NodeSummary) else each for each in listed]
    if not all(text.strip() for text in texts):
        raise Invalid("a node's name is empty")
    try:
        return hostlist.expand(",".join(texts))
    except ValueError as error:
        raise Invalid(str(error)) from None


def times_ahead(at: Time | None, until: Time | None = None) -> tuple[str | None, str | None]:
    """As the API takes them. They are read here, since only this machine knows the zone that its user means."""
    now = datetime.now(UTC)
    start, end = (_as_text(each, now) for each in (at, until))
    try:
        if start is None:
            return None, end
        if end is None:
            return parse_time(start, now).isoformat(), None
        first, last = parse_span(start, end, now)
    except ValueError as error:
        raise Invalid(str(error)) from None
    return first.isoformat(), last.isoformat()


def _as_text(time: Time | None, now: datetime) -> str | None:
    time = now + time if isinstance(time, timedelta) else time
    return time.isoformat() if isinstance(time, datetime) else time


class Sender(Protocol):
    """What `Changes` needs of a client."""

    def within(self, *parts: str) -> str: ...

    def post(self, model: type[Resource], where: str, key: str | None = None, /, **body: object) -> Resource: ...


class Changes(Generic[Outcome]):
    """Each call returns as soon as the controller has stored the order.

    One that is made again with the same `key` returns the operation that it began the first time. One with a dry
    run's digest as `if_digest` is refused if it would now do something else.
    """

    def __init__(self, client: Sender, outcome: type[Outcome]) -> None:
        self._client = client
        self._outcome: type[Outcome] = outcome

    def cordon(
        self,
        nodes: Nodes,
        *,
        reason: str = "",
        hold: str | None = None,
        expires_in: Duration | None = None,
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Keep new work off nodes, under the caller's default hold or the one named."""
        return self.order("cordon", nodes, key, if_digest, reason=reason, hold=hold, expires_in=expires_in)

    def uncordon(
        self,
        nodes: Nodes,
        *,
        reason: str = "",
        hold: str | None = None,
        external: bool = False,
        skip_validation: bool = False,
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Release the caller's default hold or the one named, and cancel its drain. `still_held` names what is left."""
        return self.order(
            "uncordon",
            nodes,
            key,
            if_digest,
            reason=reason,
            hold=hold,
            external=external,
            skip_validation=skip_validation,
        )

    def drain(
        self,
        nodes: Nodes,
        *,
        reason: str = "",
        hold: str | None = None,
        expires_in: Duration | None = None,
        force: bool = False,
        delete_emptydir_data: bool = False,
        grace_period: Duration | None = None,
        pod_selector: str | None = None,
        wait_for_jobs: bool = False,
        requeue: bool = False,
        deadline: Duration | None = None,
        at: Time | None = None,
        until: Time | None = None,
        lead: Duration | None = None,
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Cordon nodes, evict their pods and let their jobs finish. With `at`, as late as has them empty by then."""
        at, until = times_ahead(at, until)
        return self.order(
            "drain",
            nodes,
            key,
            if_digest,
            reason=reason,
            hold=hold,
            expires_in=expires_in,
            force=force,
            delete_emptydir_data=delete_emptydir_data,
            grace_period=grace_period,
            pod_selector=pod_selector,
            wait_for_jobs=wait_for_jobs,
            requeue=requeue,
            deadline=deadline,
            at=at,
            until=until,
            lead=lead,
        )

    def adopt(
        self,
        nodes: Nodes,
        *,
        reason: str = "",
        hold: str | None = None,
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Make an automatic hold the caller's."""
        return self.order("adopt", nodes, key, if_digest, reason=reason, hold=hold)

    def clear(self, nodes: Nodes, *, reason: str = "", key: str | None = None, if_digest: str | None = None) -> Outcome:
        """Have agents forget their latched faults."""
        return self.order("clear", nodes, key, if_digest, reason=reason)

    def repair(
        self,
        nodes: Nodes,
        *,
        rung: str | None = None,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Mend nodes rung by rung, validate them, and return them after probation."""
        return self.order("repair", nodes, key, if_digest, rung=rung, reason=reason, **evictions)

    def run_test(
        self,
        test: str,
        nodes: Nodes,
        *,
        job: bool = False,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Drain nodes, have them run a test, and release them. It succeeds only if the verdict is `ok`."""
        return self.order("test", nodes, key, if_digest, test=test, job=job, reason=reason, **evictions)

    def forget(
        self, nodes: Nodes, *, reason: str = "", key: str | None = None, if_digest: str | None = None
    ) -> Outcome:
        """Drop the records of nodes that are gone."""
        return self.order("forget", nodes, key, if_digest, reason=reason)

    def replace(
        self,
        node: str,
        *,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Drain a node, have a new machine made, and then destroy the old one."""
        return self._send(self._client.within("nodes", node, "replace"), key, if_digest, reason=reason, **evictions)

    def apply(
        self,
        document: Mapping[str, object],
        *,
        allow_deletion: bool = False,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Create the cluster that a document declares, or bring it in line. Dropping a pool takes `allow_deletion`."""
        return self._send(
            "/apply", key, if_digest, document=dict(document), allow_deletion=allow_deletion, reason=reason, **evictions
        )

    def add_pool(
        self,
        name: str,
        *,
        instance_type: str,
        count: int,
        min_count: int | None = None,
        max_count: int | None = None,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Add a pool of new machines."""
        counts = {"count": count, "min_count": min_count, "max_count": max_count}
        where = self._client.within("pools")
        return self._send(where, key, if_digest, name=name, instance_type=instance_type, reason=reason, **counts)

    def scale_pool(
        self,
        name: str,
        count: int,
        *,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Change a pool's count."""
        return self._send(
            self._client.within("pools", name, "scale"), key, if_digest, count=count, reason=reason, **evictions
        )

    def delete_pool(
        self,
        name: str,
        *,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
        **evictions: Unpack[Evictions],
    ) -> Outcome:
        """Drain and destroy all of a pool's machines."""
        return self._send(self._client.within("pools", name, "delete"), key, if_digest, reason=reason, **evictions)

    def delete_cluster(
        self,
        name: str,
        *,
        destroy_workloads: bool = False,
        reason: str = "",
        key: str | None = None,
        if_digest: str | None = None,
    ) -> Outcome:
        """Destroy all of a cluster's machines. The name is always spelt out."""
        return self._send(
            path("clusters", name, "delete"), key, if_digest, destroy_workloads=destroy_workloads, reason=reason
        )

    def order(self, verb: str, nodes: Nodes, key: str | None, if_digest: str | None, /, **options: object) -> Outcome:
        """Internal: any order about nodes."""
        return self._send(self._client.within(verb), key, if_digest, nodes=node_names(nodes), **options)

    def _send(self, where: str, key: str | None, if_digest: str | None, /, **order: object) -> Outcome:
        dry_run = self._outcome is Preview
        return self._client.post(self._outcome, where, key, dry_run=dry_run, if_digest=if_digest, **order)
