"""What every command that changes something does: confirm, send, and follow or preview."""

import sys
from collections.abc import Callable
from typing import Any

import typer

from nodeward.api.changes import Changes, node_names
from nodeward.api.client import Client
from nodeward.arguments.bundles import Manner, Target
from nodeward.arguments.options import aimed, read_nodes
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.progress import follow
from nodeward_common import hostlist
from nodeward_common.api.resources import Operation, Preview, Workload
from nodeward_common.durations import format_duration
from nodeward_common.text import count, one_line

ASK_ABOVE = 10

NodeChange = Callable[[Changes[Any], list[str]], Any]
"""Given the client or its dry run, and the nodes' names, it makes the call."""


def act(verb: str, target: Target, manner: Manner, change: NodeChange) -> Operation | None:
    """Returns the operation if it was followed to its success."""
    client = Client(cluster=target.cluster)
    operation = begin(client, verb, target, manner, change)
    return see_through(client, operation, manner) if operation else None


def begin(client: Client, verb: str, target: Target, manner: Manner, change: NodeChange) -> Operation | None:
    """None for a dry run."""
    names = _names(client, target)
    if manner.dry_run:
        show_preview(change(client.dry_run, names), as_json=manner.as_json)
        return None
    if len(names) > ASK_ABOVE:
        which = one_line(hostlist.compress(names), 200)
        confirm(f"{verb} {count(len(names), 'node')} of {client.cluster_name()} ({which})", yes=manner.yes)
    operation: Operation = change(client, names)
    return operation


def _names(client: Client, target: Target) -> list[str]:
    """Spelt out, so that what is confirmed is just what is sent."""
    named = read_nodes(target.nodes)
    if target.pool is None and target.labels is None:
        if named is None:
            raise Stop(Exit.BAD_INPUT, "no node is named; give NODES, --pool or -l")
        return node_names(named)
    if not (found := client.nodes(named, pool=target.pool, selector=target.labels)):
        raise Stop(Exit.BAD_INPUT, "no node matches")
    return [node.name for node in found]


def see_through(client: Client, operation: Operation, manner: Manner) -> Operation | None:
    """Returns the operation if it was followed to its success."""
    if not manner.no_wait:
        return follow(client, operation, manner.timeout, as_json=manner.as_json)
    command = aimed(f"nodeward op wait {operation.id}")
    output.outcome(operation, f"{operation.kind} accepted; follow it with `{command}`", in_json=manner.as_json)
    return None


def show_workloads(workloads: list[Workload]) -> None:
    def why(workload: Workload) -> str:
        if workload.time_limit_seconds is None:
            return workload.reason + (", with no time limit" if workload.kind == "job" else "")
        until = f", until {output.when(workload.ends_at)}" if workload.ends_at else ""
        return f"{workload.reason}, with a time limit of {format_duration(workload.time_limit_seconds)}{until}"

    rows = [(output.state(each.action), each.kind, each.name, why(each)) for each in workloads]
    output.table((), rows, indent=2)


def confirm(action: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Stop(Exit.REFUSED, f"to {action}, add --yes")
    try:
        agreed = typer.confirm(f"Really {one_line(action)}?", err=True)
    except typer.Abort:
        agreed = False
        output.note("")  # Ctrl-C leaves the cursor on the question's line
    if not agreed:
        raise Stop(Exit.REFUSED, "nothing was done")


def show_preview(preview: Preview, *, as_json: bool) -> None:
    if as_json:
        output.as_json(preview)
        return
    for change in preview.changes:
        output.line(change)
    if not (preview.changes or preview.nodes):
        output.line("nothing needs to change")
    for node in preview.nodes:
        output.line(f"{node.node}: {node.message}")
        show_workloads(node.workloads)
    output.note("dry run: nothing was changed")
