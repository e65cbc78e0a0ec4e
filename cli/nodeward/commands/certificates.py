"""`certificate`: the certificates that nodes got by enrolling, and shutting a node out."""

from collections import defaultdict
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.changes import node_names
from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.options import ClusterName, Json, Yes, read_nodes
from nodeward.arguments.submit import ASK_ABOVE, confirm
from nodeward.terminal import output
from nodeward_common import hostlist
from nodeward_common.api.certificates import Certificate, Revocation
from nodeward_common.api.resources import Page
from nodeward_common.text import count

app = typer.Typer(name="certificate", help="See enrolled nodes, and revoke nodes.", no_args_is_help=True)

Names = Annotated[
    list[str],
    Argument(metavar="NODES", help="Names, a hostlist, or - for standard input.", autocompletion=completion.nodes),
]
Why = Annotated[str, Option("--reason", "-r", metavar="TEXT", help="Why, for the feed.")]


@app.command("list")
def list_certificates(
    revoked: Annotated[bool, Option("--revoked", help="List the revoked nodes instead.")] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Show until when each enrolled node's newest certificate lasts. The JSON has all that have not expired."""
    client = Client(cluster=cluster)
    if as_json:
        output.as_json(Page(items=client.revocations() if revoked else client.certificates()))
    elif revoked:
        _show_revocations(client.revocations())
    else:
        _show_certificates(client.certificates())


@app.command()
def revoke(
    nodes: Names, reason: Why = "", cluster: ClusterName = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Drop these nodes' messages from now on, and refuse to enrol them. It cordons nothing."""
    names = node_names(read_nodes(nodes) or ())
    if len(names) > ASK_ABOVE:
        confirm(f"revoke {count(len(names), 'node')}", yes=yes)
    revoked = Client(cluster=cluster).revoke_nodes(names, reason=reason)
    output.outcome(Page(items=revoked), f"revoked {_named(revoked)}", in_json=as_json)


@app.command()
def reinstate(
    nodes: Names,
    reason: Why = "",
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Do not wait for their old certificates to expire. Use it once the broker's revocation list has "
            "those, or if the keys are in no wrong hands.",
        ),
    ] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Let revoked nodes report and enrol again."""
    lifted = Client(cluster=cluster).reinstate_nodes(read_nodes(nodes) or (), reason=reason, force=force)
    output.outcome(Page(items=lifted), f"reinstated {_named(lifted)}", in_json=as_json)


def _show_certificates(certificates: list[Certificate]) -> None:
    if not certificates:
        output.note("no node has a certificate from enrolling; `nodeward pki list` shows those made by hand")
        return
    alike: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for node, newest in {each.node: each for each in reversed(certificates)}.items():
        alike[f"{newest.expires_at:%Y-%m-%d}", "revoked" if newest.revoked_at else "valid", newest.proof].append(node)
    rows = ((hostlist.compress(nodes), *facts) for facts, nodes in sorted(alike.items()))
    output.table(["NODES", "EXPIRES", "STATE", "PROOF"], rows)


def _show_revocations(revocations: list[Revocation]) -> None:
    if not revocations:
        output.note("no node is revoked")
        return
    rows = ((each.node, each.actor, output.when(each.revoked_at), each.reason) for each in revocations)
    output.table(["NODE", "BY", "AT", "REASON"], rows)


def _named(revocations: list[Revocation]) -> str:
    return hostlist.compress([each.node for each in revocations])
