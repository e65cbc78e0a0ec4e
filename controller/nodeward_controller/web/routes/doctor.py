"""Testing all that the controller depends on. Nothing outside is changed."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterator
from typing import get_args

from aiohttp import web

from nodeward_common import __version__
from nodeward_common.api.resources import AgentState, Area, Diagnosis, Mode, Page
from nodeward_common.config import ConfigError
from nodeward_common.text import count, describe, one_line, some
from nodeward_controller.bulk import sorted_names
from nodeward_controller.config import ClusterConfig, ControllerConfig
from nodeward_controller.fleet import power
from nodeward_controller.fleet.cluster import Cluster
from nodeward_controller.fleet.view import ClusterView
from nodeward_controller.manager.cluster_manager import ClusterManager
from nodeward_controller.model.intent import Stage
from nodeward_controller.model.nodes import system_uuid
from nodeward_controller.model.nodes.host_names import short_name
from nodeward_controller.model.nodes.node import Node
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.providers.base import ProviderError, ProviderSpec
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api
from nodeward_controller.schedulers.kubernetes.config import KubernetesConfig
from nodeward_controller.schedulers.kubernetes.rights import RIGHTS, TO_TELL_OWNERS, missing_rights
from nodeward_controller.schedulers.slurm.access import SlurmAccess
from nodeward_controller.schedulers.slurm.client import SlurmError
from nodeward_controller.schedulers.slurm.factory import connect
from nodeward_controller.store.database import StoreError
from nodeward_controller.store.lease_store import LeaseStore
from nodeward_controller.store.store import Store
from nodeward_controller.turns import in_turns
from nodeward_controller.web import views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes import doctor_certificates
from nodeward_controller.web.routing import Backend, Call, Routes
from nodeward_controller.web.webhooks.sender import Webhook
from nodeward_controller.web.whole_fleet import nodes_by_name

routes = Routes()

_PATIENCE = 10.0
_OF_EACH = ("config", "certificates")


@routes.get("/doctor", scope=Scope.POOL)
async def doctor(call: Call[Paging]) -> Page[Diagnosis]:
    """Test the broker, the database, each scheduler and provider, and list the agents that need attention."""
    backend, only = call.backend, call.confinement
    managers = [manager for _, manager in sorted(call.managers.items())]
    found: list[Diagnosis] = []
    async with backend.examining:  # one at a time, so that nobody can multiply the load on the control planes
        if not only.cluster:
            found += [_broker(backend), await _probe("database", None, _database(backend.store)), _api(backend)]
            found += [*await _config(backend), *await doctor_certificates.diagnose(backend)]
        elif managers and not only.pool:
            found += await doctor_certificates.of_cluster(backend, managers[0])
        for of_cluster in await asyncio.gather(*(_of_cluster(each, backend.config, only.pool) for each in managers)):
            found += of_cluster
    if only.cluster:
        found += [
            *(it for each in managers for it in _sources(each, backend.store, only.pool)),
            *await _of_other_leaders(call),
        ]
    else:
        found += [*await _of_controllers(call), *map(_webhook, backend.webhooks)]
    return await call.input.by_name({f"{place:09}": each for place, each in enumerate(found)}, lambda each: each)


def _sources(manager: ClusterManager, store: Store, only_pool: str | None) -> Iterator[Diagnosis]:
    """For a confined token, what its cluster's status has in place of the probes that it does not get."""
    for source in views.sources(manager, store, only_pool):
        if only_pool or source.name in ("broker", "database"):
            area = source.name if source.name in get_args(Area) else "signals"
            state = {"status": "fail" if source.problem else "ok", "message": source.problem or f"{source.name} works"}
            yield Diagnosis.model_validate({"area": area, "cluster": manager.cluster.name, **state})


def _webhook(hook: Webhook) -> Diagnosis:
    outcome = f"cannot be reached: {hook.problem}" if hook.problem else f"has taken {count(hook.sent, 'message')}"
    return Diagnosis(area="webhooks", status="warn" if hook.problem else "ok", message=f"{hook.name} {outcome}")


async def _of_controllers(call: Call[Paging]) -> list[Diagnosis]:
    relay = call.backend.relay
    return [*_controllers(relay.lease_store), *await _of_other_leaders(call)] if relay else []


def _controllers(lease_store: LeaseStore) -> Iterator[Diagnosis]:
    membership = lease_store.membership
    for member in sorted(membership.members.values(), key=lambda member: member.url):
        led = ", ".join(sorted(charge for charge in membership.leases if membership.leader(charge) is member))
        message = f"{member.url} leads {led}" if led else f"{member.url} stands by"
        if differing := member.charges ^ lease_store.me.charges:
            message += f"; its config and that of {lease_store.me.url} differ in {', '.join(sorted(differing))}"
        yield Diagnosis(area="controllers", status="warn" if differing else "ok", message=message)


async def _of_other_leaders(call: Call[Paging]) -> list[Diagnosis]:
    try:
        return [each for each in await call.from_other_leaders(Diagnosis) if each.cluster or each.area in _OF_EACH]
    except web.HTTPServiceUnavailable as error:
        return [Diagnosis(area="controllers", status="fail", message=error.text or error.reason)]


