"""The longest turn of the controller's event loop during each kind of work, in a fleet and in one ten times as large.

    PYTHONPATH=. python bench/loop_turns.py

The controller, its API and its SQLite database are real. The scheduler is the demo's, the provider only keeps a list,
and the agents' reports are handed in directly. A tenth of the fleet is in the pool that the orders and the faults are
about, and another tenth in one that the provider makes. It exits 1 if a target is missed.
"""

import asyncio
import contextlib
import gc
import json
import multiprocessing
import selectors
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp

from bench._measuring import verdict
from nodeward.demo.faults import FAILURES, FaultKind
from nodeward.demo.scheduler import SimulatedScheduler
from nodeward.load.nodes import LoadNode
from nodeward_common.api.orders import DrainOptions
from nodeward_common.protocol.messages import decode_from_agent
from nodeward_controller.config import ControllerConfig
from nodeward_controller.daemon import run_controller
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.garbage_collection import freeze_program
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.drain.workloads import Workload
from nodeward_controller.model.nodes.observations import Listing
from nodeward_controller.model.nodes.presence import Presence
from nodeward_controller.providers.base import ProviderSpec
from nodeward_controller.queues import in_turns
from nodeward_controller.web.config_file import ConfigFile
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import free_port
from tests.rigs.store import running
from tests.rigs.waiting import eventually_async

SMALL, LARGE = 10_000, 100_000
MAX_RATIO = 3
SHORT_ANYWAY = 0.1
COLLECTING = "collecting garbage"
HEARTBEAT = 3600  # so that none falls silent
PROD = "/api/v1/clusters/prod"
ADMIN = "a-token-of-this-benchmark"


class TimingSelector(selectors.DefaultSelector):
    """A turn is the CPU time between two waits for I/O. The garbage collector's is kept apart."""

    def __init__(self) -> None:
        super().__init__()
        self.longest: dict[str, float] = {}
        self.work = "nothing"
        self._began = self._collecting_since = time.thread_time()
        gc.callbacks.append(self._collecting)

    def select(self, timeout=None):
        self._note(self.work, time.thread_time() - self._began)
        ready = super().select(timeout)
        self._began = time.thread_time()
        return ready

    def _collecting(self, phase: str, _details: dict) -> None:
        if phase == "start":
            self._collecting_since = time.thread_time()
        else:
            self._note(COLLECTING, took := time.thread_time() - self._collecting_since)
            self._began += took

    def _note(self, work: str, seconds: float) -> None:
        self.longest[work] = max(self.longest.get(work, 0.0), seconds)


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
        path = f"/api/v1/operations/{await self.begin(verb, **order)}?wait=60"
        while not (operation := json.loads(await self.send(path)))["finished_at"]:
            pass
        assert operation["state"] == "succeeded", operation["message"]

    async def cancel(self, operation: str) -> None:
        await self.send(f"/api/v1/operations/{operation}/cancel", {})

    async def read_everything(self, token: str = ADMIN) -> None:
        pages = "map nodes node-summaries?search=x holds problems plans handover drift automation report?rack=r0"
        for path in (PROD, *(f"{PROD}/{page}" for page in pages.split()), "/api/v1/doctor", "/metrics"):
            await self.send(path, token=token)


