"""The agent's side of the protocol. It has no files, signals or globals, so one process can run thousands."""

import asyncio
import contextlib
import math
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, Protocol

from nodeward_agent import machine
from nodeward_agent.request_queue import RequestQueue, Result
from nodeward_agent.snapshot import Snapshot
from nodeward_common import __version__
from nodeward_common.active_tests.results import Measurement
from nodeward_common.mqtt.link import BrokerConfig, Connection, Delivery, Link
from nodeward_common.protocol import messages, tests, topics
from nodeward_common.protocol.messages import Action, Goodbye, Heartbeat, Outcome, Peer, Report, Request

_COALESCE = 3.0
_GOODBYE_TIMEOUT = 0.5
_MAX_WAITING = 256


@dataclass(frozen=True, slots=True)
class Identity:
    cluster: str
    node: str
    boot_id: str
    machine_id: str | None = None
    system_uuid: str | None = None


class Source(Protocol):
    """Where results come from. Whoever changes them calls `Reporter.notify`."""

    def snapshot(self) -> Snapshot: ...

    async def clear(self) -> None:
        """Lift latched faults, and return once the snapshot shows the outcome."""

    async def perform(self, action: str, timeout: float) -> Result:
        """Carry out one of the snapshot's `actions` that is no test."""

    async def run_test(self, test: str, peer: Peer | None, timeout: float) -> Sequence[Measurement]:
        """Cancelling the call ends the test."""

    async def serve_test(self, test: str, peer: Peer | None, timeout: float, ready: Callable[[int], None]) -> str:
        """Tell `ready` the server's port, and go on until cancelled. Returns why, if it ends sooner."""