async def _of_cluster(manager: ClusterManager, config: ControllerConfig, only_pool: str | None) -> list[Diagnosis]:
    cluster, provider, view = manager.cluster, manager.cluster.provider, ClusterView(manager.cluster, only_pool)
    if only_pool:
        return await _of_nodes(view)
    tables = config.of_cluster(cluster.name, provider.name if provider else None)
    probes: dict[Area, Awaitable[str]] = {}
    if tables.kubernetes:
        probes["kubernetes"] = _kubernetes(tables.kubernetes)
    if tables.slurm:
        probes["slurm"] = _slurm(tables.slurm)
    if provider:
        probes["provider"] = _provider(provider, cluster.name)
    if cluster.power and cluster.nodes:
        probes["power"] = _bmc(cluster)
    found = await asyncio.gather(*(_probe(area, cluster, probe) for area, probe in probes.items()))
    sound = {each.area for each in found if each.status == "ok"} if _tells_owners(cluster) else set()
    return [*found, *await _untold_owners(cluster, tables, sound), *_signals(manager), *await _of_nodes(view)]


def _tells_owners(cluster: Cluster) -> bool:
    rules = cluster.rules
    modes = (rules.mode_for(pool, None, cluster.intent.mode) for pool in ("", *rules.pools))
    return any(mode.allows(Mode.CORDON) for mode in modes) if rules.tell_owners is None else rules.tell_owners


async def _untold_owners(cluster: Cluster, tables: ClusterConfig, areas: Collection[Area]) -> list[Diagnosis]:
    obstacles: dict[Area, str | None] = {}
    with contextlib.suppress(SchedulerError, SlurmError, TimeoutError):  # it has answered a moment ago
        async with contextlib.AsyncExitStack() as stack, asyncio.timeout(_PATIENCE):
            if tables.kubernetes and "kubernetes" in areas:
                stack.push_async_callback((api := Api(tables.kubernetes)).close)
                if await missing_rights(api, TO_TELL_OWNERS):
                    obstacles["kubernetes"] = (
                        "the controller may not create events in every namespace; apply deploy/rbac.yaml"
                    )
            if tables.slurm and "slurm" in areas:
                stack.push_async_callback((client := connect(tables.slurm)).close)
                obstacles["slurm"] = await client.why_it_cannot_notify()
    message = "owners are not told when a fault hits their work: {}, or set automation.tell_owners = false"
    return [
        Diagnosis(area=area, cluster=cluster.name, status="warn", message=message.format(why))
        for area, why in obstacles.items()
        if why
    ]


async def _probe(area: Area, cluster: Cluster | None, probe: Awaitable[str]) -> Diagnosis:
    name = cluster.name if cluster else None
    try:
        async with asyncio.timeout(_PATIENCE):
            message = await probe
    except (SchedulerError, SlurmError, ProviderError, StoreError, TimeoutError) as error:
        return Diagnosis(area=area, cluster=name, status="fail", message=one_line(describe(error), 1000))
    if cluster and (problem := cluster.facts.schedulers.get(area)):
        message += f"; but the controller's own last read failed: {problem}"
        return Diagnosis(area=area, cluster=name, status="warn", message=message)
    return Diagnosis(area=area, cluster=name, status="ok", message=message)


async def _database(store: Store) -> str:
    await store.check()
    return "the database takes writes, and can be read"


async def _kubernetes(config: KubernetesConfig) -> str:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((api := Api(config)).close)
        if missing := await missing_rights(api):
            raise SchedulerError(f"the controller may not {', '.join(map(str, missing))}; apply deploy/rbac.yaml")
    return f"the API server answers, and grants all {len(RIGHTS)} rights"


async def _slurm(access: SlurmAccess) -> str:
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((client := connect(access)).close)
        return f"Slurm lists {count(len(await client.nodes()), 'node')} and {count(len(await client.jobs()), 'job')}"


async def _provider(provider: ProviderSpec, cluster: str) -> str:
    return f"{provider.name} lists {count(len(await provider.driver.machines(cluster)), 'machine')}"


async def _bmc(cluster: Cluster) -> str:
    """One node's stands for all, as BMCs are slow and lock an account after a few wrong passwords."""
    async for name in in_turns(await sorted_names(cluster.nodes)):  # so that each run asks the same one
        node = cluster.record_of(name)
        if (bmc := power.bmc_of(cluster, node)) and (uuid := system_uuid.of(node)):
            try:
                state = "on" if await bmc.is_on(uuid) else "off"
            except ProviderError as error:
                raise ProviderError(f"cannot use the BMC of {node.name}, at {bmc.address}: {error}") from None
            return f"the BMC at {bmc.address} is that of {node.name}, which is {state}; no other was tried"
    raise ProviderError("no node that a scheduler lists has both a BMC's address and a system UUID")


