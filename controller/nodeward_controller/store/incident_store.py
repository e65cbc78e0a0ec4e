"""Reading incidents and placements. Each search is answered from an index, and only then are documents read."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Select, func, select, union

from nodeward_controller.model.history.reliability import PastFault
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.incidents.placements import Placement
from nodeward_controller.store import incident_rows, rows, schema
from nodeward_controller.store.reader import Reader

_PAGE = 2000

_incidents, _keys, _placements = schema.incidents.c, schema.incident_keys.c, schema.placements.c


@dataclass(frozen=True, slots=True)
class IncidentFilter:
    nodes: Collection[str] | None = None
    keys: Mapping[str, str] = field(default_factory=dict)
    """By `job`, `user` or `serial`."""
    since: float | None = None
    until: float | None = None
    is_open: bool | None = None
    pool: str | None = None


class IncidentStore:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def resume(self, cluster: str) -> tuple[list[Incident], int]:
        """Those that are open, and the highest id."""
        query = _documents(cluster, _ids(cluster, IncidentFilter(is_open=True)))
        (last,) = await self._reader.look_up(select(func.max(_incidents.id)).filter_by(cluster=cluster), tuple)
        return list(filter(None, await self._reader.look_up(query, rows.incident))), last[0] or 0

    async def get(self, cluster: str, number: int) -> Incident | None:
        return next(iter(await self._reader.search(_documents(cluster, [number]), rows.incident)), None)

    async def find(self, cluster: str, wanted: IncidentFilter, before: int | None, limit: int) -> list[Incident]:
        """Newest first."""
        query = _documents(cluster, _page(cluster, wanted, before, limit)).order_by(_incidents.id.desc())
        return list(filter(None, await self._reader.search(query, rows.incident)))

    async def nodes_with_incidents(self, cluster: str, nodes: Collection[str], pool: str | None) -> set[str]:
        ids = _ids(cluster, IncidentFilter(nodes, pool=pool))
        query = select(_incidents.node).filter_by(cluster=cluster).where(_incidents.id.in_(ids)).distinct()
        return set(await self._reader.search(query, lambda row: row.node))

    async def faults(self, cluster: str, since: float, until: float) -> list[PastFault]:
        """Those that were open at some time between, oldest first."""
        wanted, faults = IncidentFilter(since=since, until=until), list[PastFault]()
        query = select(*_incidents[PastFault._fields]).filter_by(cluster=cluster).order_by(_incidents.id.desc())
        while page := await self._reader.scan(
            query.where(_incidents.id.in_(_page(cluster, wanted, faults[-1].id if faults else None, _PAGE))),
            PastFault._make,
        ):
            faults += page
        return faults[::-1]

    async def of_gpus(self, cluster: str, serials: Collection[str]) -> dict[str, list[Incident]]:
        """Those in which each was faulty, oldest first."""
        same = (_keys.cluster == _incidents.cluster) & (_keys.incident == _incidents.id)
        query = select(_keys.name, *_incidents["id", "document"]).join_from(
            schema.incident_keys, schema.incidents, same
        )
        query = query.where(_keys.cluster == cluster, _keys.kind == "serial", _keys.name.in_(serials))
        found: defaultdict[str, list[Incident]] = defaultdict(list)
        for serial, incident in await self._reader.search(query, lambda row: (row.name, rows.incident(row))):
            found[serial] += filter(None, [incident])
        return {serial: sorted(own, key=lambda each: each.id) for serial, own in found.items() if own}

    async def serials(self, cluster: str, after: str, limit: int, *, faulty: bool) -> list[str]:
        of_incidents = select(_keys.name.label("serial")).filter_by(cluster=cluster, kind="serial")
        sources = [of_incidents, *([] if faulty else [select(_placements.serial).filter_by(cluster=cluster)])]
        pages = (each.where(each.selected_columns.serial > after).distinct().order_by("serial") for each in sources)
        both = union(*(select(page.limit(limit).subquery()) for page in pages)).subquery()
        return await self._reader.search(select(both).order_by(both.c.serial).limit(limit), lambda row: row.serial)

    async def serials_in_pool(self, cluster: str, pool: str, nodes: Sequence[str], *, faulty: bool) -> set[str]:
        """Of the GPUs that have had an incident in the pool, and of those that are in its nodes now."""
        ours = _keys.incident.in_(_ids(cluster, IncidentFilter(pool=pool)))
        queries = [select(_keys.name).filter_by(cluster=cluster, kind="serial").where(ours)]
        standing = select(_placements.serial).filter_by(cluster=cluster, until=None)
        for start in range(0, 0 if faulty else len(nodes), _PAGE):
            queries.append(standing.where(_placements.node.in_(nodes[start : start + _PAGE])))
        return {serial for query in queries for serial in await self._reader.scan(query, lambda row: row[0])}

    async def placements(self, cluster: str, serials: Collection[str]) -> list[Placement]:
        """Oldest first."""
        query = _placed(cluster).where(_placements.serial.in_(serials))
        return sorted(await self._reader.search(query, rows.placement), key=lambda each: each.since)

    async def standing_in(self, cluster: str, nodes: Collection[str]) -> list[Placement]:
        """The placements that have not ended."""
        query = _placed(cluster).where(_placements.node.in_(nodes), _placements.until.is_(None))
        return await self._reader.search(query, rows.placement)


def _placed(cluster: str) -> Select[Any]:
    return select(*_placements[Placement.__match_args__]).filter_by(cluster=cluster)


def _documents(cluster: str, ids: Select[Any] | list[int]) -> Select[Any]:
    return select(*_incidents["id", "document"]).filter_by(cluster=cluster).where(_incidents.id.in_(ids))


def _page(cluster: str, wanted: IncidentFilter, before: int | None, limit: int) -> Select[Any]:
    query = _ids(cluster, wanted)
    number = query.selected_columns.id
    return (query if before is None else query.where(number < before)).order_by(number.desc()).limit(limit)


def _ids(cluster: str, wanted: IncidentFilter) -> Select[Any]:
    found = schema.incidents.alias("found").c
    query = select(found.id).where(found.cluster == cluster)
    for kind, name in wanted.keys.items():
        keyed = select(_keys.incident).filter_by(cluster=cluster, kind=kind, name=incident_rows.key(kind, name))
        query = query.where(found.id.in_(keyed))
    if wanted.nodes is not None:
        query = query.where(found.node.in_(wanted.nodes))
    if wanted.pool is not None:
        query = query.where(found.pool == wanted.pool)
    if wanted.since is not None:
        query = query.where(found.ended_at.is_(None) | (found.ended_at > wanted.since))
    if wanted.until is not None:
        query = query.where(found.began_at < wanted.until)
    if wanted.is_open is not None:
        query = query.where(found.ended_at.is_(None) if wanted.is_open else found.ended_at.is_not(None))
    return query
