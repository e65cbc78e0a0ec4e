"""What an action printed, as its receipt and the agent's log have it."""

import asyncio
import json

import pytest

from nodeward_agent.request_queue import RequestQueue
from nodeward_common.protocol.messages import Outcome, Request
from tests.rigs.agents import validate
from tests.rigs.waiting import eventually_async


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("-----BEGIN PRIVATE KEY-----\nhunter2", "exit code 1: -----BEGIN PRIVATE KEY-----***"),
        (json.dumps({"DCGM Diagnostic": {"runtime_error": "token=hunter2"}}), "dcgmi diag could not run: token=***"),
    ],
)
async def test_a_credential_reaches_neither_the_receipt_nor_the_log(printed, expected, caplog):
    def perform(request):
        return validate("sh", "-c", 'printf %s "$0"; exit 1', printed)

    queue = RequestQueue(perform, announce=lambda: None, uptime=lambda: 0.0, room=1)
    queue.admit(Request(id="1", action="validate", not_after=1))
    running = asyncio.create_task(queue.run())
    await eventually_async(lambda: queue.receipts and queue.receipts[0].outcome is not Outcome.RUNNING)
    running.cancel()
    assert queue.receipts[0].message == expected
    assert caplog.messages[-1].endswith(expected)
