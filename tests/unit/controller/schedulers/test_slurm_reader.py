"""How often, and about which nodes, drains ask Slurm for its jobs."""

import asyncio
import contextlib
from unittest.mock import Mock

import pytest

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.clock import Clock
from nodeward_controller.schedulers.base import Observer
from nodeward_controller.schedulers.slurm.client import SlurmNode
from nodeward_controller.schedulers.slurm.config import SlurmConfig
from nodeward_controller.schedulers.slurm.scheduler import SlurmScheduler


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
