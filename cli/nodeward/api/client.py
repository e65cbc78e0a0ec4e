"""The typed client. docs/python.md lists its public methods, and they must keep working as they do."""

import contextlib
import copy
import heapq
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from nodeward.api.changes import Changes, Duration, Nodes, node_names
from nodeward.api.poll import POLL_EVERY, answers
from nodeward.api.settings import find_settings
from nodeward.api.transport import Resource, Transport, path
from nodeward.errors import Denied, Invalid, OperationFailed, StillRunning, Unreachable
from nodeward_common import hostlist
from nodeward_common.api.resources import (
    Automation,
    Cluster,
    Diagnosis,
    Event,
    Hold,
    Identity,
    NewToken,
    Node,
    NodeSummary,
    Operation,
    OperationState,
    Page,
    Plan,
    Pool,
    Preview,
    ProblemGroup,
    RoleName,
    Token,
    Usage,
    Workload,
)
from nodeward_common.durations import parse_duration
from nodeward_common.text import some
from nodeward_common.times import parse_time

if TYPE_CHECKING:  # each model slows every command's start, so the methods that need these import them
    from nodeward_common.api.certificates import Certificate, Revocation
    from nodeward_common.api.checks import CheckChange
    from nodeward_common.api.drift import Drift
    from nodeward_common.api.handover import Handover
    from nodeward_common.api.incidents import GpuRecord, Incident
    from nodeward_common.api.notes import Note
    from nodeward_common.api.reports import ReliabilityReport
    from nodeward_common.api.tests import Test, TestResults

_PAGE = 1000
_HUNG_AFTER = 10.0
"""A wait gives up on one request this early, to keep to its timeout and to find the controller that takes over."""
_LONGEST_HOSTLIST = 2000
"""Even quoted, it fits the 8 KiB that servers allow a request line."""


