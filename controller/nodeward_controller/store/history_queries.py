"""Queries on the history, shaped so that an index answers each of them however long it is."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, bindparam, case, false, func, insert, select, true, union_all

from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history.events import AUDIT_KINDS
from nodeward_controller.model.history.usage import SAMPLE_SECONDS, WHOLE_CLUSTER
from nodeward_controller.store import schema

_AMOUNTS = ("seconds", *(status.value for status in NodeStatus))
NEVER = 2**62
_SHORTEST_SPAN = 1000
_FEW_NODES = 200
"""More have so many events that a walk in order of number soon fills a page."""

_events, _spans = schema.events.c, schema.event_spans.c


def page(query: Select[Any], limit: int, *leading: ColumnElement[Any], newest_first: bool) -> Select[Any]:
    order = (*leading, query.selected_columns.number)
    return query.order_by(*(each.desc() if newest_first else each for each in order)).limit(limit)


def events(
    equal: Mapping[str, object], kinds: Collection[str] | None, limit: int, *, newest_first: bool
) -> Select[Any]:
    """Left to itself, a planner may walk all events in order of number, hoping to fill the page early.

    So the most telling filter is written as a list and put in the order, which only its own index can give. The others
    are written as ranges, which that index can test, and which make no other index look better. A value may be a set.
    """
    query, leading = select(schema.events), []
    nodes = equal.get("node")
    are_many = isinstance(nodes, frozenset) and len(nodes) > _FEW_NODES
    candidates = ("kind", "actor", "pool") if are_many else ("node", "kind", "actor", "pool")
    telling = next((name for name in candidates if name in equal), None)
    for name, value in equal.items():
        if isinstance(value, frozenset):
            query = query.where(_events[name].in_(value))
        elif name == telling != "node":
            query, leading = query.where(_events[name].in_([value, value])), [_events[name]]
        elif name == "pool":  # as a range, it would make its own index look better than the node's
            query = query.where(_events.pool.concat("") == value)
        else:
            is_key = name in ("cluster", "node")
            query = query.where(_events[name] == value if is_key else _events[name].between(value, value))
    if kinds is not None:
        query = query.where(_events.kind.concat("").in_(kinds))
    elif "kind" not in equal:
        query = query.where(_events.kind.not_in(AUDIT_KINDS))
    if isinstance(nodes, frozenset) and not are_many:
        number = _events.number + 0  # which no index has in order, so it sorts the events of just these nodes
        return query.order_by(number.desc() if newest_first else number).limit(limit)
    return page(query, limit, *leading, newest_first=newest_first)


def nodes_with_events(cluster: str, nodes: Collection[str], pool: str | None) -> Select[Any]:
    query = select(_events.node).where(_events.cluster == cluster, _events.node.in_(nodes)).distinct()
    return query if pool is None else query.where(_events.pool.concat("") == pool)


def during(since: float, until: float) -> ColumnElement[bool]:
    """Opaque to a planner, which would count it twice: the search is by `numbers_during`."""
    return case(((_events.time >= since) & (_events.time < until), true()), else_=false())


def numbers_during(cluster: str, since: float, until: float) -> Select[Any]:
    """The first and the last number that an event of that time may have, or nulls."""
    spanned = select(_spans.first, _spans.last).filter_by(cluster=cluster)
    newer = select(_events.number, _events.number.label("last")).where(_not_in_a_span(cluster), during(since, until))
    both = union_all(spanned.where(_spans.latest >= since, _spans.earliest < until), newer).subquery()
    return select(func.min(both.c.first), func.max(both.c.last))


def _not_in_a_span(cluster: object) -> ColumnElement[bool]:
    last = select(func.coalesce(func.max(_spans.last), 0)).where(_spans.cluster == cluster).scalar_subquery()
    return (_events.cluster == cluster) & _events.number.between(last + 1, NEVER)


ADD_SPAN = insert(schema.event_spans).from_select(
    list(_spans),
    select(
        _events.cluster,
        *(func.max(_events.number), func.min(_events.number), func.min(_events.time), func.max(_events.time)),
    )
    .where(_not_in_a_span(bindparam("within")))
    .group_by(_events.cluster)
    .having(func.count() >= _SHORTEST_SPAN),
)


def planned_downtime(cluster: str, since: float, until: float) -> Select[Any]:
    rows = schema.downtime.c
    end = case((rows.ended_at < until, rows.ended_at), else_=until)
    start = case((rows.began_at > since, rows.began_at), else_=since)
    query = select(rows.pool, rows.cause, func.sum(rows.gpus * (end - start)).label("gpu_seconds"))
    query = query.where(rows.cluster == cluster, rows.ended_at > since, rows.began_at < until)
    return query.group_by(rows.pool, rows.cause)


def samples(cluster: str, since: float, until: float | None, step: int, pool: str | None) -> Select[Any]:
    """A step of whole hours takes the hourly sums, and only the minutes before the first and after the last."""

    def of(table: Table, start: int, stop: int) -> Select[Any]:
        return select(table).where(
            (table.c.cluster if pool is not None else table.c.cluster.concat("")) == cluster,  # all pools: by time
            table.c.pool != WHOLE_CLUSTER if pool is None else table.c.pool == pool,
            table.c.time >= start,
            table.c.time < stop,
        )

    start, stop = int(since - since % SAMPLE_SECONDS), NEVER if until is None else math.ceil(until)
    first_hour, last_hour = start + -start % schema.HOUR, stop - stop % schema.HOUR
    if step % schema.HOUR or first_hour >= last_hour:
        rows = of(schema.samples, start, stop).subquery()
    else:
        ends = of(schema.samples, start, first_hour), of(schema.samples, last_hour, stop)
        rows = union_all(*ends, of(schema.hourly_samples, first_hour, last_hour)).subquery()
    begins = (rows.c.time - rows.c.time % step).label("start")
    sums = (func.sum(rows.c[name]).label(name) for name in _AMOUNTS)
    return select(rows.c.pool, begins, *sums).group_by(rows.c.pool, "start").order_by("start", rows.c.pool)
