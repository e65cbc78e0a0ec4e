"""`plans`: drains and rolls that have a set time, and the maintenance that platforms announce."""

import typer

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, Watch
from nodeward.commands import operations
from nodeward.terminal import output
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Page, Plan
from nodeward_common.text import one_line

app = typer.Typer(name="plans")
app.command(help="Cancel a plan. Before its time, its holds and its reservation go with it.")(operations.cancel)


@app.callback(invoke_without_command=True)
def plans(context: typer.Context, watch: Watch = False, cluster: ClusterName = None, as_json: Json = False) -> None:
    """List planned drains and rolls, and the maintenance that platforms announce."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    client = Client(cluster=cluster)
    present(lambda: Page(items=client.plans()), _show, as_json=as_json, watch=watch)


def _show(page: Page[Plan]) -> None:
    if not page.items:
        output.note("nothing is planned")
        return
    rows = (
        (
            each.id,
            each.kind,
            one_line(hostlist.compress(each.nodes), 40),
            output.when_ahead(each.at),
            output.when_ahead(each.until),
            each.by,
            output.state(each.state),
            f"{each.reason}: {each.message}" if each.id and each.reason else each.message,
        )
        for each in page.items
    )
    output.table(["ID", "KIND", "NODES", "AT", "UNTIL", "BY", "STATE", "MESSAGE"], rows)
