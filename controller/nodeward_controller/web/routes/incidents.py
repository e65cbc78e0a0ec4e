"""Incidents, and each GPU's record."""

import asyncio
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from nodeward_common.api.incidents import GpuRecord, Incident
from nodeward_common.api.resources import Page
from nodeward_controller.bulk import kept, sorted_names
from nodeward_controller.model.errors import Invalid, NotFound
from nodeward_controller.model.incidents import incident
from nodeward_controller.model.incidents.placements import Placement
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.store.incident_store import IncidentFilter
from nodeward_controller.turns import in_turns
from nodeward_controller.web import incident_views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.history_filters import cluster_with_a_history, known_incident, known_nodes
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()

_Text = Annotated[str, Field(min_length=1, max_length=300)]


class IncidentQuery(Paging):
    nodes: Annotated[str, Field(min_length=1, description="A hostlist. Its nodes may be gone.")] | None = None
    job: _Text | None = None
    user: _Text | None = None
    serial: _Text | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    open: bool | None = None

    def as_filter(self, nodes: Sequence[str] | None, pool: str | None) -> IncidentFilter:
        if self.since and self.until and self.since >= self.until:
            raise Invalid("since must be before until")
        keys = self.model_dump(include={"job", "user", "serial"}, exclude_none=True)
        since, until = (time.timestamp() if time else None for time in (self.since, self.until))
        return IncidentFilter(nodes, keys, since, until, self.open, pool)


class GpuQuery(Paging):
    serial: _Text | None = None
    faulty: Annotated[bool, Field(description="Only those that have had an incident.")] = False


@routes.get("/clusters/{cluster}/incidents", scope=Scope.POOL)
async def list_incidents(call: Call[IncidentQuery]) -> Page[Incident]:
    """List the incidents that were open at some time between `since` and `until`, newest first."""
    query, cluster = call.input, await cluster_with_a_history(call)
    nodes = await known_nodes(call, "nodes", query.nodes) if query.nodes else None
    wanted = query.as_filter(nodes, call.confinement.pool)
    found = await call.backend.store.incidents.find(cluster, wanted, query.before, query.limit + 1)
    if query.serial and not found:
        await _record(call, cluster, query.serial)
    shown = [(each.id, await _shown(call, each)) async for each in in_turns(found)]
    return query.by_number(shown, lambda _, view: view)


@routes.get("/clusters/{cluster}/incidents/{incident}", scope=Scope.POOL)
async def get_incident(call: Call[Nothing]) -> Incident:
    """Show one incident."""
    return await _shown(call, await known_incident(call))


async def _shown(call: Call[Any], stored: incident.Incident) -> Incident:
    """A job may also have run in other pools."""
    show = functools.partial(incident_views.incident, stored, call.backend.clock.wall())
    has_hostlists = any(job.nodes != stored.node for job in stored.jobs)  # a job may span a fleet
    shown = await asyncio.to_thread(show) if has_hostlists else show()
    if not call.confinement.pool:
        return shown
    workloads = [
        each.model_copy(update={"nodes": await kept(each.nodes, lambda it: it == stored.node or _sees(call, it))})
        for each in shown.workloads
    ]
    return shown.model_copy(update={"workloads": workloads})


def _sees(call: Call[Any], node: str) -> bool:
    return not call.confinement.pool or (call.path["cluster"] in call.managers and call.view.has(node))


@routes.get("/clusters/{cluster}/gpus", scope=Scope.POOL)
async def list_gpus(call: Call[GpuQuery]) -> Page[GpuRecord]:
    """List every GPU that is or was in the cluster, in order of serial."""
    query, cluster, store = call.input, await cluster_with_a_history(call), call.backend.store.incidents
    if query.serial:
        serials = [(await _record(call, cluster, query.serial)).serial]
    elif pool := call.confinement.pool:
        nodes = [node.name async for node in in_turns(await call.view.select())]
        own = await store.serials_in_pool(cluster, pool, nodes, faulty=query.faulty)
        serials = list(itertools.islice(await sorted_names(own, query.after), query.limit + 1))
    else:
        serials = await store.serials(cluster, query.after, query.limit + 1, faulty=query.faulty)
    records = await _records(call, cluster, serials)
    return await query.by_name({it.serial: it for it in records if it.incidents or not query.faulty}, lambda it: it)


@routes.get("/clusters/{cluster}/gpus/{serial}", scope=Scope.POOL)
async def get_gpu(call: Call[Nothing]) -> GpuRecord:
    """Show where one GPU has been, and its incidents."""
    return await _record(call, await cluster_with_a_history(call), call.path["serial"])


async def _record(call: Call[Any], cluster: str, serial: str) -> GpuRecord:
    if not (found := await _records(call, cluster, [serial])):
        raise NotFound(f"no GPU with the serial {serial[:100]} has been seen; `nodeward gpus` lists them")
    return found[0]


async def _records(call: Call[Any], cluster: str, serials: Sequence[str]) -> list[GpuRecord]:
    """A pool's token gets only the part of each record that was in its pool."""
    store = call.backend.store.incidents
    placements: defaultdict[str, list[Placement]] = defaultdict(list)
    for each in await store.placements(cluster, serials):
        if _sees(call, each.node):
            placements[each.serial].append(each)
    incidents = {
        serial: own
        for serial, found in (await store.of_gpus(cluster, serials)).items()
        if (own := [each for each in found if call.confinement.has(cluster, each.pool)])
    }
    return [
        incident_views.gpu(serial, placements[serial], incidents.get(serial, ()))
        async for serial in in_turns(serials)
        if serial in placements or serial in incidents
    ]
