import asyncio
import gc

import pytest

from nodeward_agent.checks.base import Check
from nodeward_agent.runner import Runner, measure
from nodeward_common.protocol.health import Status
from tests.rigs.results import assert_result

pytestmark = pytest.mark.looptime


class Probe(Check):
    def __init__(self, name, takes=0.0, events=None):
        self.name, self.takes, self.error = name, takes, None
        self.events = [] if events is None else events
        self.passes = 0

    async def measure(self):
        self.passes += 1
        self.events.append("measure")
        await asyncio.sleep(self.takes)
        if self.error:
            raise self.error
        return self.result(Status.OK, f"pass {self.passes}")

    def close(self):
        self.events.append("close")


@pytest.fixture
async def runner():
    runner = Runner(lambda: None)
    yield runner
    await runner.close()


def messages(runner):
    return [result.message for result in runner.results]


async def test_a_hung_check_is_pending_then_overdue_and_delays_no_other(runner):
    runner.run([Probe("hung", takes=1e9), Probe("quick")])
    await runner.measured(1)
    assert [result.pending for result in runner.results] == [True, False]
    await asyncio.sleep(34)
    hung, quick = runner.results
    assert_result(hung, "unknown: timed_out", "10s")
    assert_result(quick, "ok", "pass 4")


async def test_a_crashing_check_is_unknown_is_logged_once_and_can_recover(runner, caplog):
    gc.collect()  # asyncio logs the errors of tasks that earlier tests left, whenever they are collected
    caplog.clear()
    probe = Probe("shaky")
    probe.error = TimeoutError("its own")
    runner.run([probe])
    await asyncio.sleep(35)
    assert_result(runner.results[0], "unknown: crashed", "TimeoutError", "its own")
    assert sum(bool(record.exc_info) for record in caplog.records) == 1
    probe.error = None
    await asyncio.sleep(10)
    assert runner.results[0].status == "ok"


async def test_a_check_that_crashes_at_rest_keeps_its_pace(runner):
    probe = Probe("restless")
    probe.rest = None
    runner.run([probe])
    await asyncio.sleep(25)
    assert probe.passes == 3


@pytest.mark.parametrize("asked_at", [1, 5])
async def test_measuring_again_waits_for_a_pass_that_begins_afterwards(runner, asked_at):
    probe = Probe("gpu", takes=2)
    runner.run([probe])
    await asyncio.sleep(asked_at)
    async with asyncio.timeout(3.5):
        await asyncio.gather(runner.measure_again([probe]), runner.measure_again([probe]))
    assert messages(runner) == ["pass 2"]


async def test_a_replacement_starts_after_the_old_check_is_closed_and_shows_its_result_meanwhile(runner):
    events = []
    kept = Probe("kept")
    runner.run([kept, Probe("changed", events=events)])
    await runner.measured(1)
    runner.run([kept, Probe("changed", takes=5, events=events)])
    await asyncio.sleep(1)
    assert (events, kept.events) == (["measure", "close", "measure"], ["measure"])
    assert messages(runner) == ["pass 1", "pass 1"]


async def test_text_that_cannot_be_encoded_is_spelt_out():
    probe = Probe("odd")
    probe.error = OSError("/mnt/\udcff\n")
    assert (await measure(probe)).model_dump_json().count(r"/mnt/\\udcff\\n") == 1