class Reporter:
    """One run of one agent."""

    def __init__(
        self,
        broker: BrokerConfig,
        identity: Identity,
        interval: float,
        source: Source,
        *,
        uptime: Callable[[], float] = machine.uptime,
    ) -> None:
        self.run_id = secrets.token_hex(8)
        self._identity = identity
        self._interval = interval
        self._source = source
        self._uptime = uptime
        self._topic = topics.state(identity.cluster, identity.node)
        self._link = Link(
            broker,
            client_id=f"nodeward-agent-{self.run_id}",
            subscriptions=[topics.requests(identity.cluster, identity.node)],
            will=(self._topic, self._goodbye("lost")),
        )
        self._seq = 0
        self._revision = 0
        self._reported: Snapshot | None = None
        self._wake = asyncio.Event()
        self._to_answer: deque[str] = deque(maxlen=_MAX_WAITING)
        self._requests = RequestQueue(self._perform, self.notify, uptime, _MAX_WAITING)
        self._farewell: asyncio.Future[None] | None = None

    @property
    def problem(self) -> str | None:
        """Why there is no connection, or None while there is one."""
        return self._link.problem

    @property
    def url(self) -> str:
        return self._link.url

    def notify(self) -> None:
        """Have the source looked at again. Nothing is sent unless it has changed."""
        self._wake.set()

    async def run(self) -> None:
        """Report until cancelled; then say goodbye, within a second even if the broker is frozen."""
        tasks = [
            asyncio.create_task(self._link.run(self._converse, self._receive)),
            asyncio.create_task(self._requests.run()),
        ]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()  # both are endless, so this raises
        finally:
            await self._leave(tasks)

    async def _leave(self, tasks: list[asyncio.Task[NoReturn]]) -> None:
        try:
            if self.problem is None:
                self._farewell = asyncio.get_running_loop().create_future()
                self._wake.set()
                await asyncio.wait([self._farewell], timeout=_GOODBYE_TIMEOUT)
        finally:
            for _ in range(2):  # the second time cuts short a disconnect that the broker does not take
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=_GOODBYE_TIMEOUT / 2)

    async def _converse(self, connection: Connection) -> None:
        clock = asyncio.get_running_loop().time
        await connection.publish(self._topic, self._report())
        reported_at = clock()
        heartbeat_at = reported_at + self._interval
        while not self._farewell:
            self._wake.clear()
            report_at = self._next_report(reported_at)
            if report_at <= clock():
                answers = self._to_answer.popleft() if self._to_answer else None
                await connection.publish(self._topic, self._report(answers))
                reported_at = clock()
            elif heartbeat_at <= clock():
                await connection.publish(self._topic, messages.encode(Heartbeat(**self._stamp())))
                heartbeat_at = clock() + self._interval
            else:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(min(report_at, heartbeat_at)):
                        await self._wake.wait()
        await connection.publish(self._topic, self._goodbye("stopped"))
        if not self._farewell.done():
            self._farewell.set_result(None)
        await asyncio.Event().wait()  # until the link is cancelled

    def _next_report(self, reported_at: float) -> float:
        if self._to_answer or self._reported is None:
            return -math.inf
        snapshot = self._snapshot()
        if snapshot == self._reported:
            return math.inf
        return reported_at + _COALESCE if snapshot.verdicts() == self._reported.verdicts() else -math.inf

    def _snapshot(self) -> Snapshot:
        snapshot, receipts = self._source.snapshot(), self._requests.receipts
        return replace(snapshot, receipts=receipts) if receipts else snapshot

    def _report(self, answers: str | None = None) -> bytes:
        snapshot = self._snapshot()
        if snapshot != self._reported:
            self._revision += 1
            self._reported = snapshot
        ids = {"machine_id": self._identity.machine_id, "system_uuid": self._identity.system_uuid}
        head = self._stamp() | {"agent_version": __version__} | ids
        for content in snapshot.ever_shorter():
            payload = messages.encode(
                Report(
                    **head,
                    answers=answers,
                    checks=content.checks,
                    gpus=content.gpus,
                    pod_gpus=content.pod_gpus,
                    unlatched_at=content.unlatched_at,
                    actions=content.actions,
                    certificate_expires_at=content.certificate_expires_at,
                    test_digests=content.test_digests,
                    receipts=content.receipts,
                    inventory=dict(content.inventory),
                )
            )
            if len(payload) <= messages.MAX_MESSAGE_BYTES:
                break
        return payload

    def _stamp(self) -> dict[str, Any]:
        self._seq += 1
        return {
            "boot_id": self._identity.boot_id,
            "run_id": self.run_id,
            "seq": self._seq,
            "uptime": self._uptime(),
            "interval": self._interval,
            "revision": self._revision,
        }

    def _goodbye(self, reason: Literal["stopped", "lost"]) -> bytes:
        return messages.encode(Goodbye(boot_id=self._identity.boot_id, run_id=self.run_id, reason=reason))

    def _receive(self, delivery: Delivery) -> None:
        if delivery.retained:
            return
        try:
            request = messages.decode_request(delivery.payload)
        except messages.Unreadable:
            return
        identity = self._identity
        if request.action == Action.REPORT:
            self._answer(request.id)
        elif (request.node, request.boot_id, request.run_id) != (identity.node, identity.boot_id, self.run_id):
            return
        elif request.action == Action.STOP:
            self._requests.stop(request)
        elif request.action == Action.CLEAR or request.action in self._source.snapshot().actions:
            self._requests.admit(request)

    async def _perform(self, request: Request) -> Result:
        if test := tests.test_of(request.action):
            return await self._test(test, request)
        if request.action != Action.CLEAR:
            return await self._source.perform(request.action, request.timeout)
        await self._source.clear()
        return Outcome.SUCCEEDED, ""

    async def _test(self, test: str, request: Request) -> Result:
        if request.action == tests.serve_action(test):
            why = await self._source.serve_test(
                test, request.peer, request.timeout, lambda port: self._requests.attach(server_port=port)
            )
            return Outcome.UNKNOWN, why
        measurements = tuple(await self._source.run_test(test, request.peer, request.timeout))
        self._requests.attach(measurements=measurements)
        return tests.outcome_of(measurements)

    def _answer(self, request_id: str) -> None:
        self._to_answer.append(request_id)
        self._wake.set()
