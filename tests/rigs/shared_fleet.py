"""A controller that several teams share, with the demo's simulated machines and schedulers.

A pool's nodes are named after its instance type. Node 03 of each pool has a fatal Xid soon after it joins.
"""

import asyncio
import sys
from pathlib import Path

from nodeward.demo.faults import FAILURES, FaultKind
from nodeward.demo.provider import SimulatedProvider
from nodeward_common.config import load_config
from nodeward_common.runtime.service import until_signalled
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.web.config_file import ConfigFile
from tests.rigs import REPOSITORY
from tests.rigs.controller import Controller


class SharedFleet(Controller):
    def __init__(self, folder: Path, broker_url: str, tables: str, postgres: str) -> None:
        super().__init__(folder, broker_url, tables, postgres=postgres)
        self.command = ["env", "-C", str(REPOSITORY), sys.executable, "-m", __name__, str(self.config)]


class _Provider(SimulatedProvider):
    async def spare_names(self, instance_type):
        return [f"{instance_type}{number:02}" for number in range(1, 10)]


async def _serve(config: ControllerConfig) -> None:
    provider = _Provider(config.broker, heartbeat=5.0)

    async def run(registry):
        broken = set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(provider.run())
            while True:
                await asyncio.sleep(0.2)
                for cluster, manager in registry.managers.items():
                    for name, machine in provider.simulated(cluster).items():
                        if name.endswith("03") and name not in broken and not manager.cluster.operations:
                            broken.add(name)
                            machine.fail(FAILURES[FaultKind.XID])

    await run_controller(ConfigFile(config), run, provider)


if __name__ == "__main__":
    asyncio.run(until_signalled(_serve(load_config(Path(sys.argv[1]), ControllerConfig))))
