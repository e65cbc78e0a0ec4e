"""A real controller, with its API and its SQLite database, in the benchmark's own process.

The scheduler is the demo's, the provider only keeps a list, and the agents' reports are handed in directly.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp

from nodeward.demo.faults import FAILURES, FaultKind
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward.load.nodes import LoadNode
from nodeward_common.api.orders import DrainOptions
from nodeward_common.protocol.messages import decode_from_agent
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.providers.base import ProviderSpec
from nodeward_controller.web.config_file import ConfigFile
from tests.rigs.processes import free_port
from tests.rigs.store import running
from tests.rigs.waiting import eventually_async

HEARTBEAT = 3600  # so that none falls silent
PROD = "/api/v1/clusters/prod"
ADMIN = "a-token-of-this-benchmark"


class Scheduler(SimulatedScheduler):
    async def workloads(self, node: str, options: DrainOptions) -> list[Workload]:
        """The provider's machines are idle, as the demo's scheduler goes through all pods to evict one."""
        return await super().workloads(node, options) if node.startswith("gpu") else []


class Fleet:
    """The scheduler, the provider and the agents."""

    can_reboot = False
    cluster: Cluster

    def __init__(self) -> None:
        self.spec = ProviderSpec("bench", self)
        self._scheduler = Scheduler({})
        self._made: dict[str, Machine] = {}
        self._agents: dict[str, LoadNode] = {}

    def scheduler(self, cluster: str) -> SimulatedScheduler:
        return self._scheduler if cluster == "prod" else SimulatedScheduler({})

    def join(self, name: str, pool: str) -> None:
        self._scheduler.add(name, Listing(pool=pool, labels={"rack": f"r{len(self._agents) // 32}", "tier": pool}))
        self._agents[name] = LoadNode("prod", name, HEARTBEAT)
        self._report(name)

    def fail(self, name: str) -> None:
        self._agents[name].fail(FAILURES[FaultKind.XID])
        self._report(name)

    def _report(self, name: str) -> None:
        presence, now = self.cluster.presence(name) or Presence(), self.cluster.clock.now()
        payload = self._agents[name].report(now, json.dumps(presence.challenge(name, now)))
        presence.hear(decode_from_agent(payload), now, payload)
        self.cluster.heard(name, presence)

    async def create(self, _cluster: str, pool: str, node: str, _instance_type: str) -> str:
        self._made[node] = Machine(node, node, pool)
        self.join(node, pool)
        return node

    async def machines(self, cluster: str) -> list[Machine]:
        await asyncio.sleep(0.5)
        return list(self._made.values()) if cluster == "prod" else []

    async def destroy(self, _cluster: str, machine_id: str) -> None:
        self._made.pop(machine_id, None)

    async def spare_names(self, _instance_type: str) -> None:
        return None


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def send(self, path: str, body: dict | None = None, token: str = ADMIN, status: int = 200) -> bytes:
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {token}"}
        async with self._session.request(method, path, json=body, headers=headers) as reply:
            content = await reply.read()
            assert reply.status // 100 == status // 100, content
            return content

    async def begin(self, verb: str, **order) -> str:
        return json.loads(await self.send(f"{PROD}/{verb}", order))["id"]

    async def do(self, verb: str, **order) -> None:
        await self.wait_for(await self.begin(verb, **order))

    async def wait_for(self, operation_id: str) -> None:
        path = f"/api/v1/operations/{operation_id}?wait=60"
        while not (operation := json.loads(await self.send(path)))["finished_at"]:
            pass
        assert operation["state"] == "succeeded", operation["message"]

    async def cancel(self, operation: str) -> None:
        await self.send(f"/api/v1/operations/{operation}/cancel", {})

    async def read_everything(self, token: str = ADMIN) -> None:
        pages = "map nodes node-summaries?search=x holds problems plans handover drift automation report?rack=r0"
        for path in (PROD, *(f"{PROD}/{page}" for page in pages.split()), "/api/v1/doctor", "/metrics"):
            await self.send(path, token=token)


async def until(probe: Callable[[], object]) -> None:
    async def probed() -> object:
        return probe()

    await eventually_async(probed, 900)


@contextlib.asynccontextmanager
async def controller(folder: Path, broker: str, fleet: Fleet) -> AsyncIterator[Api]:
    (token_file := folder / "token").write_text(ADMIN)
    tables = {
        "listen": (address := f"127.0.0.1:{free_port()}"),
        "database": f"sqlite:///{folder}/state.db",
        "broker": {"url": broker},
        "tokens": [{"name": "alice", "role": "admin", "token_file": token_file}],
        # With a second cluster, the commands in replies have to name theirs.
        "clusters": {"prod": {"automation": {"mode": "cordon", "max_new": "100%", "max_held": "100%"}}, "other": {}},
    }
    serving = asyncio.Event()

    async def note(registry) -> None:
        fleet.cluster = registry.managers["prod"].cluster
        serving.set()

    file = ConfigFile(ControllerConfig.model_validate(tables))
    async with running(run_controller(file, note, fleet)), aiohttp.ClientSession(f"http://{address}") as session:
        await until(lambda: serving.is_set() and fleet.cluster.all_read.is_set() and fleet.cluster.facts.feed.alive)
        yield Api(session)
