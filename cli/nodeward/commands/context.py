"""`context`: naming controllers, and switching between them."""

import os
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError
from typer import Argument, Option

from nodeward.api import contexts
from nodeward.api.addresses import parse_addresses
from nodeward.api.contexts import Context
from nodeward.api.current_context import current_context
from nodeward.arguments import completion
from nodeward.arguments.options import Json
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.resources import Page
from nodeward_common.config import explain_invalid

app = typer.Typer(name="context", help="Name controllers, and switch between them.", no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The context's name.", autocompletion=completion.contexts)]


class Listed(Context):
    name: str
    current: bool


@app.command("list")
def list_contexts(as_json: Json = False) -> None:
    """List the contexts. A star marks the current one."""
    found = [_listed(name) for name in contexts.names()]
    if as_json:
        output.as_json(Page(items=found))
    elif not found:
        output.note(
            "there is no context yet; making one takes a name and a controller's URL: nodeward context set --help"
        )
    else:
        rows = ((each.name, "*" if each.current else None, each.cluster, ",".join(each.url)) for each in found)
        output.table(["NAME", "CURRENT", "CLUSTER", "URL"], rows)
        _warn_if_overruled()


@app.command("set")
def set_context(
    name: Name,
    urls: Annotated[
        list[str] | None,
        Option("--url", metavar="URL", help="The controller's address. Repeat it for each controller of a group."),
    ] = None,
    token_file: Annotated[Path | None, Option(exists=True, dir_okay=False, help="A file that holds the token.")] = None,
    ca_file: Annotated[Path | None, Option(exists=True, dir_okay=False, help="The CA to trust for HTTPS.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="NAME", help="The cluster for commands that name none. An empty name unsets it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a context, or change the settings given."""
    values = contexts.load(name).model_dump() if name in contexts.names() else {}
    if urls:
        values["url"] = [address.geturl() for address in parse_addresses(urls, "--url")]
    elif not values:
        raise Stop(Exit.BAD_INPUT, f"{name} is a new context, so it needs --url")
    values |= {key: file.absolute() for key, file in (("token_file", token_file), ("ca_file", ca_file)) if file}
    if cluster is not None:
        values["cluster"] = cluster or None
    try:
        contexts.save(name, Context.model_validate(values))
    except ValidationError as error:
        raise Stop(Exit.BAD_INPUT, "; ".join(explain_invalid(error, Context))) from None
    how = "" if name == current_context() else f"; choose it with `nodeward context use {name}`, or --context {name}"
    output.outcome(_listed(name), f"saved the context {name}{how}", in_json=as_json)


@app.command()
def use(name: Name, as_json: Json = False) -> None:
    """Make a context the current one."""
    contexts.load(name)
    contexts.use(name)
    chosen = _listed(name)
    output.outcome(chosen, f"now using {name}: {', '.join(chosen.url)}", in_json=as_json)
    _warn_if_overruled()


@app.command()
def delete(name: Name, as_json: Json = False) -> None:
    """Forget a context. The files of its token and its CA stay."""
    contexts.delete(name)
    if as_json:
        list_contexts(as_json=True)
    else:
        output.line(f"deleted the context {name}")


def _listed(name: str) -> Listed:
    return Listed(name=name, current=name == current_context(), **contexts.load(name).model_dump())


def _warn_if_overruled() -> None:
    if variable := next(filter(os.environ.get, ("NODEWARD_CONTEXT", "NODEWARD_URL")), None):
        output.note(f"{variable} is set, and commands heed it instead of the current context")
