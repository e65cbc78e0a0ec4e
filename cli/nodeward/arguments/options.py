"""Arguments and options that several commands share."""

import os
import sys
from datetime import UTC, datetime
from typing import Annotated

from typer import Argument, BadParameter, Option

from nodeward.arguments import completion
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.commands import aim, aim_message
from nodeward_common.durations import parse_duration
from nodeward_common.times import parse_time


def seconds(text: str) -> float:
    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise BadParameter(str(error)) from None


def past_time(text: str) -> datetime:
    try:
        return parse_time(text, datetime.now(UTC), past=True)
    except ValueError as error:
        raise BadParameter(str(error)) from None


def one_format(**asked: bool) -> None:
    if len(flags := [f"--{name}" for name in asked if asked[name]]) > 1:
        raise Stop(Exit.BAD_INPUT, f"{' and '.join(flags)} do not go together; choose one")


def read_nodes(given: list[str] | None) -> list[str] | None:
    """NODES, with standard input in place of `-`."""
    if not given or "-" not in given:
        return given or None
    if not (piped := sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip()):
        raise Stop(Exit.BAD_INPUT, "standard input names no node")
    return [piped if text == "-" else text for text in given]


def aimed(advice: str, cluster: str | None = None) -> str:
    """A sentence of the CLI's own, with the flags that send its commands to this same controller and cluster."""
    return aim(advice, context=os.environ.get("NODEWARD_CONTEXT"), cluster=cluster)


def aimed_message(message: str, cluster: str | None, data: object = None) -> str:
    """The same for a message of the controller's. What it quotes from an event's `data` stays as it is."""
    return aim_message(message, data, context=os.environ.get("NODEWARD_CONTEXT"), cluster=cluster)


Json = Annotated[bool, Option("--json", help="Print JSON, in the shapes of the HTTP API.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV with a header, for a spreadsheet.")]
Watch = Annotated[bool, Option("--watch", "-w", help="Keep showing it as it changes, until Ctrl-C.")]
ClusterName = Annotated[
    str | None,
    Option(
        "--cluster",
        metavar="NAME",
        help="The cluster. It is needed where the controller has several.",
        autocompletion=completion.clusters,
    ),
]
NodeName = Annotated[str, Argument(metavar="NODE", help="The node's name.", autocompletion=completion.nodes)]
Nodes = Annotated[
    list[str] | None,
    Argument(
        metavar="NODES",
        help="Names, a hostlist such as gpu[01-64], or - for standard input.",
        autocompletion=completion.nodes,
    ),
]
PoolName = Annotated[
    str | None, Option("--pool", metavar="NAME", help="Only the nodes of this pool.", autocompletion=completion.pools)
]
RackName = Annotated[
    str | None,
    Option(
        "--rack", metavar="NAME", help="Only the nodes of this rack or NVLink domain.", autocompletion=completion.racks
    ),
]
Labels = Annotated[
    str | None, Option("-l", "--selector", metavar="LABELS", help="Only the nodes with these labels, as in tier!=spot.")
]
Reason = Annotated[
    str,
    Option(
        "--reason",
        metavar="TEXT",
        help="Why you are doing this. It goes into the activity feed, and for a hold into the scheduler too.",
    ),
]
HoldName = Annotated[
    str | None,
    Option("--hold", metavar="NAME", help="The name of the hold. Without it, your own default hold is meant."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen and a digest of that, and change nothing.")]
IfDigest = Annotated[
    str | None,
    Option(
        "--if-digest",
        metavar="DIGEST",
        help="Do what the dry run with this digest showed, or else do nothing and exit 3. It asks no question.",
    ),
]
Yes = Annotated[
    bool,
    Option(
        "--yes",
        "-y",
        help="Do not ask before a deletion, or an action on over 10 nodes. Without a terminal, those need it.",
    ),
]
NoWait = Annotated[bool, Option("--no-wait", help="Exit 0 as soon as the controller has accepted the request.")]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout", parser=seconds, metavar="30s", help="Stop waiting after this long, and exit 4. The work goes on."
    ),
]
Since = Annotated[
    datetime | None, Option("--since", parser=past_time, metavar="TIME", help="From then on, as in 2h or 'mon 09:00'.")
]
Until = Annotated[datetime | None, Option("--until", parser=past_time, metavar="TIME", help="Only up to then.")]
ExpiresIn = Annotated[
    float | None, Option("--expires-in", parser=seconds, metavar="4h", help="Release the hold after this long.")
]
Force = Annotated[bool, Option("--force", help="Also evict pods that nothing will recreate.")]
DeleteEmptyDirData = Annotated[bool, Option("--delete-emptydir-data", help="Also evict pods with emptyDir data.")]
EvictJobs = Annotated[bool, Option("--evict-jobs", help="Also evict the pods of Jobs, and do not let them finish.")]
WaitForJobs = Annotated[
    bool,
    Option(
        "--wait-for-jobs",
        help="Let the pods of jobs finish: those whose owner's kind ends in Job, or is Workflow, TaskRun or "
        "SparkApplication.",
    ),
]
Requeue = Annotated[bool, Option("--requeue", help="Requeue the Slurm jobs that can be.")]
