"""The routes about tokens."""

from nodeward_common.api import orders, resources
from nodeward_common.api.resources import Page, RoleName
from nodeward_controller.config import TokenName
from nodeward_controller.web.auth import Role
from nodeward_controller.web.paging import Paging
from nodeward_controller.web.routing import Call, Nothing, Routes

routes = Routes()


class CreateToken(Nothing):
    name: TokenName
    role: RoleName
    expires_in: orders.Lifetime | None = None


@routes.get("/whoami")
async def whoami(call: Call[Nothing]) -> resources.Identity:
    """Show the name and role of the token."""
    return resources.Identity(name=call.actor, role=call.caller.role.label)


@routes.get("/tokens", role=Role.ADMIN)
async def list_tokens(call: Call[Paging]) -> Page[resources.Token]:
    """List the tokens. Revoked and expired ones stay, to say who an actor in the feed was."""
    tokens = {f"{token.name} {token.created_at} {token.role}": token for token in call.backend.tokens.all()}
    return await call.input.by_name(tokens, lambda token: token)


@routes.post("/tokens", role=Role.ADMIN)
async def create_token(call: Call[CreateToken]) -> resources.NewToken:
    """Make a token. Its secret is in this answer and nowhere else."""
    return await call.backend.tokens.create(call.input.name, call.input.role, call.input.expires_in, call.actor)


@routes.post("/tokens/{name}/revoke", role=Role.ADMIN)
async def revoke_token(call: Call[Nothing]) -> resources.Token:
    """End a token at once, with its open streams."""
    return await call.backend.tokens.revoke(call.path["name"], call.actor)