class Client(Transport, Changes[Operation]):
    """Talks to a controller, about one of its clusters. With no arguments it finds them as the CLI does."""

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        context: str | None = None,
        cluster: str | None = None,
        timeout: Duration = 60.0,
    ) -> None:
        settings = find_settings(url, token, ca_file, context)
        Transport.__init__(self, settings, _seconds(timeout))
        Changes.__init__(self, self, Operation)
        self._cluster = settings.cluster if cluster is None else cluster
        self._only_cluster: str | None = None

    def __repr__(self) -> str:
        return f"Client({self.url!r}, cluster={self._cluster!r})"

    def for_cluster(self, name: str) -> Self:
        """A client for another cluster of the same controller."""
        other = copy.copy(self)
        other._client, other._cluster = other, name
        return other

    @property
    def dry_run(self) -> Changes[Preview]:
        """The same changes, as previews: `client.dry_run.drain("gpu01")`."""
        return Changes(self, Preview)

    def clusters(self) -> list[Cluster]:
        return list(self.each(Cluster, "/clusters"))

    def cluster(self) -> Cluster:
        return self.get(Cluster, self.within())

    def pools(self) -> list[Pool]:
        return list(self.each(Pool, self.within("pools")))

    def nodes(
        self,
        nodes: Nodes | None = None,
        *,
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
        status: str | None = None,
        health: str | None = None,
        lemons: bool = False,
    ) -> list[Node]:
        """Those that match all that is given, in order of name."""
        filters = {"status": status, "health": health, "lemons": lemons or None}
        return self._about(Node, "nodes", nodes, pool=pool, rack=rack, selector=selector, **filters)

    def node_summaries(
        self,
        nodes: Nodes | None = None,
        *,
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
        status: str | None = None,
        health: str | None = None,
        lemons: bool = False,
    ) -> list[NodeSummary]:
        """As `nodes`, but without findings, GPUs, labels and identities, and so faster in a large fleet."""
        filters = {"status": status, "health": health, "lemons": lemons or None}
        return self._about(NodeSummary, "node-summaries", nodes, pool=pool, rack=rack, selector=selector, **filters)

    def node(self, name: str) -> Node:
        return self.get(Node, self.within("nodes", name))

    def workloads(self, node: str) -> list[Workload]:
        """The pods and jobs on a node, each with what a drain would do about it."""
        return list(self.each(Workload, self.within("nodes", node, "workloads")))

    def problems(self) -> list[ProblemGroup]:
        """What is wrong, grouped by cause, rack and onset. The largest group is first."""
        return list(self.each(ProblemGroup, self.within("problems")))

    def drift(
        self,
        nodes: Nodes | None = None,
        *,
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
    ) -> "list[Drift]":
        """Where the nodes that match differ from most of their like nodes."""
        from nodeward_common.api.drift import Drift

        return self._about(Drift, "drift", nodes, pool=pool, rack=rack, selector=selector)

    def holds(self) -> list[Hold]:
        return list(self.each(Hold, self.within("holds")))

    def plans(self) -> list[Plan]:
        """Planned drains and rolls, and the maintenance that platforms announce. The soonest is first."""
        return list(self.each(Plan, self.within("plans")))

    def billing(self) -> list[Usage]:
        return list(self.each(Usage, self.within("billing")))

    def report(
        self,
        *,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        pool: str | None = None,
        rack: str | None = None,
    ) -> "ReliabilityReport":
        """Availability, faults, GPU-hours lost, and the time to detect and to repair. By default of seven days."""
        from nodeward_common.api.reports import ReliabilityReport

        # A duration is counted by the controller's clock, where ours may be off.
        with contextlib.suppress(Invalid):
            since = _seconds(since) if isinstance(since, str | timedelta) else since
        ago, start = (since, None) if isinstance(since, int | float) else (None, _past(since))
        return self.get(
            ReliabilityReport, self.within("report"), since=ago, start=start, until=_past(until), pool=pool, rack=rack
        )

    def incidents(
        self,
        nodes: Nodes | None = None,
        *,
        job: str | int | None = None,
        user: str | None = None,
        serial: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        is_open: bool | None = None,
        limit: int | None = None,
    ) -> Iterator["Incident"]:
        """Those that match all that is given and were open at some time between `since` and `until`, newest first."""
        from nodeward_common.api.incidents import Incident

        filters = {
            "job": job,
            "user": user,
            "serial": serial,
            "since": _past(since),
            "until": _past(until),
            "open": is_open,
        }
        hostlists = _hostlists(nodes)
        found = [self._newest(Incident, self.within("incidents"), limit, nodes=each, **filters) for each in hostlists]
        return itertools.islice(heapq.merge(*found, key=lambda each: -each.id), limit)

    def incident(self, number: int | str) -> "Incident":
        from nodeward_common.api.incidents import Incident

        return self.get(Incident, self.within("incidents", str(number)))

    def handover(self, *, since: datetime | Duration | None = None) -> "Handover":
        """What happened since then, by default in twelve hours, and what waits, is held, is muted and is planned."""
        from nodeward_common.api.handover import Handover

        return self.get(Handover, self.within("handover"), since=_past(since))

    def add_note(self, nodes: Nodes, text: str) -> "list[Note]":
        """Leave a note on each node. It holds nothing."""
        from nodeward_common.api.notes import Note

        return self.post(Page[Note], self.within("notes"), nodes=node_names(nodes), text=text).items

    def add_incident_note(self, number: int | str, text: str) -> "Note":
        from nodeward_common.api.notes import Note

        return self.post(Note, self.within("incidents", str(number), "notes"), text=text)

    def notes(
        self, nodes: Nodes | None = None, *, since: datetime | Duration | None = None, limit: int | None = None
    ) -> Iterator["Note"]:
        """Those on nodes and on their incidents, newest first."""
        from nodeward_common.api.notes import Note

        hostlists = _hostlists(nodes)
        found = [self._newest(Note, self.within("notes"), limit, nodes=each, since=_past(since)) for each in hostlists]
        return itertools.islice(heapq.merge(*found, key=lambda each: each.time, reverse=True), limit)

    def incident_notes(self, number: int | str) -> "list[Note]":
        """Those on an incident, and those left on its node while it lasted, newest first."""
        from nodeward_common.api.notes import Note

        return list(self.each(Note, self.within("incidents", str(number), "notes")))

    def gpus(self, *, faulty: bool = False) -> list["GpuRecord"]:
        """Every GPU that is or was in the cluster, or those that have had an incident, in order of serial."""
        from nodeward_common.api.incidents import GpuRecord

        return list(self.each(GpuRecord, self.within("gpus"), faulty=faulty or None))

    def gpu(self, serial: str) -> "GpuRecord":
        from nodeward_common.api.incidents import GpuRecord

        return self.get(GpuRecord, self.within("gpus", serial))

    def tests(self) -> "list[Test]":
        """The active tests that are configured or have results."""
        from nodeward_common.api.tests import Test

        return list(self.each(Test, self.within("tests")))

    def test_results(
        self,
        test: str,
        nodes: Nodes | None = None,
        *,
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
    ) -> "TestResults":
        """The latest result of each node that has one."""
        from nodeward_common.api.tests import TestResults, joined

        where, pages = self.within("tests", test, "results"), list[TestResults]()
        for each in _hostlists(nodes):
            ask = partial(self.get, TestResults, where, nodes=each, pool=pool, rack=rack, selector=selector)
            pages.append(ask())
            while pages[-1].next:
                pages.append(ask(cursor=pages[-1].next))
        return joined(test, pages)

    def test_results_of(self, operation: Operation | str) -> "TestResults":
        """All that one `run_test` measured and concluded, once it has ended."""
        from nodeward_common.api.tests import TestResults

        return self.get(TestResults, path("operations", _id_of(operation), "test-results"))

    def doctor(self) -> list[Diagnosis]:
        """Have the controller test all that it rests on, for every cluster."""
        return list(self.each(Diagnosis, "/doctor"))

    def events(
        self,
        *,
        node: str | None = None,
        kind: str | None = None,
        actor: str | None = None,
        since: datetime | Duration | None = None,
        limit: int | None = None,
    ) -> Iterator[Event]:
        """The activity feed, newest first. `node` may be a hostlist. A duration for `since` means that long ago."""
        start = _past(since)
        return self._newest(Event, self.within("events"), limit, node=node, kind=kind, actor=actor, since=start)

    def follow_events(
        self,
        *,
        after: int | None = None,
        node: str | None = None,
        kind: str | None = None,
        actor: str | None = None,
        on_outage: Callable[[Unreachable], object] | None = None,
    ) -> Iterator[Event]:
        """Each event from this call on, or after the one with the id `after`, once and in order.

        It reconnects for as long as it takes. `on_outage` is called as each outage begins, and may raise to end it.
        """
        where, filters = self.within("events", "stream"), {"node": node, "kind": kind, "actor": actor}
        frames = self.stream(Event, where, after, **filters)
        position, _ = next(frames)  # the first frame only says where the stream starts

        def resuming(frames: Iterator[tuple[int, Event | None]], position: int) -> Iterator[Event]:
            connected = True
            while True:
                try:
                    for number, event in frames:
                        position, connected = number, True
                        if event:
                            yield event
                except Unreachable as outage:
                    if connected and on_outage:
                        on_outage(outage)
                    connected = False
                time.sleep(POLL_EVERY)
                frames = self.stream(Event, where, position, **filters)

        return resuming(frames, position)

    def operations(self, *, finished: bool | None = None, limit: int | None = None) -> Iterator[Operation]:
        """Newest first: those of the client's cluster, or of all if it was given none."""
        return self._newest(Operation, "/operations", limit, cluster=self._cluster, finished=finished)

    def operation(self, operation: Operation | str) -> Operation:
        """As it stands now."""
        return self.get(Operation, path("operations", _id_of(operation)))

    def wait(self, operation: Operation | str, *, timeout: Duration | None = None) -> Operation:
        """Return the operation once it has succeeded, or raise OperationFailed or StillRunning."""
        for latest in answers(lambda patience: self.operation_within(operation, patience), _limit(timeout)):
            if isinstance(latest, Operation) and latest.state.finished:
                if latest.state is not OperationState.SUCCEEDED:
                    raise OperationFailed(latest)
                return latest
        assert isinstance(latest, Operation)  # an outage at the end is raised
        raise StillRunning(latest)

    def cancel(self, operation: Operation | str, *, reason: str = "") -> Operation:
        """Stop an operation. A drain's hold stays; a change to a pool undoes what it has not finished."""
        return self.post(Operation, path("operations", _id_of(operation), "cancel"), reason=reason)

    def automation(self) -> Automation:
        return self.get(Automation, self.within("automation"))

    def set_automation_mode(self, mode: str, *, reason: str = "") -> Automation:
        """`observe`, `cordon`, `drain` or `repair`; or `config`, to go back to the config file's."""
        return self.post(Automation, self.within("automation", "set-mode"), mode=mode, reason=reason)

    def reset_automation(self, *, reason: str = "") -> Automation:
        """Let automation go on after a trip."""
        return self.post(Automation, self.within("automation", "reset"), reason=reason)

    def mute_check(
        self,
        name: str,
        duration: Duration,
        *,
        nodes: Nodes | None = None,
        pool: str | None = None,
        rack: str | None = None,
        code: int | None = None,
        fatal: bool = False,
        reason: str = "",
    ) -> Automation:
        """Disregard a check for a time, where all that is given matches. Only `fatal` covers fatal findings."""
        where, scope = self.within("checks", name, "mute"), _mute_scope(nodes, pool, rack, code)
        return self.post(Automation, where, duration=duration, fatal=fatal, reason=reason, **scope)

    def unmute_check(
        self,
        name: str,
        *,
        nodes: Nodes | None = None,
        pool: str | None = None,
        rack: str | None = None,
        code: int | None = None,
        reason: str = "",
    ) -> Automation:
        """Lift the mute that has just this scope. With none given, lift every mute of the check."""
        where, scope = self.within("checks", name, "unmute"), _mute_scope(nodes, pool, rack, code)
        return self.post(Automation, where, reason=reason, **scope)

    def set_check(
        self,
        nodes: Nodes | None,
        name: str,
        status: str,
        *,
        message: str = "",
        ttl: Duration | None = None,
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
    ) -> "CheckChange":
        """Give a check of your own the status `ok`, `warn` or `fail`. Past `ttl` it is unknown."""
        return self._change_check(
            nodes, name, status=status, message=message, ttl=ttl, pool=pool, rack=rack, selector=selector
        )

    def unset_check(
        self,
        nodes: Nodes | None,
        name: str,
        *,
        reason: str = "",
        pool: str | None = None,
        rack: str | None = None,
        selector: str | None = None,
    ) -> "CheckChange":
        """Remove a result that was set, or an outside signal that has become unknown."""
        return self._change_check(nodes, name, "unset", reason=reason, pool=pool, rack=rack, selector=selector)

    def whoami(self) -> Identity:
        return self.get(Identity, "/whoami")

    def tokens(self) -> list[Token]:
        return list(self.each(Token, "/tokens"))

    def create_token(
        self,
        name: str,
        role: RoleName,
        *,
        expires_in: Duration | None = None,
        only_cluster: str | None = None,
        only_pool: str | None = None,
    ) -> NewToken:
        """Its `secret` is shown this once."""
        only = {"only_cluster": only_cluster, "only_pool": only_pool}
        return self.post(NewToken, "/tokens", name=name, role=role, expires_in=expires_in, **only)

    def revoke_token(self, name: str) -> Token:
        return self.post(Token, path("tokens", name, "revoke"))

    def certificates(self) -> "list[Certificate]":
        """Those that nodes got by enrolling and that have not expired, newest first."""
        from nodeward_common.api.certificates import Certificate

        return list(self.each(Certificate, self.within("certificates")))

    def revocations(self) -> "list[Revocation]":
        from nodeward_common.api.certificates import Revocation

        return list(self.each(Revocation, self.within("revocations")))

    def revoke_nodes(self, nodes: Nodes, *, reason: str = "") -> "list[Revocation]":
        """Drop their messages from now on, and refuse to enrol them."""
        return self._change_standing("revoke", nodes, reason=reason)

    def reinstate_nodes(self, nodes: Nodes, *, reason: str = "", force: bool = False) -> "list[Revocation]":
        return self._change_standing("reinstate", nodes, reason=reason, force=force)

    def _change_standing(self, verb: str, nodes: Nodes, **options: object) -> "list[Revocation]":
        from nodeward_common.api.certificates import Revocation

        return self.post(Page[Revocation], self.within("certificates", verb), nodes=node_names(nodes), **options).items

    # What follows is internal, like the methods of Transport.

    def cluster_name(self) -> str:
        """The cluster that calls are about: the client's, or the only one."""
        if (known := self._only_cluster if self._cluster is None else self._cluster) is not None:
            return known
        match self._cluster_names():
            case [only]:
                self._only_cluster = only
                return only
            case []:
                raise Invalid("there is no cluster yet")
            case several:
                raise Invalid(f"there are several clusters ({some(several)}); choose one with --cluster or cluster=")

    def _cluster_names(self) -> list[str]:
        try:
            return [cluster.name for cluster in self.clusters()]
        except Denied:
            if (names := self.whoami().clusters) is None:  # it is no reporter
                raise
            return names

    def within(self, *parts: str) -> str:
        return path("clusters", self.cluster_name(), *parts)

    def operation_within(self, operation: Operation | str, seconds: float) -> Operation:
        """Answers as soon as it has ended, and otherwise after that long."""
        return self.get(Operation, path("operations", _id_of(operation)), seconds + _HUNG_AFTER, wait=round(seconds, 3))

    def _change_check(self, nodes: Nodes | None, *where: str, **order: object) -> "CheckChange":
        from nodeward_common.api.checks import CheckChange

        names = None if nodes is None else node_names(nodes)
        return self.post(CheckChange, self.within("checks", *where), nodes=names, **order)

    def _about(self, model: type[Resource], what: str, nodes: Nodes | None, **query: object) -> list[Resource]:
        return [item for each in _hostlists(nodes) for item in self.each(model, self.within(what), nodes=each, **query)]

    def _newest(self, model: type[Resource], where: str, limit: int | None, **query: object) -> Iterator[Resource]:
        if limit is not None and limit < 1:
            raise Invalid("limit must be 1 or more")
        return itertools.islice(self.each(model, where, limit=min(limit or _PAGE, _PAGE), **query), limit)


