"""`op`: the operations that the controller runs."""

import itertools
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.options import ClusterName, Json, Reason, Timeout, Watch
from nodeward.terminal import output
from nodeward.terminal.previews import show_workloads
from nodeward.terminal.progress import follow
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Operation, Page
from nodeward_common.text import one_line

app = typer.Typer(name="op", help="List, show, wait for and cancel operations.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID", help="The operation's id.", autocompletion=completion.operations)]


@app.command("list")
def list_operations(
    limit: Annotated[int, Option(min=1, help="How many of the latest to list, besides all that are under way.")] = 20,
    watch: Watch = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List operations, newest first."""
    client = Client(cluster=cluster)

    def fetch() -> Page[Operation]:
        found = itertools.chain(client.operations(limit=limit), client.operations(finished=False))
        return Page(items=list({each.id: each for each in found}.values()))

    present(fetch, _show_list, as_json=as_json, watch=watch)


def _show_list(page: Page[Operation]) -> None:
    rows = (
        (
            each.id,
            each.kind,
            one_line(_subject(each), 40),
            output.state(each.state),
            each.actor,
            output.when(each.created_at),
            each.message,
        )
        for each in page.items
    )
    output.table(["ID", "KIND", "ON", "STATE", "ACTOR", "STARTED", "MESSAGE"], rows)


@app.command()
def show(operation_id: Id, as_json: Json = False) -> None:
    """Show an operation, and every pod and job that it waits for."""
    operation = Client().operation(operation_id)
    if as_json:
        output.as_json(operation)
        return
    subject = f"{operation.kind} of {_subject(operation)} by {operation.actor}: "
    output.line(subject, output.state(operation.state), f": {operation.message}")
    show_workloads(operation.waiting_for)


@app.command()
def wait(operation_id: Id, timeout: Timeout = None, as_json: Json = False) -> None:
    """Wait for an operation to end."""
    client = Client()
    follow(client, client.operation(operation_id), timeout, as_json=as_json)


@app.command()
def cancel(operation_id: Id, reason: Reason = "", as_json: Json = False) -> None:
    """Stop an operation. A drain's hold stays; a change to a pool undoes what it has not finished."""
    operation = Client().cancel(operation_id, reason=reason)
    output.outcome(operation, f"{operation.kind} {operation.id}: {operation.message}", in_json=as_json)


def _subject(operation: Operation) -> str:
    if operation.nodes:
        return hostlist.compress(operation.nodes)
    return f"pool {operation.pool}" if operation.pool else f"cluster {operation.cluster}"
