"""The agent's side of the protocol, against a real broker."""

import asyncio
import contextlib

import pytest

from nodeward_agent import reporter as reporter_module
from nodeward_agent.reporter import Identity, Reporter
from nodeward_agent.snapshot import Snapshot
from nodeward_common.mqtt.link import BrokerConfig
from nodeward_common.protocol.health import CheckResult, Finding, Gpu
from nodeward_common.protocol.messages import (
    MAX_CHECKS,
    MAX_MESSAGE_BYTES,
    MAX_RECEIPTS,
    Goodbye,
    Heartbeat,
    Report,
    Request,
)
from tests.rigs.agents import NODE
from tests.rigs.waiting import eventually_async


class Node:
    """A source of results, with its reporter and whoever listens to it."""

    def __init__(self, broker, listener, interval):
        self.listener = listener
        self.now = Snapshot((CheckResult(name="gpu", status="ok"),))
        self.uptime = 100.0
        self.clears = 0
        self.may_clear = asyncio.Event()
        self.may_clear.set()
        identity = Identity("default", NODE, "boot", "machine")
        self.reporter = Reporter(BrokerConfig(url=broker.url), identity, interval, self, uptime=lambda: self.uptime)
        self.task = asyncio.create_task(self.reporter.run())

    def snapshot(self):
        return self.now

    async def clear(self):
        self.clears += 1
        await self.may_clear.wait()
        self.now = Snapshot(self.now.checks, unlatched_at=self.uptime)

    def become(self, status, message=""):
        self.now = Snapshot((CheckResult(name="gpu", status=status, message=message),))
        self.reporter.notify()

    def ask_to_clear(self, request_id, **changes):
        fields = {
            "node": NODE,
            "boot_id": "boot",
            "run_id": self.reporter.run_id,
            "not_after": self.uptime + 10,
        } | changes
        self.listener.send(Request(id=request_id, action="clear", **fields))

    async def ask(self, request_id):
        """Requests are handled in order, so the answer also shows that all before it have been."""
        self.listener.send(Request(id=request_id, action="report"))
        reports = self.listener.of
        return await eventually_async(lambda: next((r for r in reports(Report) if r.answers == request_id), None))

    async def success(self, request_id):
        return await eventually_async(lambda: self.listener.succeeded(request_id))

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])


@pytest.fixture
async def start(broker, listener):
    async def start(interval=3600):
        node = Node(broker, listener, interval)
        stack.push_async_callback(node.stop)
        await eventually_async(lambda: listener.of(Report))
        return node

    async with contextlib.AsyncExitStack() as stack:
        yield start


async def test_seq_rises_with_every_message_and_revision_only_with_content(start, listener):
    node = await start(interval=0.05)
    node.reporter.notify()
    await node.ask("same")
    await eventually_async(lambda: listener.of(Heartbeat))
    node.become("fail")
    await eventually_async(lambda: listener.of(Heartbeat)[-1].revision == 2)

    heard = list(listener.heard)
    assert [message.seq for message in heard] == list(range(1, len(heard) + 1))
    assert [(report.revision, report.answers) for report in listener.of(Report)] == [(1, None), (1, "same"), (2, None)]
    assert (heard[0].boot_id, heard[0].machine_id, heard[0].interval, heard[0].uptime) == ("boot", "machine", 0.05, 100)


async def test_a_new_status_is_sent_at_once_and_a_new_message_waits(start, listener, monkeypatch):
    monkeypatch.setattr(reporter_module, "_COALESCE", 3600)
    node = await start(interval=0.02)
    node.become("ok", "a reading")
    beats = len(listener.of(Heartbeat))
    await eventually_async(lambda: len(listener.of(Heartbeat)) > beats + 3)
    assert (len(listener.of(Report)), listener.heard[-1].revision) == (1, 1)
    node.become("fail")
    await eventually_async(lambda: listener.check("gpu").status == "fail")


async def test_a_change_that_waits_is_sent_in_the_end(start, listener, monkeypatch):
    monkeypatch.setattr(reporter_module, "_COALESCE", 0.3)
    node = await start()
    node.become("ok", "a reading")
    await eventually_async(lambda: listener.check("gpu").message == "a reading")


async def test_every_report_request_is_answered_even_a_repeated_one(start, listener):
    await start()
    asked = [f"request-{number % 40}" for number in range(100)]
    for request_id in asked:
        listener.send(Request(id=request_id, action="report"))
    await eventually_async(lambda: listener.answers() == asked)


