"""`doctor`: whether Nodeward itself is well."""

from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.resources import Page
from nodeward_common.text import count

app = typer.Typer()


@app.command()
def doctor(
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Test the broker, database, schedulers, provider and agents.

    It exits 1 if a test fails. Agents that are missing, duplicated or of another version are warnings.
    """
    client = Client(cluster=cluster)
    if cluster is not None:
        client.cluster()  # a misspelt name must not pass for a healthy cluster
    found = [each for each in client.doctor() if cluster is None or each.cluster in (None, cluster)]
    failed, warned = (sum(each.status == status for each in found) for status in ("fail", "warn"))
    if as_json:
        output.as_json(Page(items=found))
    else:
        caller = client.whoami()
        output.line(f"{client.url} answers, and knows you as {caller.name} ({caller.role})")
        output.line()
        rows = ((output.state(each.status), each.cluster, each.area, each.message) for each in found)
        output.table(["STATUS", "CLUSTER", "AREA", "MESSAGE"], rows)
        output.line()
        output.line(
            f"{count(failed, 'failure')}, {count(warned, 'warning')}" if failed or warned else "nothing is wrong"
        )
    if failed or (strict and warned):
        raise Stop(Exit.FAILED)
