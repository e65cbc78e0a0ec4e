"""Commands that list: status, nodes and events, and waiting for a cluster."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Annotated

import typer
from typer import Option

from nodeward import output
from nodeward.acting import Target
from nodeward.client import Client, path
from nodeward.exits import Exit, Stop
from nodeward.following import poll
from nodeward.options import ClusterName, Json, Labels, Nodes, PoolName, Timeout
from nodeward_common.resources import Cluster, Event, NodeStatus, Page, Pool
from nodeward_common.text import count

app = typer.Typer()

_PAGE = 1000


@app.command()
def status(cluster: ClusterName = None, as_json: Json = False) -> None:
    """Show each cluster and its pools."""
    client = Client()
    if cluster is None:
        clusters = list(client.each(Cluster, "/clusters"))
    else:
        clusters = [client.get(Cluster, path("clusters", cluster))]
    if as_json:
        output.as_json(Page(items=clusters))
        return
    if not clusters:
        output.note("there is no cluster yet; name one in the controller's config, or run `nodeward apply`")
    for number, each in enumerate(clusters):
        if number:
            output.line()
        _show_cluster(each, client.each(Pool, path("clusters", each.name, "pools")))


@app.command()
def nodes(
    names: Nodes = None,
    pool: PoolName = None,
    labels: Labels = None,
    only: Annotated[NodeStatus | None, Option("--status", help="Only nodes with this status.")] = None,
    lemons: Annotated[bool, Option("--lemons", help="Only nodes with two faults or more in seven days.")] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List nodes, each with its status and the cause."""
    found = Target(cluster, names, pool, labels).look_up(Client(), status=only, lemons=lemons or None)
    if lemons:
        found.sort(key=lambda node: -node.recent_faults)
    if as_json:
        output.as_json(Page(items=found))
    elif not found:
        output.note("no node matches")
    else:
        columns = ["NODE", "POOL", "STATUS", "HEALTH", "FAULTS" if lemons else "HOLDS", "MESSAGE"]
        rows = (
            (
                node.name,
                node.pool,
                output.state(node.status),
                output.state(node.health),
                node.recent_faults if lemons else ",".join(hold.name for hold in node.holds) or None,
                node.status_message,
            )
            for node in found
        )
        output.table(columns, rows)


@app.command()
def events(
    node: Annotated[str | None, Option(metavar="NAME", help="Only this node's.")] = None,
    kind: Annotated[str | None, Option("--kind", metavar="KIND", help="Such as check.failed.")] = None,
    limit: Annotated[int, Option(min=1, help="How many of the latest.")] = 50,
    everything: Annotated[bool, Option("--all", help="The whole feed.")] = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Show the activity feed."""
    client = Client()
    where = path("clusters", client.cluster_name(cluster), "events")
    newest_first = client.each(Event, where, node=node, kind=kind, limit=_PAGE if everything else min(limit, _PAGE))
    found = list(itertools.islice(newest_first, None if everything else limit))
    if as_json:
        output.as_json(Page(items=found))
    else:
        rows = ((output.when(each.time), each.actor, each.kind, each.message) for each in reversed(found))
        output.table(["TIME", "ACTOR", "KIND", "MESSAGE"], rows)


@app.command()
def wait(
    ready: Annotated[bool, Option("--ready", help="Wait until the cluster is ready.")] = False,
    timeout: Timeout = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Wait for a cluster."""
    if not ready:
        raise Stop(Exit.BAD_INPUT, "say what to wait for: --ready")
    client = Client()
    latest = poll(
        lambda _patience: client.get(Cluster, path("clusters", client.cluster_name(cluster))),
        lambda found: None if found.ready else f"not ready: {'; '.join(found.ready_blockers)}",
        timeout,
        quiet=as_json,
    )
    if as_json:
        output.as_json(latest)
    elif latest.ready:
        output.line(f"{latest.name} is ready")
    if not latest.ready:
        raise Stop(Exit.STILL_RUNNING, f"{latest.name} is still not ready: {'; '.join(latest.ready_blockers)}")


def _show_cluster(cluster: Cluster, pools: Iterable[Pool]) -> None:
    output.line(f"{cluster.name}: ", output.state(cluster.status), ", ready" if cluster.ready else ", not ready")
    for blocker in cluster.ready_blockers:
        output.line(f"  - {blocker}")
    schedulers = " and ".join(cluster.schedulers) or "none"
    billable = count(cluster.billable, "billable node")
    facts = {"scheduler": schedulers, "automation": cluster.automation_mode}
    facts |= {name: value for name, value in (("provider", cluster.provider), ("SUNK", cluster.sunk_mode)) if value}
    output.line(f"  {billable}; ", "; ".join(f"{name}: {value}" for name, value in facts.items()))
    output.line()
    shown = _statuses_to_show(cluster.counts)
    rows: list[list[output.Cell]] = [
        [pool.name, output.state(pool.status), _size(pool), *(pool.counts[each] for each in shown), pool.status_message]
        for pool in pools
    ]
    output.table(["POOL", "STATUS", "NODES", *(each.upper() for each in shown), "MESSAGE"], rows, indent=2)


def _size(pool: Pool) -> str:
    return str(pool.actual_node_count) + ("" if pool.actual_node_count == pool.node_count else f" of {pool.node_count}")


def _statuses_to_show(counts: Mapping[NodeStatus, int]) -> list[NodeStatus]:
    always = (NodeStatus.RUNNING, NodeStatus.NOT_READY, NodeStatus.CORDONED)
    return [*always, *(each for each in NodeStatus if each not in always and counts.get(each))]
