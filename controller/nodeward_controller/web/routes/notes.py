"""Notes on nodes and incidents. Each is an event of the activity feed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from nodeward_common.api.notes import IncidentNote, NodeNote, Note
from nodeward_common.api.resources import Page
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.history.events import Event, EventKind
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.operations import node_orders
from nodeward_controller.turns import in_turns
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routes.history_filters import cluster_with_a_history, known_incident, known_nodes
from nodeward_controller.web.routes.node_orders import one_or_many, order_of
from nodeward_controller.web.routing import Call, Routes

routes = Routes()

_MOST_ON_ONE_NODE = 10_000


class NoteQuery(Paging):
    nodes: Annotated[str, Field(description="A hostlist. Its nodes may be gone.")] | None = None
    since: AwareDatetime | None = None


@routes.post(*one_or_many("notes"), scope=Scope.POOL)
async def add_note(call: Call[NodeNote]) -> Page[Note]:
    """Leave a note on nodes. It holds nothing."""
    order = await order_of(call)

    async def add(draft: Draft) -> Page[Note]:
        async for node in in_turns(await node_orders.chosen(draft.cluster, order, retired_too=True)):
            draft.record(EventKind.NOTE_ADDED(node=node.name, incident=None, text=order.text), call.actor)
        return Page(items=[note(event) async for event in in_turns(draft.changes.events)])

    return await call.manager.editor.edit(add)


@routes.post("/clusters/{cluster}/incidents/{incident}/notes", scope=Scope.POOL)
async def add_incident_note(call: Call[IncidentNote]) -> Note:
    """Leave a note on an incident, open or not."""
    editor, incident = call.manager.editor, await known_incident(call)

    def add(draft: Draft) -> Note:
        added = EventKind.NOTE_ADDED(node=incident.node, incident=incident.id, text=call.input.text)
        draft.record(added, call.actor, incident.pool)
        return note(draft.changes.events[-1])

    return await editor.edit(add)


@routes.get("/clusters/{cluster}/notes", scope=Scope.POOL)
async def list_notes(call: Call[NoteQuery]) -> Page[Note]:
    """List the notes on nodes and on their incidents, newest first."""
    query = call.input
    await cluster_with_a_history(call)
    nodes = None if query.nodes is None else await known_nodes(call, "nodes", query.nodes)
    rows = await note_events(call, nodes, before=query.before, limit=query.limit + 1, since=query.since)
    return query.by_number(rows, lambda _, event: note(event))


@routes.get("/clusters/{cluster}/incidents/{incident}/notes", scope=Scope.POOL)
async def list_incident_notes(call: Call[Paging]) -> Page[Note]:
    """List the notes on an incident, and those that were left on its node while it lasted, newest first."""
    incident = await known_incident(call)

    def is_about_it(event: Event) -> bool:
        is_during = incident.began_at <= event.time <= (incident.ended_at or event.time)
        return event.data.get("incident") == incident.id or (is_during and event.data.get("incident") is None)

    rows = await note_events(call, [incident.node], before=call.input.before, limit=_MOST_ON_ONE_NODE)
    return call.input.by_number([row for row in rows if is_about_it(row[1])], lambda _, event: note(event))


async def note_events(
    call: Call[Any], nodes: Sequence[str] | None, since: datetime | None = None, **page: Any
) -> list[tuple[int, Event]]:
    page |= {} if nodes is None else {"node": frozenset(nodes)}
    page |= call.confinement.pool_filter
    rows = await call.backend.store.events(cluster=call.path["cluster"], kind=EventKind.NOTE_ADDED.code, **page)
    # The store finds by time only what is within `keep_history`, which a note can outlast.
    return [(number, event) for number, event in rows if since is None or event.time >= since]


def note(event: Event) -> Note:
    """A damaged event has no fields, and its message says so."""
    fields = {"incident": None, "text": event.message, **event.data}
    return Note.model_validate(fields | {"time": event.time, "actor": event.actor, "node": event.node})