def _broker(backend: Backend) -> Diagnosis:
    feed = backend.feed
    if not feed.state.alive:
        causes = (manager.cluster.verdict().warnings.get("broker") for manager in backend.managers.values())
        return Diagnosis(area="broker", status="fail", message=next(filter(None, causes), "the broker is unreachable"))
    message = "the broker passes the controller's own messages back"
    if dropped := [f"{number:,} {reason}" for reason, number in sorted(feed.dropped.items())]:
        message += f"; dropped since the start, with their topics in the log: {', '.join(dropped)}"
    return Diagnosis(area="broker", status="ok", message=message)


def _api(backend: Backend) -> Diagnosis:
    listen, validity = backend.config.listen, backend.tls.validity if backend.tls else None
    if validity:
        soon = validity.is_expiring(backend.clock.wall())
        message = f"HTTPS on {listen}, with a certificate that is valid until {validity.expires_at:%Y-%m-%d}"
        return Diagnosis(area="api", status="warn" if soon else "ok", message=message)
    if listen.is_loopback:
        return Diagnosis(area="api", status="ok", message=f"HTTP on {listen}, which only this machine can reach")
    message = f"HTTP on {listen}, so tokens cross the network in the clear; add a [tls] table to the config"
    return Diagnosis(area="api", status="warn", message=message)


async def _config(backend: Backend) -> list[Diagnosis]:
    file = backend.config_file
    if file.path is None:
        return []
    where = f" on {file.running.own_url}" if backend.relay else ""
    try:
        changes = await file.changes()
    except ConfigError as error:
        message = f"the config{where} is not what runs, and would stop a restart: {'; '.join(str(error).splitlines())}"
        return [Diagnosis(area="config", status="fail", message=one_line(message, 1000))]
    differences = [
        f"{file.path}{where} differs from what runs in {one_line(some(keys, 10), 1000)}; {remedy}"
        for keys, remedy in (
            (changes.reloadable, "send SIGHUP, or run `systemctl reload nodeward-controller`"),
            (changes.need_restart, "that takes a restart"),
        )
        if keys
    ]
    warnings = [Diagnosis(area="config", status="warn", message=message) for message in differences]
    return warnings or [Diagnosis(area="config", status="ok", message=f"{file.path}{where} is what runs")]


def _signals(manager: ClusterManager) -> Iterator[Diagnosis]:
    cluster = manager.cluster
    diagnosis = functools.partial(Diagnosis, area="signals", cluster=cluster.name)
    for watch in manager.source_watches:
        name = watch.source.name
        if problem := cluster.facts.sources[name]:
            yield diagnosis(status="fail", message=f"cannot read {name}, so its checks are unknown: {problem}")
            continue
        yield diagnosis(status="ok", message=f"{name} has {count(watch.matched, 'signal')} about known nodes")
        if lost := watch.unmatched.total():
            hosts = some(sorted(watch.unmatched), 10)
            yield diagnosis(status="warn", message=f"{name} has {count(lost, 'signal')} about no known node: {hosts}")


async def _of_nodes(view: ClusterView) -> list[Diagnosis]:
    lapsed, reporting = [], 0
    by_complaint: defaultdict[str, list[str]] = defaultdict(list)
    async for node in nodes_by_name(view):
        reporting += node.verdict.agent is AgentState.REPORTING
        if node.verdict.lapsed:
            lapsed.append(node.name)
        for complaint in (*_complaints(node), *_second_name(node, view.cluster)):
            by_complaint[complaint].append(node.name)

    def warning(area: Area, complaint: str, nodes: list[str]) -> Diagnosis:
        message = f"{count(len(nodes), 'node')} {complaint}: {doctor_certificates.named(nodes)}"
        return Diagnosis(area=area, cluster=view.cluster.name, status="warn", message=message, nodes=nodes)

    signals = [warning("signals", "with a check that failed and is now unknown", lapsed)] if lapsed else []
    agents = [warning("agents", *each) for each in sorted(by_complaint.items())]
    all_well = f"{count(reporting, 'agent')} reporting, and none missing, duplicated or of another version"
    return signals + (agents or [Diagnosis(area="agents", cluster=view.cluster.name, status="ok", message=all_well)])


def _complaints(node: Node) -> Iterator[str]:
    verdict, run = node.verdict, node.presence.latest
    in_transit = node.intent.owned and node.intent.stage is not Stage.JOINED
    if in_transit or verdict.away:
        return
    if verdict.agent is AgentState.NONE:
        yield "with no agent"
    elif verdict.agent is not AgentState.REPORTING:
        yield f"whose agent is {verdict.agent}"
    if verdict.conflict:
        yield "whose name two machines report under"
    if run and run.summary.version != __version__:
        yield f"with agent {run.summary.version}, while the controller is {__version__}"


def _second_name(node: Node, cluster: Cluster) -> Iterator[str]:
    short = cluster.nodes.get(short_name(node.name))
    if short and set(short.listings) == {"slurm"} and set(node.listings) == {"kubernetes"}:
        yield "that Slurm lists under a shorter name, which no fault closes until `slurm.names` maps it"
