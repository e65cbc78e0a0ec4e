"""`token`: who may use the API."""

from datetime import UTC, datetime
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.client import Client
from nodeward.arguments.options import Json, seconds
from nodeward.terminal import output
from nodeward_common.api.resources import Page, RoleName, Token

app = typer.Typer(name="token", help="Create, list and revoke API tokens.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The token's name, which the activity feed shows as the actor.")]


@app.command()
def create(
    name: Name,
    role: Annotated[RoleName, Option(help="What it may do. A reporter may only set checks.")] = "viewer",
    expires_in: Annotated[
        float | None,
        Option(
            parser=seconds, metavar="90d", help="The token stops working after this long. By default it never does."
        ),
    ] = None,
    only_cluster: Annotated[str | None, Option(metavar="NAME", help="It sees and changes only this cluster.")] = None,
    only_pool: Annotated[str | None, Option(metavar="NAME", help="It sees and changes only this pool.")] = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print it this once. Standard output has nothing else, so it can go to a file."""
    token = Client().create_token(name, role, expires_in=expires_in, only_cluster=only_cluster, only_pool=only_pool)
    output.outcome(token, token.secret, in_json=as_json)
    where = f" for {_confinement(token)}" if token.only_cluster else ""
    output.note(f"made the {token.role} token {token.name}{where}; it cannot be shown again")


@app.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List the tokens, without their secrets."""
    found = Client().tokens()
    if as_json:
        output.as_json(Page(items=found))
        return
    rows = (
        (each.name, each.role, each.created_by or each.source, _standing(each), _confinement(each)) for each in found
    )
    output.table(["NAME", "ROLE", "FROM", "STATE", "ONLY"], rows)


@app.command()
def revoke(name: Name, as_json: Json = False) -> None:
    """Stop a token from working, at once."""
    token = Client().revoke_token(name)
    output.outcome(token, f"revoked the token {token.name}", in_json=as_json)


def _confinement(token: Token) -> str:
    return "/".join(filter(None, (token.only_cluster, token.only_pool)))


def _standing(token: Token) -> str:
    if token.revoked_at:
        return f"revoked by {token.revoked_by} at {output.when(token.revoked_at)}"
    if token.expires_at:
        expired = token.expires_at <= datetime.now(UTC)
        return f"{'expired at' if expired else 'valid until'} {output.when(token.expires_at)}"
    return "valid"
