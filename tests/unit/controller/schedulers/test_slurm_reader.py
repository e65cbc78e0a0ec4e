"""How often, and about which nodes, Slurm is asked."""

import asyncio
import contextlib
from unittest.mock import AsyncMock, Mock

import pytest

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.clock import Clock
from nodeward_controller.schedulers.base import Observer
from nodeward_controller.schedulers.slurm import commands
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler
from tests.rigs.store import running


class IdleSlurm:
    def __init__(self, read_takes):
        self.read_takes = read_takes
        self.asked = []

    async def nodes(self):
        return [SlurmNode(name, "IDLE", frozenset(), "", (), "", 0) for name in ("n1", "n2", "n3")]

    async def topology(self):
        return {}

    async def jobs(self, nodes):
        self.asked.append(nodes)
        await asyncio.sleep(self.read_takes)
        return []


@pytest.mark.looptime
@pytest.mark.parametrize(("read_takes", "reads"), [(0.1, 30), (4.9, 3)])
async def test_drains_share_reads_of_their_own_nodes_and_a_slow_read_is_made_less_often(read_takes, reads):
    slurm = IdleSlurm(read_takes)
    scheduler = SlurmScheduler(slurm, SlurmConfig(), Clock())

    async def drain(node):
        await asyncio.sleep(0.01)  # for the first read of the nodes
        async for _ in scheduler.follow(node, DrainOptions()):
            pass

    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(scheduler.observe(Mock(Observer)), drain("n1"), drain("n2")), 59)
    assert slurm.asked == [{"n1", "n2"}] * reads


class SlowSlurm(IdleSlurm):
    """As 22.05, it can read only all of its nodes."""

    def __init__(self, read_takes=5):
        super().__init__(read_takes)
        self.reads_began = []

    async def nodes(self):
        self.reads_began.append(asyncio.get_running_loop().time())
        await asyncio.sleep(self.read_takes)
        return await super().nodes()

    async def some_nodes(self, _names):
        return None

    async def topology(self):
        await asyncio.sleep(1)
        return {"n1": "leaf"}


@pytest.mark.looptime
async def test_a_read_for_a_write_takes_the_place_of_a_poll_but_not_of_another_such_read():
    scheduler, observer = SlurmScheduler(slurm := SlowSlurm(), SlurmConfig(), Clock()), Mock(Observer)

    async def reread_at(time):
        await asyncio.sleep(time)
        await scheduler.reread("n1", for_write=True)
        return asyncio.get_running_loop().time()

    async with running(scheduler.observe(observer)):
        assert await asyncio.gather(reread_at(9), reread_at(10)) == [14, 19]
        await asyncio.sleep(3)
    assert slurm.reads_began == [0, 8, 9, 14, 21]
    observer.lost.assert_not_called()


@pytest.mark.looptime
async def test_a_poll_that_may_be_about_to_time_out_is_left_to_end():
    scheduler = SlurmScheduler(slurm := SlowSlurm(), SlurmConfig(), Clock())
    async with running(scheduler.observe(Mock(Observer))):
        await asyncio.sleep(12)
        await scheduler.reread("n1", for_write=True)
    assert slurm.reads_began == [0, 8, 13]


@pytest.mark.looptime
async def test_the_topology_is_read_although_the_poll_that_began_to_has_given_way():
    scheduler, observer = SlurmScheduler(SlowSlurm(1), SlurmConfig(), Clock()), Mock(Observer)
    async with running(scheduler.observe(observer)):
        await asyncio.sleep(1.5)
        await scheduler.reread("n1")
    *_, listing_of = observer.listed.call_args.args
    assert listing_of("n1").leaf == "leaf"


@pytest.mark.parametrize(("length", "updates"), [(8, 1), (253, 2)])
async def test_an_update_names_as_many_nodes_as_fit_in_one_argument(monkeypatch, length, updates):
    names = [f"n{number}".rjust(length, "x") for number in range(1000)]
    listed = [SlurmNode(name, "IDLE", frozenset(), "", (), "", 0) for name in names]
    monkeypatch.setattr(commands.CommandClient, "_read_nodes", AsyncMock(return_value=listed))
    monkeypatch.setattr(commands._Lane, "run", run := AsyncMock())
    await commands.CommandClient(None).update(names, "DRAIN", "fan")
    arguments = [call.args[2] for call in run.await_args_list]
    assert (len(arguments), max(map(len, arguments)) < 128 * 1024) == (updates, True)
    assert [name for each in arguments for name in each.removeprefix("NodeName=").split(",")] == names
