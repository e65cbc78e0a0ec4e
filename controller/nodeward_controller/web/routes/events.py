"""The activity feed, in pages and as a stream."""

from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from nodeward_common.api import resources
from nodeward_common.api.resources import Page
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.web import views
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routing import Call, Nothing, Routes, Stream

routes = Routes()


class _Filters(Nothing):
    node: str | None = None
    kind: str | None = None
    actor: str | None = None

    def equal(self, pool: str | None) -> dict[str, str]:
        return self.model_dump(include=set(_Filters.model_fields), exclude_none=True) | ({"pool": pool} if pool else {})


class EventQuery(_Filters, Paging):
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None


class StreamQuery(_Filters):
    after: Annotated[int, Field(ge=0, lt=10**18)] | None = None


@routes.get("/clusters/{cluster}/events", scope=Scope.POOL)
async def list_events(call: Call[EventQuery]) -> Page[resources.Event]:
    """List the activity feed, newest first. It remains after its cluster is deleted."""
    query, cluster = call.input, await cluster_with_a_history(call)
    rows = await call.backend.store.events(
        before=query.before,
        limit=query.limit + 1,
        since=query.since,
        until=query.until,
        cluster=cluster,
        **query.equal(call.confinement.pool),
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
    return Stream(call.backend.event_streams.follow(cluster, start, call.input.equal(call.confinement.pool)))


async def cluster_with_a_history(call: Call[Any]) -> str:
    """It may have been deleted."""
    name, backend = call.path["cluster"], call.backend
    if name not in backend.managers and not await backend.store.events(before=None, limit=1, cluster=name):
        raise selection.unknown("cluster", [name], backend.managers)
    return name
