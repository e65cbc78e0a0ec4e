"""The controller's life cycle on a virtual clock: its real wiring and store, with stand-ins for all that is outside.

Use it in tests marked `looptime`. It can crash the controller at any outside call, and it keeps checking that the
cluster's status is true of the machines.
"""

import asyncio
import contextlib
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy

from nodeward.demo.scheduler import SimulatedScheduler
from nodeward_common.api import orders
from nodeward_common.api.resources import ClaimKind
from nodeward_controller.clock import Clock
from nodeward_controller.config import ControllerConfig
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import Claim, FeedState, Listing
from nodeward_controller.model.nodes.presence import Heard, Presence
from nodeward_controller.operations import controls, pool_orders
from nodeward_controller.operations.workflows import delete, pool_add, pool_delete, scale
from nodeward_controller.operations.workflows import replace as replacing
from nodeward_controller.providers.base import ProviderError, ProviderSpec
from nodeward_controller.schedulers.base import Plan, SchedulerError, Write, Written
from nodeward_controller.store import schema
from nodeward_controller.store.store import Store
from nodeward_controller.web import views
from nodeward_controller.wiring import Wiring
from tests.rigs.turns import at_once
from tests.rigs.virtual.cluster import INTERVAL, VirtualAgent
from tests.rigs.waiting import eventually_async

NAME = "train"


def document(**counts: int) -> dict:
    """The pool `cp` is a control plane."""
    pools = [{"name": k, "instance_type": "h100", "count": n, "control_plane": k == "cp"} for k, n in counts.items()]
    return {"name": NAME, "provider": "lab", "pools": pools}


def gpu(*serials: int) -> list[str]:
    return [f"{NAME}-gpu-{serial}" for serial in serials]


def in_lab(test):
    """Gives a test its controller. A fixture could not, as the virtual clock starts with the test."""

    async def with_controller():
        async with VirtualController(create_deadline=120, blocked_drain_deadline=60) as lab:
            await test(lab)

    return with_controller


class _Engine:
    """SQLite in the calling thread, as another thread would not follow the virtual clock."""

    def __init__(self, engine: sqlalchemy.Engine) -> None:
        self.dialect = engine.dialect
        self.usable = True
        self._engine = engine

    @contextlib.asynccontextmanager
    async def connect(self):
        if not self.usable:
            raise OSError("the disk is gone")
        with self._engine.begin() as self._connection:
            yield self

    async def commit(self):
        """All tasks share one connection, so the end of `connect` commits or rolls back."""

    rollback = invalidate = commit

    async def execute(self, *arguments):
        return self._connection.execute(*arguments)

    async def exec_driver_sql(self, *arguments):
        return self._connection.exec_driver_sql(*arguments)


@dataclass
class _Fault:
    verb: str
    times: float
    node: str | None
    after: bool


