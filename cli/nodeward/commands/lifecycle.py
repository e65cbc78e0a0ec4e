"""Commands that make, size and delete clusters and pools."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nodeward.api.changes import Changes
from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.bundles import Evictions, Manner, Target, bundled
from nodeward.arguments.options import ClusterName, Json, NodeName, Reason
from nodeward.arguments.submit import ASK_ABOVE, Change, Question, act, nodes_of, see_through, submit
from nodeward.terminal import output
from nodeward_common.api.resources import Page, Preview
from nodeward_common.text import count

app = typer.Typer()
pool_app = typer.Typer(name="pool", help="Add, scale and delete pools.", no_args_is_help=True)
cluster_app = typer.Typer(name="cluster", help="Delete a cluster.", no_args_is_help=True)

Pool = Annotated[str, Argument(metavar="POOL", help="The pool's name.", autocompletion=completion.pools)]
Key = Annotated[
    str | None, Option("--idempotency-key", metavar="KEY", help="Asking again with this key gives the same operation.")
]


@app.command()
@bundled
def apply(
    *,
    file: Annotated[
        Path,
        Option(
            "-f", "--file", metavar="FILE", help="The cluster's document, in YAML or JSON, or - for standard input."
        ),
    ],
    evictions: Evictions,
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
    declared = document.model_dump(mode="json")

    def change(changes: Changes[Any], /, *, if_digest: str | None) -> Any:
        agreed = manner.yes or if_digest is not None
        return changes.apply(
            declared, allow_deletion=agreed, reason=reason, key=key, if_digest=if_digest, **asdict(evictions)
        )

    _reshape(None, manner, change)


@pool_app.command()
@bundled
def add(
    *,
    pool: Pool,
    instance_type: Annotated[str, Option(metavar="TYPE", help="The provider's name for the kind of machine.")],
    size: Annotated[int, Option("--count", "--to", metavar="N", min=0, help="How many machines to make.")],
    min_count: Annotated[int | None, Option(metavar="N", min=0, help="Refuse to scale below this.")] = None,
    max_count: Annotated[int | None, Option(metavar="N", min=0, help="Refuse to scale above this.")] = None,
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Add a pool of new machines.

    An existing cluster can take one too, if its config names a provider.
    """
    _reshape(
        cluster,
        manner,
        partial(
            Changes.add_pool,
            name=pool,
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
    size: Annotated[int, Option("--to", metavar="N", min=0, help="How many machines the pool should have.")],
    evictions: Evictions,
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Change a pool's count. Broken nodes go first, then idle ones, then the newest."""
    _reshape(
        cluster, manner, partial(Changes.scale_pool, name=pool, count=size, reason=reason, key=key, **asdict(evictions))
    )


@pool_app.command("delete")
@bundled
def delete_pool(
    *,
    pool: Pool,
    evictions: Evictions,
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Drain and destroy all of a pool's machines."""
    _reshape(cluster, manner, partial(Changes.delete_pool, name=pool, reason=reason, key=key, **asdict(evictions)))


@cluster_app.command("delete")
@bundled
def delete_cluster(
    *,
    name: Annotated[str, Argument(metavar="NAME", help="The cluster's name.", autocompletion=completion.clusters)],
    destroy_workloads: Annotated[
        bool, Option("--destroy-workloads", help="Destroy the machines even if pods or jobs run there.")
    ] = False,
    reason: Reason = "",
    key: Key = None,
    cluster: Annotated[str | None, Option("--cluster", hidden=True)] = None,
    manner: Manner,
) -> None:
    """Destroy all of a cluster's machines. Its events remain."""
    if cluster not in (None, name):
        raise typer.BadParameter(f"the cluster to delete is {name}", param_hint="--cluster")
    _reshape(
        name,
        manner,
        partial(Changes.delete_cluster, name=name, destroy_workloads=destroy_workloads, reason=reason, key=key),
    )


@app.command()
@bundled
def replace(
    *,
    node: NodeName,
    evictions: Evictions,
    reason: Reason = "",
    key: Key = None,
    cluster: ClusterName = None,
    manner: Manner,
) -> None:
    """Drain a node, have a new machine made, and then destroy the old one."""
    _reshape(cluster, manner, partial(Changes.replace, node=node, reason=reason, key=key, **asdict(evictions)))


@app.command()
@bundled
def forget(*, target: Target, reason: Reason = "", manner: Manner) -> None:
    """Drop the records of nodes that are gone. No machine is touched.

    A node is gone when no scheduler lists it and no agent reports for it. A retired node is forgotten too, if you name
    it.
    """
    act("forget", target, manner, partial(Changes.forget, reason=reason))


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


def _reshape(cluster: str | None, manner: Manner, change: Change) -> None:
    client = Client(cluster=cluster)
    if operation := submit(client, manner, change, Question(_action, _is_grave)):
        see_through(client, operation, manner)


def _is_grave(preview: Preview) -> bool:
    deletes_cluster = preview.kind == "delete" and bool(preview.changes)
    return deletes_cluster or bool(preview.deletes_pools) or len(preview.nodes) > ASK_ABOVE


def _action(preview: Preview) -> str:
    victims = f", destroying {count(len(preview.nodes), 'machine')} ({nodes_of(preview)})" if preview.nodes else ""
    return (" and ".join(preview.changes) or "go ahead") + victims
