"""`report`: how reliable the fleet has been."""

import math
from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Csv, Json, PoolName, RackName, Until, one_format
from nodeward.terminal import output
from nodeward_common.api.reports import Durations, Reliability, ReliabilityReport
from nodeward_common.durations import format_duration

app = typer.Typer()

_FIGURES = (
    *("node_days", "availability", "faults", "faults_from_before", "faults_per_1000_node_days", "needed_person"),
    *("unplanned_gpu_hours", "planned_gpu_hours", "jobs_hit", "jobs_interrupted"),
)
_TIMES = [(name, part) for name in ("time_to_detect", "time_to_repair") for part in ("median", "p95")]
_CSV_COLUMNS = ("row", "since", "until", "pool", "cause", *_FIGURES, *(f"{name}_{part}" for name, part in _TIMES))


@app.command()
def report(
    since: Annotated[
        str | None, Option(metavar="TIME", show_default="7d", help="From then on, as in 30d or '1 Nov'.")
    ] = None,
    until: Until = None,
    pool: PoolName = None,
    rack: RackName = None,
    as_csv: Csv = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Show availability, faults, GPU-hours lost, jobs interrupted, and the worst nodes and GPUs."""
    one_format(csv=as_csv, json=as_json)
    found = Client(cluster=cluster).report(since=since, until=until, pool=pool, rack=rack)
    if as_json:
        output.as_json(found)
    elif as_csv:
        output.as_csv(_CSV_COLUMNS, ([row.get(name) for name in _CSV_COLUMNS] for row in _csv_rows(found)))
    else:
        _show(found)


def _show(found: ReliabilityReport) -> None:
    total = found.total
    subject = f"cluster {found.cluster}" + (f", rack {found.rack}" if found.rack else "")
    output.line(f"{subject}, from {output.when(found.since)} to {output.when(found.until)}")
    parts = [(each.pool or "(all)", each) for each in (found.pools if len(found.pools) == 1 else [*found.pools, total])]
    parts += [("(before)", found.previous)] if found.previous else []
    output.heading("Pools")
    columns = ["POOL", "NODE-DAYS", "AVAILABLE", "FAULTS", "PER-1000-DAYS", "DETECT", "REPAIR", "TO-A-PERSON"]
    output.table(columns, ((name, *_reliability(each)) for name, each in parts))
    if any(each.losses for _, each in parts):
        output.heading("GPU-hours and jobs")
        columns = ["POOL", "UNPLANNED", "PLANNED", "JOBS-HIT", "INTERRUPTED"]
        output.table(columns, ((name, *_costs(each)) for name, each in parts))
    if total.losses:
        output.heading("GPU-hours by cause")
        losses = (
            ("planned" if each.planned else "unplanned", _hours(each.gpu_hours), each.faults or None, each.cause)
            for each in total.losses
        )
        output.table(["KIND", "GPU-HOURS", "FAULTS", "CAUSE"], losses)
    _show_worst(total)
    if total.faults:
        output.note(
            "DETECT and REPAIR are median/p95" + "; (before) is the period of the same length" * bool(found.previous)
        )


def _show_worst(total: Reliability) -> None:
    if total.worst_nodes:
        output.heading("Worst nodes")
        nodes = (
            (it.node + " (gone)" * it.gone, it.pool, it.faults, format_duration(it.out_seconds), ",".join(it.checks))
            for it in total.worst_nodes
        )
        output.table(["NODE", "POOL", "FAULTS", "OUT", "CHECKS"], nodes)
    if total.worst_gpus:
        output.heading("Worst GPUs")
        gpus = ((it.serial, it.faults, ",".join(it.nodes), "; ".join(it.causes)) for it in total.worst_gpus)
        output.table(["SERIAL", "FAULTS", "NODES", "CAUSES"], gpus)


def _reliability(figures: Reliability) -> tuple[output.Cell, ...]:
    available, rate = figures.availability, figures.faults_per_1000_node_days
    return (
        None if figures.node_days is None else f"{figures.node_days:.2f}",
        None if available is None else percent(available),
        figures.faults,
        None if rate is None else f"{rate:.1f}",
        _typical(figures.time_to_detect),
        _typical(figures.time_to_repair),
        figures.needed_person,
    )


def _costs(figures: Reliability) -> tuple[output.Cell, ...]:
    return (
        _hours(figures.unplanned_gpu_hours),
        _hours(figures.planned_gpu_hours),
        figures.jobs_hit,
        figures.jobs_interrupted,
    )


def percent(share: float) -> str:
    """Rounded down, so that only a perfect record reads 100%."""
    return f"{math.floor(share * 10_000 + 1e-6) / 10_000:.2%}"


def _hours(hours: float | None) -> str | None:
    return None if hours is None else f"{hours:,.2f}"


def _typical(durations: Durations) -> str | None:
    if durations.median is None or durations.p95 is None:
        return None
    return f"{format_duration(durations.median)}/{format_duration(durations.p95)}"


def _csv_rows(found: ReliabilityReport) -> Iterator[dict[str, object]]:
    """One table, whose first column says what each row is about."""
    period = {"since": found.since, "until": found.until}
    for each in found.pools:
        yield {"row": "pool", **period, **_all_figures(each)}
    yield {"row": "total", **period, **_all_figures(found.total)}
    if found.previous:
        before = {"since": found.since - (found.until - found.since), "until": found.since}
        yield {"row": "previous", **before, **_all_figures(found.previous)}
    for each in found.pools:
        for loss in each.losses:
            hours = {"planned_gpu_hours" if loss.planned else "unplanned_gpu_hours": loss.gpu_hours}
            yield {"row": "cause", **period, "pool": each.pool, "cause": loss.cause, "faults": loss.faults, **hours}


def _all_figures(figures: Reliability) -> dict[str, object]:
    times = {f"{name}_{part}": getattr(getattr(figures, name), part) for name, part in _TIMES}
    return figures.model_dump(include={"pool", *_FIGURES}) | times
