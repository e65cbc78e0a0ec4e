"""The routes about tokens."""

from typing import Annotated

from pydantic import Field

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Page, RoleName
from nodeward_common.config import Name
from nodeward_common.text import some
from nodeward_controller.config import TokenName
from nodeward_controller.manager.cluster_registry import ClusterRegistry
from nodeward_controller.model.errors import Invalid
from nodeward_controller.model.nodes import selection
from nodeward_controller.model.server.confinement import Confinement, Scope
from nodeward_controller.web.auth import Role
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()


class CreateToken(Nothing):
    name: TokenName
    role: RoleName
    expires_in: orders.Lifetime | None = None
    only_cluster: Name | None = None
    only_pool: Annotated[str, Field(min_length=1, max_length=253)] | None = None


@routes.get("/whoami", role=Role.ANY, scope=Scope.POOL)
async def whoami(call: Call[Nothing]) -> resources.Identity:
    """Show the name and role of the token, and what it is confined to."""
    clusters = [call.confinement.cluster] if call.confinement.cluster else call.backend.registry.names()
    return call.caller.identity().model_copy(update={"clusters": clusters} if call.caller.role is Role.REPORTER else {})


@routes.get("/tokens", role=Role.ADMIN)
async def list_tokens(call: Call[Paging]) -> Page[resources.Token]:
    """List the tokens. Revoked and expired ones stay, to say who an actor in the feed was."""
    tokens = {f"{token.name} {token.created_at} {token.role}": token for token in call.backend.tokens.all()}
    return await call.input.by_name(tokens, lambda token: token)


@routes.post("/tokens", role=Role.ADMIN)
async def create_token(call: Call[CreateToken]) -> resources.NewToken:
    """Make a token. Its secret is in this answer and nowhere else."""
    order = call.input
    confinement = _confinement(order.only_cluster, order.only_pool, call.backend.registry)
    return await call.backend.tokens.create(order.name, order.role, order.expires_in, call.actor, confinement)


def _confinement(cluster: str | None, pool: str | None, registry: ClusterRegistry) -> Confinement:
    """A pool's token is tied to one cluster, so that it gains nothing when another gets a pool of that name."""
    names = registry.names()
    if cluster is not None and cluster not in names:
        raise selection.unknown("cluster", [cluster], names)
    if pool is None:
        return Confinement(cluster)
    pools = {name: manager.cluster.verdict().pools for name, manager in registry.managers.items()}
    names = [cluster] if cluster else names
    match [name for name in names if name not in pools or pool in pools[name]]:  # another controller may lead it
        case [only]:
            return Confinement(only, pool)
        case []:
            raise selection.unknown("pool", [pool], {each for name in names for each in pools[name]})
        case several:
            raise Invalid(f"only_pool: say which cluster's, as it may be that of {some(several)}")


@routes.post("/tokens/{name}/revoke", role=Role.ADMIN)
async def revoke_token(call: Call[Nothing]) -> resources.Token:
    """End a token at once, with its open streams."""
    return await call.backend.tokens.revoke(call.path["name"], call.actor)