def _id_of(operation: Operation | str) -> str:
    return operation if isinstance(operation, str) else operation.id


def _mute_scope(nodes: Nodes | None, pool: str | None, rack: str | None, code: int | None) -> dict[str, object]:
    return {"nodes": None if nodes is None else node_names(nodes), "pool": pool, "rack": rack, "code": code}


def _seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    try:
        return parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise Invalid(str(error)) from None


def _past(when: datetime | Duration | None) -> str | None:
    """As the API takes it. A duration means that long ago."""
    if isinstance(when, str):
        try:
            when = parse_time(when, datetime.now(UTC), past=True)
        except ValueError as error:
            raise Invalid(str(error)) from None
    elif when is not None and not isinstance(when, datetime):
        when = datetime.fromtimestamp(max(0.0, time.time() - _seconds(when)), UTC)
    return when.astimezone(UTC).isoformat() if when else None


def _limit(timeout: Duration | None) -> float | None:
    return None if timeout is None else _seconds(timeout)


def _hostlists(nodes: Nodes | None) -> Sequence[str | None]:
    """One for each request that it takes to ask about these nodes. None asks about all."""
    return [None] if nodes is None else _short_hostlists(sorted(node_names(nodes)))


def _short_hostlists(names: list[str]) -> list[str]:
    if len(whole := hostlist.compress(names)) <= _LONGEST_HOSTLIST:
        return [whole]
    return _short_hostlists(names[: len(names) // 2]) + _short_hostlists(names[len(names) // 2 :])
