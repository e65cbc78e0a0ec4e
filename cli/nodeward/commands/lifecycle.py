"""Commands that make, size and delete clusters and pools."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nodeward.api.changes import Changes
from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.bundles import Manner, Target, bundled
from nodeward.arguments.options import ClusterName, Json, NodeName, Reason
from nodeward.arguments.submit import ASK_ABOVE, act, confirm, see_through, show_preview
from nodeward.terminal import output
from nodeward_common import hostlist
from nodeward_common.api.resources import Page, Preview
from nodeward_common.text import count, one_line

app = typer.Typer()
pool_app = typer.Typer(name="pool", help="Add, scale and delete pools.", no_args_is_help=True)
cluster_app = typer.Typer(name="cluster", help="Delete a cluster.", no_args_is_help=True)

Pool = Annotated[str, Argument(metavar="POOL", autocompletion=completion.pools)]
Key = Annotated[
    str | None, Option("--idempotency-key", metavar="KEY", help="Asking again with this key gives the same operation.")
]


@app.command()
@bundled
def apply(
    *,
    file: Annotated[Path, Option("-f", "--file", metavar="FILE", help="YAML or JSON; - is standard input.")],
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Create the cluster that a document declares, or bring it in line."""
    from nodeward.commands.documents import read_document  # imported here, so that other commands start without YAML

    document = read_document(file)
    if cluster not in (None, document.name):
        raise typer.BadParameter(f"{file} declares the cluster {document.name}", param_hint="--cluster")
    client = Client()
    declared = document.model_dump(mode="json")
    preview = client.dry_run.apply(declared, reason=reason, key=key)
    if _agreed(preview, manner):
        operation = client.apply(declared, allow_deletion=bool(preview.deletes_pools), reason=reason, key=key)
        see_through(client, operation, manner)


@pool_app.command()
@bundled
def add(
    *,
    pool: Pool,
    instance_type: Annotated[str, Option(metavar="TYPE", help="The provider's name for the kind of machine.")],
    size: Annotated[int, Option("--count", "--to", metavar="N", min=0)],
    min_count: Annotated[int | None, Option(metavar="N", min=0, help="Refuse to scale below this.")] = None,
    max_count: Annotated[int | None, Option(metavar="N", min=0, help="Refuse to scale above this.")] = None,
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Add a pool of new machines."""
    _reshape(
        cluster,
        manner,
        lambda it: it.add_pool(
            pool,
            instance_type=instance_type,
            count=size,
            min_count=min_count,
            max_count=max_count,
            reason=reason,
            key=key,
        ),
    )


@pool_app.command()
@bundled
def scale(
    *,
    pool: Pool,
    size: Annotated[int, Option("--to", metavar="N", min=0)],
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Change a pool's count. Broken nodes go first, then idle ones, then the newest."""
    _reshape(cluster, manner, lambda it: it.scale_pool(pool, size, reason=reason, key=key))


@pool_app.command("delete")
@bundled
def delete_pool(
    *, pool: Pool, reason: Reason = "", key: Key = None, cluster: ClusterName = None, manner: Manner
) -> None:
    """Drain and destroy all of a pool's machines."""
    _reshape(cluster, manner, lambda it: it.delete_pool(pool, reason=reason, key=key))


@cluster_app.command("delete")
@bundled
def delete_cluster(
    *,
    name: Annotated[str, Argument(metavar="NAME", autocompletion=completion.clusters)],
    destroy_workloads: Annotated[bool, Option("--destroy-workloads", help="Even if pods or jobs run there.")] = False,
    reason: Reason = "",
    key: Key = None,
    cluster: Annotated[str | None, Option("--cluster", hidden=True)] = None,
    manner: Manner,
) -> None:
    """Destroy all of a cluster's machines. Its events remain."""
    if cluster not in (None, name):
        raise typer.BadParameter(f"the cluster to delete is {name}", param_hint="--cluster")
    _reshape(
        name, manner, lambda it: it.delete_cluster(name, destroy_workloads=destroy_workloads, reason=reason, key=key)
    )


@app.command()
@bundled
def replace(
    *, node: NodeName, reason: Reason = "", key: Key = None, cluster: ClusterName = None, manner: Manner
) -> None:
    """Drain a node, have a new machine made, and then destroy the old one."""
    _reshape(cluster, manner, lambda it: it.replace(node, reason=reason, key=key))


@app.command()
@bundled
def forget(*, target: Target, reason: Reason = "", manner: Manner) -> None:
    """Drop the records of nodes that are gone. No machine is touched."""
    act("forget", target, manner, lambda it, names: it.forget(names, reason=reason))


@app.command()
def billing(cluster: ClusterName = None, as_json: Json = False) -> None:
    """Show billable nodes and node-hours, by pool and status."""
    found = Client(cluster=cluster).billing()
    if as_json:
        output.as_json(Page(items=found))
        return
    rows = [(each.pool, output.state(each.status), each.billable, f"{each.node_hours:,.2f}") for each in found]
    total = ("total", "", sum(each.billable for each in found), f"{sum(each.node_hours for each in found):,.2f}")
    output.table(["POOL", "STATUS", "BILLABLE", "NODE-HOURS"], [*rows, total])


def _reshape(cluster: str | None, manner: Manner, change: Callable[[Changes[Any]], Any]) -> None:
    """`change` is called twice: for the preview, and then for the real thing."""
    client = Client(cluster=cluster)
    if _agreed(change(client.dry_run), manner):
        see_through(client, change(client), manner)


def _agreed(preview: Preview, manner: Manner) -> bool:
    """Show what will change, and have any deletion confirmed. False for a dry run."""
    if manner.dry_run:
        show_preview(preview, as_json=manner.as_json)
        return False
    for change in () if manner.as_json else preview.changes:
        output.note(change)
    names = one_line(hostlist.compress(each.node for each in preview.nodes), 200)
    if preview.deletes_pools or (preview.kind == "delete" and preview.changes) or len(preview.nodes) > ASK_ABOVE:
        victims = f", destroying {count(len(preview.nodes), 'machine')} ({names})" if preview.nodes else ""
        confirm(" and ".join(preview.changes) + victims, yes=manner.yes)
    if names and not manner.as_json:
        output.note(f"to be destroyed: {names}")
    return True
