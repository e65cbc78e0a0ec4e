"""What every command that changes something does: confirm, send, and follow or preview."""

import sys
from dataclasses import dataclass

import typer

from nodeward import output
from nodeward.client import Client, path
from nodeward.exits import Exit, Stop
from nodeward.following import follow
from nodeward_common import hostlist
from nodeward_common.durations import format_duration
from nodeward_common.resources import Node, Operation, Preview, Workload
from nodeward_common.text import count, one_line

ASK_ABOVE = 10


@dataclass(frozen=True, slots=True)
class Target:
    cluster: str | None
    nodes: list[str] | None
    pool: str | None
    labels: str | None

    def look_up(self, client: Client, **filters: object) -> list[Node]:
        names = ",".join(self.nodes) if self.nodes else None
        where = path("clusters", client.cluster_name(self.cluster), "nodes")
        return list(client.each(Node, where, nodes=names, pool=self.pool, selector=self.labels, **filters))

    def names(self, client: Client) -> list[str]:
        """Spelt out, so that what is confirmed is just what is sent."""
        if self.nodes and not all(text.strip() for text in self.nodes):
            raise Stop(Exit.BAD_INPUT, "a node's name is empty")
        if self.pool is not None or self.labels is not None:
            names = [node.name for node in self.look_up(client)]
        elif not self.nodes:
            raise Stop(Exit.BAD_INPUT, "no node is named; give NODES, --pool or -l")
        else:
            try:
                names = hostlist.expand(",".join(self.nodes))
            except ValueError as error:
                raise Stop(Exit.BAD_INPUT, str(error)) from None
        if not names:
            raise Stop(Exit.BAD_INPUT, "no node matches")
        return names


@dataclass(frozen=True, slots=True)
class Manner:
    dry_run: bool
    yes: bool
    timeout: float | None
    no_wait: bool
    as_json: bool
    key: str | None = None
    """The idempotency key."""


def act(verb: str, target: Target, manner: Manner, **order: object) -> Operation | None:
    """Returns the operation if it was followed to its success."""
    client = Client()
    names = target.names(client)
    where = path("clusters", client.cluster_name(target.cluster), verb)
    if manner.dry_run:
        show_preview(client.post(Preview, where, nodes=names, dry_run=True, **order), as_json=manner.as_json)
        return None
    if len(names) > ASK_ABOVE:
        confirm(f"{verb} {count(len(names), 'node')} ({one_line(hostlist.compress(names), 200)})", yes=manner.yes)
    return submit(client, where, manner, nodes=names, **order)


def submit(client: Client, where: str, manner: Manner, **order: object) -> Operation | None:
    operation = client.post(Operation, where, manner.key, **order)
    if not manner.no_wait:
        return follow(client, operation, manner.timeout, as_json=manner.as_json)
    if manner.as_json:
        output.as_json(operation)
    else:
        output.line(f"{operation.kind} accepted; follow it with `nodeward op wait {operation.id}`")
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
    if not typer.confirm(f"Really {action}?", err=True):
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
