import asyncio
import contextlib
import threading

import pytest

from nodeward_agent import machine, state
from nodeward_agent.cache import CacheWriter, read_cache
from nodeward_agent.state import Remembered, StateDir
from nodeward_common.protocol.health import CheckResult
from tests.rigs.waiting import eventually, eventually_async

GOOD, BAD = CheckResult(name="host", status="ok"), CheckResult(name="gpu", status="fail")


class Count(Remembered):
    number: int = 0


@pytest.mark.parametrize(("content", "number"), [('{"version": 9, "number": 3, "new": 1}', 3), ('{"numb', 0), ("", 0)])
def test_a_newer_file_is_read_and_a_damaged_one_is_replaced(tmp_path, content, number):
    (tmp_path / "count.json").write_text(content)
    file = StateDir(tmp_path).open("count", Count)
    assert file.value.number == number
    file.save(Count(number=7))
    assert StateDir(tmp_path).open("count", Count).value.number == 7


def test_a_hung_disk_holds_up_nobody_and_gets_the_last_value_in_the_end(tmp_path, monkeypatch):
    mended, write, written = threading.Event(), state.write_atomically, []

    def hanging(path, content, **options):
        mended.wait()
        written.append(content)
        write(path, content, **options)

    monkeypatch.setattr(state, "write_atomically", hanging)
    monkeypatch.setattr(state, "_PATIENCE", 0.05)
    file = StateDir(tmp_path).open("count", Count)
    for number in range(100):
        file.save(Count(number=number))
    mended.set()
    eventually(lambda: StateDir(tmp_path).open("count", Count).value.number == 99)
    assert len(written) <= 2


def test_the_fallback_is_used_only_until_the_disk_takes_a_write_again(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "RUNTIME_DIR", tmp_path / "run")
    folder = StateDir(tmp_path / "state")
    file = folder.open("count", Count)
    file.save(Count(number=1))
    (in_the_way := folder.folder / ".count.json.new").mkdir()
    file.save(Count(number=2))
    assert folder.open("count", Count).value.number == 2
    in_the_way.rmdir()
    file.save(Count(number=2))
    assert (folder.open("count", Count).value.number, list(folder.fallback.iterdir())) == (2, [])


@contextlib.asynccontextmanager
async def caching(folder, *results):
    task = asyncio.create_task(CacheWriter(StateDir(folder), "boot", lambda: results).run())
    await eventually_async(lambda: cached(folder).get("host") == results[0].status)
    yield
    task.cancel()
    await asyncio.wait([task])


def cached(folder, boot_id="boot"):
    return {check.name: check.status for check in read_cache(StateDir(folder, read_only=True), boot_id)}


async def test_a_stuck_agents_cache_is_unknown_but_for_its_failures(tmp_path, monkeypatch):
    async with caching(tmp_path, GOOD, BAD):
        assert cached(tmp_path) == {"host": "ok", "gpu": "fail"}
        assert cached(tmp_path, "next boot") == {"agent": "unknown"}
        later = machine.uptime() + 91
        monkeypatch.setattr(machine, "uptime", lambda: later)
        assert cached(tmp_path) == {"agent": "unknown", "gpu": "fail"}
        state_dir = StateDir(tmp_path, read_only=True)
        assert [read_cache(state_dir, boot)[0].code for boot in ("boot", "next boot")] == ["stale", "not_running"]


async def test_a_cached_failure_stands_until_a_restarted_agent_has_measured_again(tmp_path):
    pending = [CheckResult(name=name, status="unknown", pending=True) for name in ("host", "gpu")]
    async with caching(tmp_path, GOOD, BAD):
        pass
    async with caching(tmp_path, *pending):
        assert cached(tmp_path) == {"host": "unknown", "gpu": "fail"}
