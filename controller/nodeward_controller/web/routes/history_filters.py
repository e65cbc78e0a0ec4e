"""Checking what a filter on the history names, so that a misspelt name is an error and not a quiet past."""

from typing import Any

from nodeward_common import hostlist
from nodeward_common.text import one_line
from nodeward_controller.model.errors import Invalid, NotFound
from nodeward_controller.model.history.events import KINDS, known_kind
from nodeward_controller.model.incidents.incident import Incident
from nodeward_controller.model.intent import AUTOMATION, CONTROLLER
from nodeward_controller.model.nodes import selection
from nodeward_controller.turns import in_turns
from nodeward_controller.web.routing import Call

_MOST_NODES = 20_000


async def cluster_with_a_history(call: Call[Any], name: str | None = None) -> str:
    """The path's, unless another is named. It may have been deleted."""
    name, backend = call.path["cluster"] if name is None else name, call.backend
    is_known = name in backend.managers or await backend.store.events(before=None, limit=1, cluster=name)
    if not (is_known and call.confinement.has_cluster(name)):
        raise selection.unknown("cluster", [name], call.managers)
    return name


async def known_nodes(call: Call[Any], parameter: str, text: str) -> list[str]:
    """The names in a hostlist, as the history has them. Each is in the cluster, or has been."""
    try:
        names = hostlist.expand(text, _MOST_NODES)
    except ValueError as error:
        raise Invalid(f"{parameter}: {error}") from None
    cluster, store, pool = call.path["cluster"], call.backend.store, call.confinement.pool
    view = call.view if cluster in call.managers else None
    present = {name: node.name for name in names if view and (node := view.cluster.find(name)) and view.has(node.name)}
    missing = set(names) - present.keys()
    for on_record in (store.nodes_with_events, store.incidents.nodes_with_incidents):
        missing -= await on_record(cluster, missing, pool) if missing else set()
    if missing and view:  # host names do not depend on case
        spelled = {node.name.lower(): node.name async for node in in_turns(await view.select())}
        present |= {name: spelled[name.lower()] for name in missing if name.lower() in spelled}
        missing -= present.keys()
    if missing:
        raise selection.unknown("node", sorted(missing), view.nodes() if view else ())
    return list(dict.fromkeys(present.get(name, name) for name in names))


async def known_incident(call: Call[Any]) -> Incident:
    """The path's."""
    cluster, number = await cluster_with_a_history(call), call.path["incident"]
    is_an_id = number.isdecimal() and len(number) < 19
    found = await call.backend.store.incidents.get(cluster, int(number)) if is_an_id else None
    if not (found and call.confinement.has(cluster, found.pool)):
        raise NotFound(f"there is no incident {number[:40]}; `nodeward incidents` lists them")
    return found


async def require_kind(call: Call[Any], kind: str) -> None:
    """The history may also have kinds that only an earlier release recorded."""
    if kind not in KINDS and not await _has_event(call, kind=kind):
        try:
            known_kind(kind)
        except ValueError as error:
            raise Invalid(f"kind: {error}") from None


async def require_actor(call: Call[Any], actor: str) -> None:
    """A token that has done nothing yet is an actor too, but a confined caller is not told which tokens there are."""
    tokens = () if call.confinement.cluster else call.backend.tokens.all()
    known = {AUTOMATION, CONTROLLER, call.actor, *(each.name for each in tokens)}
    if actor not in known and not await _has_event(call, actor=actor):
        raise NotFound(
            f"there is no actor {one_line(actor, 100)!r}; an actor is {AUTOMATION}, {CONTROLLER} or the name of a token"
        )


async def _has_event(call: Call[Any], **equal: str) -> bool:
    equal |= call.confinement.pool_filter
    return bool(
        await call.backend.store.events(before=None, limit=1, cluster=call.path["cluster"], **dict[str, Any](equal))
    )