class _Scheduler(SimulatedScheduler):
    def __init__(self, outside) -> None:
        super().__init__({})
        self.guarded: set[str] = set()
        """Nodes whose pods a budget keeps."""
        self.read_only: set[str] = set()
        """Nodes whose marks it refuses to change."""
        self.wanted: dict[str, str] = {}
        """By node, the work that waits for it."""
        self._outside = outside

    async def pending_work(self, nodes):
        return {node: self.wanted[node] for node in nodes if node in self.wanted}

    def closed(self) -> set[str]:
        return {name for name, node in self._nodes.items() if node.listing.closed}

    def names(self) -> list[str]:
        return sorted(self._nodes)

    def empty(self, node: str) -> None:
        self._nodes[node].pods = []

    def change(self, node: str, **listing) -> None:
        self._show(node, replace(self._nodes[node].listing, **listing))

    def claim(self, node: str, kind: str | None = "cordon", *, away: bool = False) -> None:
        """As someone else would. With no `kind`, they withdraw it."""
        cordon = "cordoned by someone else" if kind == "cordon" else None
        claims = (Claim(ClaimKind(kind), self.name, "someone", cordon or f"their {kind}", away),) if kind else ()
        closed = bool(cordon or self._nodes[node].listing.marks)
        self.change(node, closed=closed, outside_cordon=cordon, claims=claims)

    def plan(self, node, desired):
        async def refuse() -> None:
            raise SchedulerError("403: nodes is forbidden")

        async def lift() -> None:
            self.claim(node, None)
            self.change(node, signals=())  # a drain that was handed to us passes by being lifted

        plan = super().plan(node, desired)
        if desired.lift_outside_cordon and not plan.write:
            plan = Plan(Write("uncordoned", Written.UNCORDONED(node=node, scheduler=self.name), lift))
        if plan.write and node in self.read_only:
            return replace(plan, write=replace(plan.write, perform=refuse))
        return replace(plan, write=plan.write and self._watched(plan.write))

    def eviction(self, workload, options):
        async def refuse() -> None:
            raise SchedulerError("it would violate the budget demo/keep", budgets=("demo/keep",))

        write = super().eviction(workload, options)
        guarded = any(pod.workload == workload for node in self.guarded for pod in self._nodes[node].pods)
        return replace(write, perform=refuse) if guarded else self._watched(write)

    def removal(self, node):
        return self._watched(super().removal(node))

    def _watched(self, write):
        async def perform() -> None:
            async with self._outside():
                await write.perform()

        return replace(write, perform=perform)


