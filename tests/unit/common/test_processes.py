import asyncio
import os
import signal
import subprocess
import threading

import psutil
import pytest

from nodeward_common.runtime.processes import Finished, Slot, Worker, watch_exit
from nodeward_common.runtime.threads import in_thread
from tests.rigs.agents import has_ended
from tests.rigs.waiting import eventually_async


@pytest.fixture(autouse=True)
def _a_killed_child_may_take_long_to_end(monkeypatch):
    monkeypatch.setattr("nodeward_common.runtime.processes._PATIENCE", 30)


@pytest.fixture(params=["pidfd", "none in Python", "none in Linux"])
def slot(request, monkeypatch):
    if request.param != "pidfd":
        monkeypatch.delattr(os, "pidfd_open", raising=False)
        monkeypatch.delattr(os, "memfd_create", raising=False)
    if request.param == "none in Linux":
        monkeypatch.setattr("nodeward_common.runtime.processes._PIDFD_OPEN", -1)
    return Slot()


async def test_arguments_reach_the_program_untouched_and_its_output_comes_back(slot):
    script = r'printf "%s" "$1"; printf "\377" >&2; cat; exit 7'
    finished = await slot.run(["sh", "-c", script, "sh", "$(id); *"], timeout=30)
    assert finished == Finished(7, "$(id); *", "\N{REPLACEMENT CHARACTER}")


async def test_output_is_capped_without_blocking_the_writer(slot):
    finished = await slot.run(["head", "-c", "20M", "/dev/zero"], timeout=30, max_output=100)
    assert (finished.code, len(finished.stdout)) == (0, 100)


async def test_a_background_child_neither_delays_the_result_nor_survives(slot):
    finished = await slot.run(["sh", "-c", "sleep 1000 & echo $!"], timeout=30)
    await eventually_async(lambda: has_ended(int(finished.stdout)))


@pytest.mark.parametrize("timeout", [0, 0.1])
async def test_a_child_past_its_deadline_is_killed_and_reaped(slot, timeout):
    before = psutil.Process().children()  # those of earlier tests, which may go at any time
    with pytest.raises(TimeoutError):
        await slot.run(["sleep", "1000"], timeout=timeout)
    assert (await slot.run(["sh", "-c", "kill -SEGV $$"], timeout=30)).code == -signal.SIGSEGV
    assert [child for child in psutil.Process().children() if child not in before] == []


async def test_runs_and_failed_starts_leak_no_descriptor(slot):
    before = psutil.Process().num_fds()
    for _ in range(10):
        await slot.run(["true"], timeout=30)
        with pytest.raises(FileNotFoundError):
            await slot.run(["no-such-program"], timeout=30)
    assert psutil.Process().num_fds() <= before


async def test_an_exit_is_seen_and_a_cancelled_watch_lets_go():
    with subprocess.Popen(["sleep", "1000"]) as process:
        before = psutil.Process().num_fds()
        watch_exit(process.pid).cancel()
        ended = watch_exit(process.pid)
        assert not (await asyncio.wait([ended], timeout=0.01))[0]
        process.kill()
        await ended
        assert psutil.Process().num_fds() <= before


async def test_stuck_threads_leave_room_for_more():
    release = threading.Event()
    stuck = [in_thread(release.wait) for _ in range(100)]
    assert await in_thread(lambda: threading.current_thread().daemon)
    release.set()
    assert all(await asyncio.gather(*stuck))


ECHO = """while read -r word; do
    case $word in last) printf $$ >&0; exit 3;; hang) sleep 600;; *) echo $$ >&0;; esac
done"""


@pytest.fixture
async def worker():
    worker = Worker(["sh", "-c", ECHO], max_output=100)
    yield worker
    worker.dismiss()


async def test_a_worker_stays_until_it_leaves_with_its_reply(worker):
    first, second, last, fresh = [await worker.ask(word) for word in ("a", "b", "last", "a")]
    assert first == second == Finished(0, f"{last.stdout}\n", "")
    assert (last.code, psutil.pid_exists(int(last.stdout))) == (3, False)
    assert fresh.stdout != first.stdout


@pytest.mark.parametrize("ending", ["killed", "dismissed", "cancelled"])
async def test_a_worker_that_has_ended_is_replaced_unnoticed(worker, ending):
    pid = int((await worker.ask("a")).stdout)
    if ending == "killed":
        os.kill(pid, signal.SIGKILL)
    elif ending == "dismissed":
        worker.dismiss()
    else:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(worker.ask("hang"), 0.01)
    await eventually_async(lambda: not psutil.pid_exists(pid))
    assert int((await worker.ask("a")).stdout) != pid


async def test_a_worker_that_cannot_start_or_gives_no_reply_says_why(tmp_path):
    with pytest.raises(FileNotFoundError):
        await Worker([str(tmp_path / "absent")], max_output=100).ask("a")
    assert await Worker(["sh", "-c", "echo no >&2; exit 4"], max_output=100).ask("a") == Finished(4, "", "no\n")
