"""Queries on the history, shaped so that an index answers each of them however long it is."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, bindparam, case, false, func, insert, select, true, union_all

from nodeward_common.api.resources import NodeStatus
from nodeward_controller.model.history.events import AUDIT_KINDS, EventKind
from nodeward_controller.model.history.usage import SAMPLE_SECONDS, WHOLE_CLUSTER
from nodeward_controller.store import schema

_AMOUNTS = ("seconds", *(status.value for status in NodeStatus))
NEVER = 2**62
_SHORTEST_SPAN = 1000

_events, _spans = schema.events.c, schema.event_spans.c


def page(query: Select[Any], limit: int, *leading: ColumnElement[Any], newest_first: bool) -> Select[Any]:
    order = (*leading, query.selected_columns.number)
    return query.order_by(*(each.desc() if newest_first else each for each in order)).limit(limit)


def events(
    equal: Mapping[str, object], kinds: Collection[str] | None, limit: int, *, newest_first: bool
) -> Select[Any]:
    """Left to itself, a planner may walk all events in order of number, hoping to fill the page early.

    So the most telling filter is written as a list and put in the order, which only its own index can give. The others
    are written as ranges, which that index can test, and which make no other index look better.
    """
    query, leading = select(schema.events), []
    telling = next((name for name in ("node", "kind", "actor") if name in equal), None)
    for name, value in equal.items():
        if name == telling != "node":
            query, leading = query.where(_events[name].in_([value, value])), [_events[name]]
        else:
            is_key = name in ("cluster", "node")
            query = query.where(_events[name] == value if is_key else _events[name].between(value, value))
    if kinds is not None:
        query = query.where(_events.kind.concat("").in_(kinds))
    elif "kind" not in equal:
        query = query.where(_events.kind.not_in(AUDIT_KINDS))
    return page(query, limit, *leading, newest_first=newest_first)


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


def faults(cluster: str, limit: int) -> Select[Any]:
    """Each confirmed fault, with the next event of its node that the report reads, and the one that ends it."""
    later = schema.events.alias("later").c
    following = select(later.kind).where(later.in_report == true(), later.number > _events.number)
    following = following.where(later.cluster == _events.cluster, later.node == _events.node)
    following = following.order_by(later.number).limit(1).correlate(schema.events)
    end = following.where(later.kind != EventKind.REPAIR_NEEDS_PERSON.code)
    confirmed = events({"cluster": cluster, "kind": EventKind.FAULT_CONFIRMED.code}, None, limit, newest_first=False)
    course = (each.scalar_subquery() for each in (following, end, end.with_only_columns(later.time)))
    return confirmed.with_only_columns(*_events["number", "node", "document", "time"], *course)


def samples(cluster: str, since: datetime, step: int, pool: str | None) -> Select[Any]:
    """A step of whole hours takes the hourly sums, and only the minutes before the first of them."""

    def of(table: Table) -> Select[Any]:
        return select(table).where(
            (table.c.cluster if pool is not None else table.c.cluster.concat("")) == cluster,  # all pools: by time
            table.c.pool != WHOLE_CLUSTER if pool is None else table.c.pool == pool,
            table.c.time > int(since.timestamp()) - SAMPLE_SECONDS,
        )

    minutes, hours = of(schema.samples), of(schema.hourly_samples)
    if step % schema.HOUR:
        rows = minutes.subquery()
    else:
        first_hour = hours.with_only_columns(func.min(schema.hourly_samples.c.time)).scalar_subquery()
        rows = union_all(minutes.where(schema.samples.c.time < func.coalesce(first_hour, NEVER)), hours).subquery()
    start = (rows.c.time - rows.c.time % step).label("start")
    sums = (func.sum(rows.c[name]).label(name) for name in _AMOUNTS)
    return select(rows.c.pool, start, *sums).group_by(rows.c.pool, "start").order_by("start", rows.c.pool)