class VirtualController:
    """Both the test's handle, and the provider `lab`."""

    def __init__(self, adopted: dict | None = None, made: dict | None = None, **deadlines: float) -> None:
        """`made` has the tables of the clusters that the provider builds."""
        self.spec = ProviderSpec("lab", self, **deadlines)
        self.made: dict[str, Machine] = {}
        self.log: list[tuple[str, str]] = []
        """Each machine that was really made or destroyed."""
        self.create_calls: list[tuple[str, float]] = []
        self.agents: dict[str, VirtualAgent] = {}
        self.twins: dict[str, VirtualAgent] = {}
        self.born_sick: set[str] = set()
        self.statuses: list[str] = []
        """Each that the cluster has had."""
        self.spares: list[str] | None = None
        self.crash_in = math.inf
        """Counts down before and after each outside call."""
        self.crashes = 0
        self.clock = Clock()
        provider = {"kind": "exec", "command": ["never-run"], **(made or {})}
        self._config = ControllerConfig.model_validate({"clusters": adopted or {}, "providers": {"lab": provider}})
        self._faults: list[_Fault] = []
        self._ids = itertools.count(1)
        self._schedulers = defaultdict(lambda: _Scheduler(self._outside))
        self._unannounced: set[str] = set()
        self._lies: set[str] = set()
        self._database = sqlalchemy.create_engine("sqlite://")
        schema.metadata.create_all(self._database)

    async def __aenter__(self):
        self._started = asyncio.Event()
        self._running = asyncio.create_task(self._keep_running())
        await self.wait(2)
        return self

    async def __aexit__(self, *_) -> None:
        self._running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._running
        self._database.dispose()

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self._running], timeout=seconds)
        if self._running.done():
            self._running.result()
        assert not self._lies
        await self._started.wait()

    async def until(self, probe, timeout: float = 300):
        async def checked():
            await self.wait(0.2)
            return probe()

        return await eventually_async(checked, timeout)

    async def reload(self, tests: dict | None = None, **automation) -> None:
        """Replace the adopted cluster's `tests`, and keys of its `automation`."""
        cluster = self._config.clusters[NAME]
        changed = type(cluster).model_validate({"automation": automation, "tests": tests or {}})
        rules = cluster.automation.model_copy(update={key: getattr(changed.automation, key) for key in automation})
        clusters = {NAME: cluster.model_copy(update={"automation": rules, "tests": changed.tests})}
        self._config = self._config.model_copy(update={"clusters": clusters})
        await self._wiring.reconfigure(self._config)

    def crash(self) -> None:
        self.crashes += 1
        self._engine.usable = False
        self._started.clear()
        self._controller.cancel()

    # What the test sees.

    @property
    def manager(self):
        return self.registry.managers[NAME]

    @property
    def cluster(self):
        return at_once(views.cluster(self.manager, self.store))

    @property
    def nodes(self) -> list[str]:
        return sorted(self.made)

    def node(self, name: str):
        return views.node(self.manager, self.manager.cluster.node(name))

    def pool(self, name: str):
        return views.pool(self.manager.cluster.verdict().pools[name])

    def live(self, operation):
        return self.manager.cluster.operations[operation.id]

    async def events(self, kind: str) -> list[dict]:
        """The fields of each, oldest first."""
        rows = await self.store.events(before=None, limit=1000, kind=kind)
        return [{"node": event.node, **event.data} for _, event in reversed(rows)]

    async def until_event(self, kind: str, timeout: float = 300) -> list[dict]:
        async def recorded():
            await self.wait(0.2)
            return await self.events(kind)

        return await eventually_async(recorded, timeout)

    async def outcome(self, operation, timeout: float = 300):
        async def finished():
            await self.wait(0.2)
            stored = await self.store.operation(operation.id)
            return stored if stored.state.finished else None

        return await eventually_async(finished, timeout)

    async def succeeds(self, request):
        outcome = await self.outcome(await request)
        assert outcome.state == "succeeded", outcome.message
        return outcome

    # What the test asks for.

    async def apply(self, document: dict, **order):
        return await self.registry.apply(orders.Apply(document=document, **order), "alice")

    async def add_pool(self, name: str, count: int, **order):
        order = orders.AddPool(name=name, instance_type="h100", count=count, **order)
        return await self.command(pool_add.submit, order, "alice")

    async def scale(self, pool: str, count: int, **order):
        busy = await pool_orders.busy_nodes(self.manager.cluster, {pool: count})
        return await self.command(
            partial(scale.submit, pool=pool, busy=busy), orders.Scale(count=count, **order), "alice"
        )

    async def delete_pool(self, pool: str, **order):
        return await self.command(partial(pool_delete.submit, pool=pool), orders.Removal(**order), "alice")

    async def replace(self, name: str, **order):
        command = partial(replacing.submit, node=self.manager.cluster.node(name))
        return await self.command(command, orders.Removal(**order), "alice")

    async def delete(self, **order):
        return await self.command(delete.submit, orders.DeleteCluster(**order), "alice")

    async def command(self, command, order, actor: str = "bob"):
        return await self.manager.submit(lambda draft: command(draft, order, actor), order)

    async def set_mode(self, mode: str) -> None:
        await self.manager.editor.edit(lambda draft: controls.set_mode(draft, orders.SetMode(mode=mode), "bob"))

    async def cancel(self, operation) -> None:
        await self.manager.editor.edit(lambda draft: controls.cancel(draft, operation.id, orders.Order(), "bob"))

    # The provider, and its faults.

    def fail(self, verb: str, times: float = math.inf, *, node: str | None = None, after: bool = False) -> None:
        self._faults.append(_Fault(verb, times, node, after))

    def mend(self) -> None:
        self._faults.clear()

    def bear(self, node: str, pool: str, *, unasked: bool = False) -> Machine:
        if node not in self.made:
            machine = self.made[node] = Machine(f"m-{next(self._ids)}", node, pool)
            self.log.append(("create", node))
            self.agents[node] = VirtualAgent()
            if node in self.born_sick:
                self.agents[node].fail()
            if unasked:
                self._unannounced.add(node)
            self.scheduler(NAME).add(node, Listing(pool=pool, identity=MachineIdentity(machine_id=machine.id)))
        return self.made[node]

    def lose(self, node: str) -> None:
        del self.made[node], self.agents[node]
        self.scheduler(NAME).set_ready(node, ready=False)

    def scheduler(self, cluster: str = NAME) -> _Scheduler:
        return self._schedulers[cluster]

    async def create(self, cluster, pool, node, instance_type):
        self.create_calls.append((node, self.clock.now()))
        async with self._call("create", node):
            return self.bear(node, pool).id

    async def machines(self, cluster):
        async with self._call("list", None):
            self._unannounced.clear()
            return list(self.made.values())

    async def destroy(self, cluster, machine_id):
        node = next((machine.node for machine in self.made.values() if machine.id == machine_id), None)
        async with self._call("destroy", node):
            if node in self.made:
                self.log.append(("destroy", node))
                self.lose(node)

    async def spare_names(self, instance_type):
        return self.spares

    async def send(self, *_) -> None:
        """As the feed."""

    def is_revoked(self, _sender) -> bool:
        return False

    @contextlib.asynccontextmanager
    async def _call(self, verb: str, node: str | None):
        fault = next((f for f in self._faults if f.verb == verb and f.node in (None, node) and f.times), None)
        if fault:
            fault.times -= 1
        await asyncio.sleep(0.1)
        if not fault or fault.after:
            async with self._outside():
                yield
        if fault:
            raise ProviderError("timed out" if fault.after else "no capacity")

    @contextlib.asynccontextmanager
    async def _outside(self):
        await self._may_crash()
        yield
        self._check_status()
        await self._may_crash()

    async def _may_crash(self) -> None:
        if self._engine.usable:
            self.crash_in -= 1
            if self.crash_in == 0:
                self.crash()
        if not self._engine.usable:
            raise asyncio.CancelledError

    # The controller.

    async def _keep_running(self) -> None:
        while True:
            self._controller = asyncio.create_task(self._run())
            try:
                await asyncio.wait([self._controller])
            finally:
                self._controller.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await self._controller
            await asyncio.sleep(1)

    async def _run(self) -> None:
        self._engine, clusters = _Engine(self._database), {}
        self.store = Store(self._engine, self.clock)
        self._wiring = Wiring(self._config, self.store, self, self.clock, self)
        self.registry = ClusterRegistry(
            self.store,
            clusters,
            self._wiring.open,
            dict.fromkeys(self._config.clusters),
            ["lab"],
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.store.run())
            async with self.registry.running():
                for charge in self.registry.charges:
                    await self.registry.take_up(charge)
                self._started.set()
                await self._feed(clusters)

    async def _feed(self, clusters) -> None:
        began = self.clock.now()
        for tick in itertools.count():
            now = self.clock.now()
            if cluster := clusters.get(NAME):
                for name, agent in [*self.agents.items(), *self.twins.items()]:
                    if agent.running and (agent.has_news or tick % (2 * INTERVAL) == 0):
                        presence = cluster.presence(name) or Presence()
                        if Heard.NEWS in agent.speak(presence, now):
                            cluster.heard(name, presence)
                cluster.feed_changed(FeedState(began, now), None)
            self._check_status()
            await asyncio.sleep(0.5)

    def _check_status(self) -> None:
        if NAME not in self.registry.managers or not self._engine.usable:
            return
        verdict, operations = self.manager.cluster.verdict(), self.manager.cluster.operations.values()
        if self.statuses[-1:] != [verdict.status]:
            self.statuses.append(verdict.status)
        lies = {
            "failed, with a machine left": verdict.status == "failed" and self.made.keys() - self._unannounced,
            "delete_failed, with a machine gone": verdict.status == "delete_failed"
            and len(self.made) < sum(pool.wanted for pool in verdict.pools.values()),
            "ready in mid-operation": verdict.ready and any(each.pool and not each.finished for each in operations),
        }
        self._lies |= {lie for lie, told in lies.items() if told}  # to raise here would only fail an operation
