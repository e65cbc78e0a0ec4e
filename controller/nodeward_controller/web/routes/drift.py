"""The route that compares nodes with their like nodes."""

from nodeward_common.api.drift import Drift
from nodeward_common.api.resources import Page
from nodeward_controller.model.nodes.drift import Census, Difference
from nodeward_controller.model.server.confinement import Scope
from nodeward_controller.turns import in_turns
from nodeward_controller.web.routes.queries import NodeChoice
from nodeward_controller.web.routing import Call, Routes
from nodeward_controller.web.whole_fleet import nodes_by_name

routes = Routes()


@routes.get("/clusters/{cluster}/drift", scope=Scope.POOL)
async def list_drift(call: Call[NodeChoice]) -> Page[Drift]:
    """List where the chosen nodes differ from most of their like nodes, whether those are chosen or not."""
    chosen, census = await call.input.among(call.view), Census()
    async for counted in nodes_by_name(call.view):  # in order, so that a tie ends the same for every page
        census.count(counted)
    found = {
        f"{node.name} {each.key}": (node.name, each)
        async for node in in_turns(chosen)
        for each in census.differences(node)
    }
    return await call.input.by_name(found, lambda each: _view(*each))


def _view(node: str, found: Difference) -> Drift:
    return Drift.model_validate(found._asdict() | {"node": node, "group": str(found.group)})
