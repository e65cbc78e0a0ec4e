"""`problems`: what is wrong, by common cause."""

from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, Watch, aimed, one_format
from nodeward.terminal import mutes, output
from nodeward.terminal.claims import describe_claim
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Page, ProblemGroup
from nodeward_common.text import count, one_line, some

app = typer.Typer()


@app.command()
def problems(
    as_hostlist: Annotated[
        bool, Option("--hostlist", help="Print only the nodes' names, as one hostlist, or nothing if there are none.")
    ] = False,
    watch: Watch = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Group the nodes in trouble by cause, rack and onset.

    It also says whether new work can still land on them.
    """
    one_format(hostlist=as_hostlist, json=as_json)
    client = Client(cluster=cluster)

    def draw(page: Page[ProblemGroup]) -> None:
        names = [name for group in page.items for name in group.nodes]
        state = client.cluster()
        impaired = [source for source in state.sources if source.problem]
        for source in impaired:
            output.note(
                aimed(f"this may be out of date: {source.name}: {source.problem}; see `nodeward doctor`", cluster)
            )
        for source in (source for source in state.sources if source.unmatched):
            lost, hosts = count(source.unmatched, "signal"), some(source.unmatched_hosts[:5])
            output.note(one_line(f"left out: {source.name} has {lost} about no known node, such as {hosts}"))
        for mute in state.mutes:
            output.note(one_line(f"muted, and so left out: {mutes.describe(mute)}"))
        if not names:
            verdict = "no node is known to have a problem" if impaired else "no node has a problem"
            output.note(f"apart from what is muted, {verdict}" if state.mutes else verdict)
        elif as_hostlist:
            output.line(hostlist.compress(names))
        else:
            output.line(f"{count(len(page.items), 'problem')} on {count(len(names), 'node')}")
            for group in page.items:
                output.heading(f"{count(len(group.nodes), 'node')}: {group.cause}")
                output.table((), _facts(group), indent=2)
                step = group.next_step or f"nodeward explain {group.nodes[0]}"
                output.line(f"  next   {aimed(step, cluster)}")  # not wrapped, so that it can be copied

    present(lambda: Page(items=client.problems()), draw, as_json=as_json, watch=watch)


def _facts(group: ProblemGroup) -> Iterator[tuple[str, output.Cell]]:
    yield "nodes", hostlist.compress(group.nodes)
    rack = f", all in rack {group.rack}" if group.rack else ""
    yield "where", f"{'pool' if len(group.pools) == 1 else 'pools'} {some(group.pools)}{rack}"
    yield "since", output.when(group.onset)
    yield "check", group.check + (" (fatal)" if group.fatal else "")
    yield "work", f"can still land on {count(group.schedulable, 'node')}" if group.schedulable else "is kept off"
    for claim in group.claims:
        yield "claim", describe_claim(claim)
