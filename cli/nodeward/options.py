"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, BadParameter, Option

from nodeward_common.durations import parse_duration


def seconds(text: str) -> float:
    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise BadParameter(str(error)) from None


Json = Annotated[bool, Option("--json", help="Print JSON, in the shapes of the HTTP API.")]
ClusterName = Annotated[str | None, Option("--cluster", metavar="NAME", help="Needed where there are several.")]
Nodes = Annotated[list[str] | None, Argument(metavar="NODES", help="Names, or a hostlist such as gpu[01-64].")]
PoolName = Annotated[str | None, Option("--pool", metavar="NAME", help="Only the nodes of this pool.")]
Labels = Annotated[str | None, Option("-l", "--selector", metavar="LABELS", help="Only nodes with these labels.")]
Reason = Annotated[str, Option("--reason", metavar="TEXT", help="Why, for whoever looks next.")]
HoldName = Annotated[str | None, Option("--hold", metavar="NAME", help="The hold, if not `manual`.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before a deletion, or an action on over 10 nodes.")]
NoWait = Annotated[bool, Option("--no-wait", help="Exit once the request is accepted.")]
Timeout = Annotated[
    float | None, Option("--timeout", parser=seconds, metavar="30s", help="Stop waiting then. The work goes on.")
]
ExpiresIn = Annotated[
    float | None, Option("--expires-in", parser=seconds, metavar="4h", help="Release the hold after this long.")
]