async def exercise(size: int, fleet: Fleet, api: Api, begin: Callable[[str], None]) -> None:
    tenth, cluster = size // 10, fleet.cluster
    begin("a fleet joins")
    async for number in in_turns(range(size - tenth)):
        fleet.join(f"gpu{number:06}", "tenth" if number < tenth else "rest")
    begin("a pool is made")
    await api.do("pools", name="made", instance_type="h100", count=tenth)
    begin("pages of a healthy fleet")
    await api.read_everything()
    begin("orders for one rack")
    await api.do("cordon", rack="r0")
    await api.do("uncordon", selector="rack=r0")
    begin("a pool's token")
    token = {"name": "team", "role": "operator", "only_cluster": "prod", "only_pool": "rest"}
    secret = json.loads(await api.send("/api/v1/tokens", token))["secret"]
    await api.send(f"{PROD}/notes", {"nodes": [f"gpu{tenth:06}"], "text": "a note"}, secret)
    await api.send(f"{PROD}/events?node=nobody", token=secret, status=404)
    begin("dry runs for a pool")
    for verb, order in {"drain": {}, "repair": {}, "roll": {"action": "measure"}}.items():
        await api.send(f"{PROD}/{verb}", {"pool": "tenth", "dry_run": True} | order)
    begin("a pool is cordoned")
    await api.do("cordon", pool="tenth")
    begin("a pool is uncordoned")
    await api.do("uncordon", pool="tenth")
    begin("a pool's drain is planned")
    plan = await api.begin("drain", pool="tenth", at="24h")
    await api.do("cordon", nodes=[f"gpu{tenth:06}"])
    await asyncio.sleep(5)
    begin("that plan is cancelled")
    await api.cancel(plan)
    begin("a pool grows by one, and shrinks")
    await api.do("pools/made/scale", count=tenth + 1)
    await api.do("pools/made/scale", count=tenth)
    begin("a pool fails")
    async for number in in_turns(range(tenth)):
        fleet.fail(f"gpu{number:06}")
    await until(lambda: len(cluster.pools["tenth"].held_automatically) == tenth and len(cluster.incidents) == tenth)
    begin("pages of that storm")
    await api.read_everything()
    begin("a check is muted")
    await api.send(f"{PROD}/checks/host/mute", {"duration": 3600})
    await asyncio.sleep(5)


async def until(probe: Callable[[], object]) -> None:
    async def probed() -> object:
        return probe()

    await eventually_async(probed, 900)


@contextlib.asynccontextmanager
async def controller(config: ControllerConfig, fleet: Fleet) -> AsyncIterator[None]:
    serving = asyncio.Event()

    async def note(registry) -> None:
        fleet.cluster = registry.managers["prod"].cluster
        serving.set()

    async with running(run_controller(ConfigFile(config), note, fleet)):
        await until(lambda: serving.is_set() and fleet.cluster.all_read.is_set() and fleet.cluster.facts.feed.alive)
        yield


async def go_through(size: int, folder: Path, broker: str, timer: TimingSelector) -> None:
    (token_file := folder / "token").write_text(ADMIN)
    tables = {
        "listen": (address := f"127.0.0.1:{free_port()}"),
        "database": f"sqlite:///{folder}/state.db",
        "broker": {"url": broker},
        "tokens": [{"name": "alice", "role": "admin", "token_file": token_file}],
        # With a second cluster, the commands in replies have to name theirs.
        "clusters": {"prod": {"automation": {"mode": "cordon", "max_new": "100%", "max_held": "100%"}}, "other": {}},
    }
    config, fleet = ControllerConfig.model_validate(tables), Fleet()

    def begin(work: str) -> None:
        timer.work = work

    async with controller(config, fleet), aiohttp.ClientSession(f"http://{address}") as session:
        await exercise(size, fleet, Api(session), begin)
        begin("nothing")
    begin("a restart")
    async with controller(config, fleet):
        await asyncio.sleep(5)
        begin("nothing")


def longest_turns(size: int) -> dict[str, float]:
    freeze_program()
    timer = TimingSelector()
    with (
        tempfile.TemporaryDirectory(prefix="nodeward-bench-") as folder,
        Mosquitto(Path(folder)) as broker,
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(timer)) as runner,
    ):
        runner.run(go_through(size, Path(folder), broker.url, timer))
    return timer.longest


def main() -> int:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        small, large = fresh.map(longest_turns, (SMALL, LARGE), chunksize=1)
    print(f"{'The longest turn, in ms':36}{SMALL:>9,}{LARGE:>9,}    (limit {MAX_RATIO}x, or {SHORT_ANYWAY} s)")
    works = [*(work for work in small if work not in ("nothing", COLLECTING)), COLLECTING]
    for work in works:
        print(f"{work:36}{1000 * small[work]:9.0f}{1000 * large[work]:9.0f}{large[work] / small[work]:7.1f}x")
    return verdict(large[work] <= max(MAX_RATIO * small[work], SHORT_ANYWAY) for work in works)


if __name__ == "__main__":
    sys.exit(main())
