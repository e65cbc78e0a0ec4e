"""`note` and `notes`: a word for whoever looks next, which holds nothing."""

from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.options import ClusterName, Json, Nodes, Since, read_nodes
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.notes import together
from nodeward_common import hostlist
from nodeward_common.api.resources import Page

app = typer.Typer()

_Incident = Annotated[int | None, Option("--incident", metavar="ID", min=1, help="An incident, in place of nodes.")]


@app.command()
def note(
    words: Annotated[
        list[str],
        Argument(metavar="[NODES] TEXT", help="A name or a hostlist, then the note.", autocompletion=completion.nodes),
    ],
    incident: _Incident = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Leave a note on nodes or on an incident, without holding anything."""
    *nodes, text = words
    if len(nodes) != (1 if incident is None else 0):
        forms = '`nodeward note gpu07 "fan ordered"` or `nodeward note --incident 12 "fan ordered"`'
        raise Stop(Exit.BAD_INPUT, f"give one hostlist or --incident, and then the note in quotes, as in {forms}")
    client = Client(cluster=cluster)
    if incident is None:
        left = client.add_note(read_nodes(nodes) or [], text)
        subject = hostlist.compress(each.node for each in left)
    else:
        left = [client.add_incident_note(incident, text)]
        subject = f"incident {incident} of {left[0].node}"
    output.outcome(Page(items=left), f"left a note on {subject}", in_json=as_json)


@app.command()
def notes(
    nodes: Nodes = None,
    incident: _Incident = None,
    since: Since = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List the notes on nodes and incidents."""
    if incident is not None and (nodes or since):
        raise Stop(Exit.BAD_INPUT, "--incident goes with neither nodes nor --since")
    client = Client(cluster=cluster)
    found = list(client.notes(read_nodes(nodes), since=since)) if incident is None else client.incident_notes(incident)
    if as_json:
        output.as_json(Page(items=found))
    elif not found:
        output.note("no note matches" if nodes or incident or since else "nobody has left a note")
    else:
        rows = (
            (output.when(it.time), it.actor, names, it.incident, output.quote(it.text))
            for it, names in together(found[::-1])
        )
        output.table(["TIME", "BY", "NODES", "INCIDENT", "NOTE"], rows)