async def test_retained_malformed_oversized_and_unknown_requests_are_ignored(start, listener):
    listener.send(Request(id="retained", action="report"), retain=True)
    node = await start()
    oversized = b'{"id": "big", "action": "report"}' + b" " * MAX_MESSAGE_BYTES
    for request in (b"\xff", b"[]", b'{"action": "report"}', oversized, Request(id="new", action="dance")):
        listener.send(request)
    await node.ask("last")
    assert listener.answers() == ["last"]


def outcomes(report):
    return {receipt.id: receipt.outcome for receipt in report.receipts}


async def test_a_clear_runs_once_and_its_receipt_comes_with_its_outcome(start, listener):
    node = await start()
    node.may_clear.clear()
    node.ask_to_clear("clear")
    node.ask_to_clear("clear")
    await eventually_async(lambda: node.clears)
    assert outcomes(await node.ask("meanwhile")) == {"clear": "running"}

    node.may_clear.set()
    assert (await node.success("clear")).unlatched_at == 100
    node.ask_to_clear("clear")
    assert outcomes(await node.ask("after")) == {"clear": "succeeded"}
    assert (node.clears, listener.answers()) == (1, ["meanwhile", "after"])


async def test_a_repeated_request_brings_back_a_receipt_that_later_ones_displaced(start, listener):
    node = await start()
    for number in range(MAX_RECEIPTS + 1):
        node.ask_to_clear(f"clear-{number}")
    assert "clear-0" not in outcomes(await node.success(f"clear-{MAX_RECEIPTS}"))
    node.ask_to_clear("clear-0")
    await eventually_async(lambda: outcomes(listener.of(Report)[-1]).get("clear-0") == "succeeded")
    assert node.clears == MAX_RECEIPTS + 1


@pytest.mark.parametrize(
    "flaw",
    [
        {"node": "another"},
        {"boot_id": "another"},
        {"node": None, "boot_id": None},
        {"run_id": "another"},
        {"run_id": None},
        {"not_after": 99.9},
        {"not_after": None},
    ],
)
async def test_a_void_clear_is_not_run_and_gets_no_receipt(start, flaw):
    node = await start()
    node.ask_to_clear("void", **flaw)
    node.ask_to_clear("good")
    assert (outcomes(await node.success("good")), node.clears) == ({"good": "succeeded"}, 1)


async def test_a_flood_of_clears_cannot_make_an_earlier_one_run_again(start, monkeypatch):
    monkeypatch.setattr(reporter_module, "_MAX_WAITING", 5)
    node = await start()
    for number in [*range(20), 0]:
        node.ask_to_clear(f"clear-{number}")
    await node.ask("flood over")
    await node.success("clear-4")
    assert node.clears == 5

    node.uptime += 60
    node.ask_to_clear("later")
    await node.success("later")


async def test_a_clear_that_breaks_ends_as_unknown_and_does_not_end_the_reporter(start):
    node = await start()
    node.may_clear = None
    node.ask_to_clear("broken")
    await eventually_async(lambda: node.clears)
    assert outcomes(await node.ask("after")) == {"broken": "unknown"}


async def test_the_largest_report_fits_and_keeps_every_status(start):
    node = await start()
    noise = Finding(kind="xid", status="warn", message="\N{COLLISION SYMBOL}" * 2000)
    checks = [
        CheckResult(name=f"{number:0253}", status="fail", message='"' * 5000, findings=(noise,) * 3)
        for number in range(MAX_CHECKS)
    ]
    node.now = Snapshot(tuple(checks), (Gpu(index=0, readings={"dump": "x" * MAX_MESSAGE_BYTES}),))
    assert [check.status for check in (await node.ask("huge")).checks] == ["fail"] * MAX_CHECKS

    fatal = Finding(kind="xid", status="fail", fatal=True, message="fell off the bus")
    node.now = Snapshot((CheckResult(name="kernel", status="fail", findings=(*[noise] * 500, fatal)),))
    assert (await node.ask("long")).checks[0].findings[0] == fatal


async def test_a_fault_raised_while_the_broker_is_away_arrives_in_the_same_run(start, listener, broker):
    node = await start()
    broker.kill()
    await eventually_async(lambda: node.reporter.problem)
    node.become("fail")
    broker.start()
    await eventually_async(lambda: node.reporter.problem is None)

    def heard_again():
        listener.send(Request(id="again", action="report"))
        return listener.check("gpu").status == "fail"

    await eventually_async(heard_again)
    assert {message.run_id for message in listener.heard} == {node.reporter.run_id}


async def test_stopping_says_goodbye_and_leaves_no_task_behind(start, listener):
    before = asyncio.all_tasks()
    node = await start()
    await node.stop()
    await eventually_async(lambda: listener.of(Goodbye) and asyncio.all_tasks() == before)
    assert [goodbye.reason for goodbye in listener.of(Goodbye)] == ["stopped"]
