"""`op`: the operations that the controller runs."""

import itertools
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward import output
from nodeward.acting import show_workloads
from nodeward.client import Client, path
from nodeward.following import follow
from nodeward.options import ClusterName, Json, Reason, Timeout
from nodeward_common import hostlist
from nodeward_common.resources import Operation, Page
from nodeward_common.text import one_line

app = typer.Typer(name="op", help="List, show, wait for and cancel operations.", no_args_is_help=True)

Id = Annotated[str, Argument(metavar="ID")]
AnyCluster = Annotated[str | None, Option("--cluster", hidden=True)]  # an id is enough, but scripts pass it everywhere


@app.command("list")
def list_operations(
    limit: Annotated[int, Option(min=1, help="How many of the latest, besides all that are under way.")] = 20,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List operations, newest first."""
    client = Client()
    latest = itertools.islice(client.each(Operation, "/operations", cluster=cluster, limit=min(limit, 1000)), limit)
    under_way = client.each(Operation, "/operations", cluster=cluster, finished=False)
    found = list({each.id: each for each in itertools.chain(latest, under_way)}.values())
    if as_json:
        output.as_json(Page(items=found))
        return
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
        for each in found
    )
    output.table(["ID", "KIND", "ON", "STATE", "ACTOR", "STARTED", "MESSAGE"], rows)


@app.command()
def show(operation_id: Id, _cluster: AnyCluster = None, as_json: Json = False) -> None:
    """Show an operation, and every pod and job that it waits for."""
    operation = Client().get(Operation, path("operations", operation_id))
    if as_json:
        output.as_json(operation)
        return
    subject = f"{operation.kind} of {_subject(operation)} by {operation.actor}: "
    output.line(subject, output.state(operation.state), f": {operation.message}")
    show_workloads(operation.waiting_for)


@app.command()
def wait(operation_id: Id, timeout: Timeout = None, _cluster: AnyCluster = None, as_json: Json = False) -> None:
    """Wait for an operation to end."""
    client = Client()
    follow(client, client.get(Operation, path("operations", operation_id)), timeout, as_json=as_json)


@app.command()
def cancel(operation_id: Id, reason: Reason = "", _cluster: AnyCluster = None, as_json: Json = False) -> None:
    """Stop an operation. A drain's hold stays; a change to a pool undoes what it has not finished."""
    operation = Client().post(Operation, path("operations", operation_id, "cancel"), reason=reason)
    if as_json:
        output.as_json(operation)
    else:
        output.line(f"{operation.kind} {operation.id}: {operation.message}")


def _subject(operation: Operation) -> str:
    if operation.nodes:
        return hostlist.compress(operation.nodes)
    return f"pool {operation.pool}" if operation.pool else f"cluster {operation.cluster}"
