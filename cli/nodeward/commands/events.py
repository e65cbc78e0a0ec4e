"""`events`: the activity feed."""

import contextlib
from collections.abc import Iterable
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.options import ClusterName, Csv, Json, Since, aimed_message, one_format
from nodeward.terminal import output
from nodeward_common.api.resources import Event, Page

app = typer.Typer()

_LATEST = 50
_LATEST_BEFORE_FOLLOWING = 10
_FIELDS = ("id", "time", "actor", "kind", "node", "message")
_USUAL_WIDTHS = (19, 10, 19)


@app.command()
def events(
    node: Annotated[
        str | None,
        Option(metavar="NODES", help="Only those of a node, or of a hostlist.", autocompletion=completion.nodes),
    ] = None,
    kind: Annotated[
        str | None, Option("--kind", metavar="KIND", help="Such as check.failed. A wrong one lists them all.")
    ] = None,
    actor: Annotated[str | None, Option(metavar="NAME", help="Only what this token, or automation, did.")] = None,
    since: Since = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="Show the latest N events. The default is 50, or 10 with --follow.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Show the whole feed.")] = False,
    follow: Annotated[
        bool, Option("--follow", "-f", "--watch", "-w", help="Then print each new event, until Ctrl-C.")
    ] = False,
    as_csv: Csv = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Show the activity feed."""
    one_format(csv=as_csv, json=as_json)
    if limit is None and since is None and not everything:
        limit = _LATEST_BEFORE_FOLLOWING if follow else _LATEST
    client = Client(cluster=cluster)
    # The stream opens before the past is read, so that no event falls between the two.
    coming = client.follow_events(node=node, kind=kind, actor=actor, on_outage=_note_outage) if follow else None
    past = list(client.events(node=node, kind=kind, actor=actor, since=since, limit=limit))

    def show(some: Iterable[Event], *, header: bool) -> None:
        if as_json:
            for event in some:
                output.as_json(event, indent=None)
        elif as_csv:
            output.as_csv(_FIELDS if header else (), ([getattr(each, name) for name in _FIELDS] for each in some))
        else:
            rows = (
                (
                    output.when(each.time),
                    each.actor,
                    each.kind,
                    output.quote(aimed_message(each.message, cluster, each.data)),
                )
                for each in some
            )
            columns = ["TIME", "ACTOR", "KIND", "MESSAGE"] if header else []
            output.table(columns, rows, at_least=_USUAL_WIDTHS if follow else ())

    if as_json and not follow:
        output.as_json(Page(items=past))
        return
    with contextlib.suppress(KeyboardInterrupt) if follow else contextlib.nullcontext():
        show(reversed(past), header=True)
        shown = {event.id for event in past}
        for event in coming or ():
            if event.id not in shown:
                show([event], header=False)


def _note_outage(outage: Exception) -> None:
    output.note(f"{outage}; reconnecting, and no event will be missed")
