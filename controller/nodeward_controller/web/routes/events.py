"""The activity feed, in pages and as a stream."""

from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from nodeward_common.api import resources
from nodeward_common.api.resources import Page
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.web import views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.history_filters import (
    cluster_with_a_history,
    known_nodes,
    require_actor,
    require_kind,
)
from nodeward_controller.web.routing import Call, Nothing, Routes, Stream

routes = Routes()


class _Filters(Nothing):
    node: Annotated[str, Field(description="A name or a hostlist. Its nodes may be gone.")] | None = None
    kind: str | None = None
    actor: str | None = None


class EventQuery(_Filters, Paging):
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class StreamQuery(_Filters):
    after: Annotated[int, Field(ge=0, lt=10**18)] | None = None


@routes.get("/clusters/{cluster}/events", scope=Scope.POOL)
async def list_events(call: Call[EventQuery]) -> Page[resources.Event]:
    """List the activity feed, newest first. It remains after its cluster is deleted."""
    query, cluster = call.input, await cluster_with_a_history(call)
    if query.since and query.until and query.since > query.until:
        raise Invalid("since must be before until")
    rows = await call.backend.store.events(
        before=query.before,
        limit=query.limit + 1,
        since=query.since,
        until=query.until,
        cluster=cluster,
        **await _checked_filters(call),
    )
    return query.by_number(rows, views.event)


@routes.get("/clusters/{cluster}/events/stream", scope=Scope.POOL)
async def stream_events(call: Call[StreamQuery]) -> Stream:
    """Follow the activity feed: from the event after `Last-Event-ID`, else after `after`, else from now."""
    store, cluster, after = call.backend.store, await cluster_with_a_history(call), call.input.after
    if resumed := call.headers.get("Last-Event-ID"):
        if not (resumed.isdecimal() and len(resumed) < 19):
            raise Invalid("Last-Event-ID: it is not the id of an event")
        after = int(resumed)
    last = await store.last_event_number(cluster)  # an id beyond it is from before the database was restored
    start = last if after is None else min(after, last)
    return Stream(call.backend.event_streams.follow(cluster, start, await _checked_filters(call)))


async def _checked_filters(call: Call[Any]) -> dict[str, Any]:
    query: _Filters = call.input
    filters: dict[str, Any] = {"kind": query.kind, "actor": query.actor, "pool": call.confinement.pool}
    if query.kind is not None:
        await require_kind(call, query.kind)
    if query.actor is not None:
        await require_actor(call, query.actor)
    if query.node is not None:
        names = await known_nodes(call, "node", query.node)
        filters["node"] = names[0] if len(names) == 1 else frozenset(names)
    return {name: value for name, value in filters.items() if value is not None}
