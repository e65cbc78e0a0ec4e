"""`report`: how reliable the fleet has been."""

from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, PoolName, seconds
from nodeward.terminal import output
from nodeward_common.api.reports import Durations, Reliability
from nodeward_common.durations import format_duration

app = typer.Typer()

_WEEK = 7 * 86400.0


@app.command()
def report(
    since: Annotated[float, Option(parser=seconds, metavar="7d", show_default="7d", help="How far back.")] = _WEEK,
    pool: PoolName = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Show availability, faults, time to detect, time to repair and the worst nodes, for each pool."""
    found = Client(cluster=cluster).report(since=since, pool=pool)
    if as_json:
        output.as_json(found)
        return
    output.line(f"cluster {found.cluster}, from {output.when(found.since)} to {output.when(found.until)}")
    output.heading("Pools")
    columns = ["POOL", "NODE-DAYS", "AVAILABLE", "FAULTS", "PER-1000-DAYS", "DETECT", "REPAIR", "TO-A-PERSON"]
    output.table(columns, map(_row, found.pools if len(found.pools) == 1 else [*found.pools, found.total]))
    if worst := found.total.worst_nodes:
        output.note("DETECT and REPAIR are median/p95")
        output.heading("Worst nodes")
        rows = (
            (each.node, each.pool, each.faults, format_duration(each.out_seconds), ",".join(each.checks))
            for each in worst
        )
        output.table(["NODE", "POOL", "FAULTS", "OUT", "CHECKS"], rows)


def _row(figures: Reliability) -> tuple[output.Cell, ...]:
    available, rate = figures.availability, figures.faults_per_1000_node_days
    return (
        figures.pool or "(all)",
        f"{figures.node_days:.2f}",
        None if available is None else f"{available:.2%}",
        figures.faults,
        None if rate is None else f"{rate:.1f}",
        _typical(figures.time_to_detect),
        _typical(figures.time_to_repair),
        figures.needed_person,
    )


def _typical(durations: Durations) -> str | None:
    if durations.median is None or durations.p95 is None:
        return None
    return f"{format_duration(durations.median)}/{format_duration(durations.p95)}"
