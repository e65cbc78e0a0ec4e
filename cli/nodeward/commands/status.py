"""Commands about the fleet as a whole: status, nodes, and waiting for a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import (
    ClusterName,
    Csv,
    Json,
    Labels,
    Nodes,
    PoolName,
    RackName,
    Timeout,
    Watch,
    aimed,
    one_format,
    read_nodes,
)
from nodeward.terminal import mutes, output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.progress import poll
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Cluster, NodeStatus, NodeSummary, Page, Pool
from nodeward_common.protocol.health import Status
from nodeward_common.text import count, one_line

app = typer.Typer()


@app.command()
def status(watch: Watch = False, cluster: ClusterName = None, as_json: Json = False) -> None:
    """Show each cluster, what keeps it from being ready, its muted checks and its pools."""
    client = Client(cluster=cluster)

    def draw(clusters: Page[Cluster]) -> None:
        if not clusters.items:
            output.note("there is no cluster yet; name one in the controller's config, or see `nodeward apply --help`")
        for number, each in enumerate(clusters.items):
            if number:
                output.line()
            _show_cluster(each, client.for_cluster(each.name).pools())
            if advice := _advice(each):
                output.line()
                output.line(f"  {aimed(advice, each.name if len(clusters.items) > 1 else cluster)}")

    present(
        lambda: Page(items=client.clusters() if cluster is None else [client.cluster()]),
        draw,
        as_json=as_json,
        watch=watch,
    )


@app.command()
def nodes(
    names: Nodes = None,
    pool: PoolName = None,
    rack: RackName = None,
    labels: Labels = None,
    only: Annotated[NodeStatus | None, Option("--status", help="Only nodes with this status.")] = None,
    health: Annotated[Status | None, Option(help="Only nodes with this health.")] = None,
    lemons: Annotated[bool, Option("--lemons", help="Only nodes with two faults or more in seven days.")] = False,
    group: Annotated[bool, Option("--group", "-g", help="One row for nodes that are alike, as in sinfo.")] = False,
    as_hostlist: Annotated[
        bool, Option("--hostlist", help="Print only their names, as one hostlist, or nothing if there are none.")
    ] = False,
    as_csv: Csv = False,
    watch: Watch = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List nodes, each with its status and the cause."""
    one_format(group=group, hostlist=as_hostlist, csv=as_csv, json=as_json)
    client, chosen = Client(cluster=cluster), read_nodes(names)

    def fetch() -> Page[Any]:
        read = client.nodes if as_json else client.node_summaries
        found = read(chosen, pool=pool, rack=rack, selector=labels, status=only, health=health, lemons=lemons)
        found.sort(key=lambda node: (-node.recent_faults if lemons else 0, hostlist.natural_order(node.name)))
        return Page(items=found)

    def draw(page: Page[NodeSummary]) -> None:
        if as_csv:
            _export(page.items)
        elif not page.items:
            output.note("no node matches")
        elif as_hostlist:
            output.line(hostlist.compress(node.name for node in page.items))
        elif group:
            _show_groups(page.items)
        else:
            columns = ["NODE", "POOL", "STATUS", "HEALTH", "FAULTS" if lemons else "HOLDS", "MESSAGE"]
            output.table(columns, ((node.name, *_summary(node, lemons=lemons)) for node in page.items))

    present(fetch, draw, as_json=as_json, watch=watch)


@app.command()
def wait(
    ready: Annotated[bool, Option("--ready", help="Wait until the cluster is ready.")] = False,
    timeout: Timeout = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Wait for a cluster to be ready."""
    if not ready:
        raise Stop(Exit.BAD_INPUT, "say what to wait for: --ready")
    client = Client(cluster=cluster)
    latest = poll(
        lambda _patience: client.cluster(),
        lambda found: None if found.ready else f"not ready: {'; '.join(found.ready_blockers)}",
        timeout,
        quiet=as_json,
    )
    if as_json:
        output.as_json(latest)
    elif latest.ready:
        output.line(f"{latest.name} is ready")
    if not latest.ready:
        raise Stop(
            Exit.STILL_RUNNING, one_line(f"{latest.name} is still not ready: {'; '.join(latest.ready_blockers)}")
        )


def _summary(node: NodeSummary, *, lemons: bool = False) -> tuple[output.Cell, ...]:
    holders = [*(hold.name for hold in node.holds), *dict.fromkeys(f"({claim.kind})" for claim in node.claims)]
    marks = node.recent_faults if lemons else ",".join(holders) or None
    return node.pool, output.state(node.status), mutes.health(node), marks, node.status_message


def _show_groups(found: Iterable[NodeSummary]) -> None:
    groups: defaultdict[tuple[output.Cell, ...], list[str]] = defaultdict(list)
    for node in sorted(found, key=lambda node: node.pool):
        groups[_summary(node)].append(node.name)
    rows = ((hostlist.compress(names), len(names), *summary) for summary, names in groups.items())
    output.table(["NODES", "COUNT", "POOL", "STATUS", "HEALTH", "HOLDS", "MESSAGE"], rows)


def _export(found: Iterable[NodeSummary]) -> None:
    plain = ("name", "pool", "rack", "status", "health", "schedulable", "gpu_count", "recent_faults", "status_message")
    rows = (
        [
            *(getattr(node, field) for field in plain),
            " ".join(hold.name for hold in node.holds),
            " ".join(claim.kind for claim in node.claims),
        ]
        for node in found
    )
    output.as_csv([*plain, "holds", "claims"], rows)


def _show_cluster(cluster: Cluster, pools: Iterable[Pool]) -> None:
    output.line(f"{cluster.name}: ", output.state(cluster.status), ", ready" if cluster.ready else ", not ready")
    output.table((), [("-", blocker) for blocker in cluster.ready_blockers], indent=2)
    schedulers = " and ".join(cluster.schedulers) or "none"
    billable = count(cluster.billable, "billable node")
    facts = {"scheduler": schedulers, "automation": cluster.automation_mode}
    facts |= {name: value for name, value in (("provider", cluster.provider), ("SUNK", cluster.sunk_mode)) if value}
    output.paragraph("; ".join([billable, *(f"{name}: {value}" for name, value in facts.items())]), indent=2)
    output.table((), mutes.rows(cluster.mutes), indent=2)
    output.line()
    shown = _statuses_to_show(cluster.counts)
    rows: list[list[output.Cell]] = [
        [pool.name, output.state(pool.status), _size(pool), *(pool.counts[each] for each in shown), pool.status_message]
        for pool in pools
    ]
    output.table(["POOL", "STATUS", "NODES", *(each.upper() for each in shown), "MESSAGE"], rows, indent=2)


def _advice(cluster: Cluster) -> str | None:
    if any(source.problem for source in cluster.sources):
        return "This may be out of date. For what the controller cannot reach: nodeward doctor"
    if broken := cluster.counts.get(NodeStatus.NOT_READY):
        return f"For the causes behind the {count(broken, 'node')} not ready: nodeward problems"
    return None


def _size(pool: Pool) -> str:
    return str(pool.actual_node_count) + ("" if pool.actual_node_count == pool.node_count else f" of {pool.node_count}")


def _statuses_to_show(counts: Mapping[NodeStatus, int]) -> list[NodeStatus]:
    always = (NodeStatus.RUNNING, NodeStatus.NOT_READY, NodeStatus.CORDONED)
    return [*always, *(each for each in NodeStatus if each not in always and counts.get(each))]
