"""`repair`, `roll` and `report`."""

from typing import Annotated, get_args

import typer
from typer import Option

from nodeward import output
from nodeward.acting import ASK_ABOVE, Manner, Target, act, confirm
from nodeward.client import Client
from nodeward.exits import Exit, Stop
from nodeward.options import (
    ClusterName,
    DryRun,
    Json,
    Labels,
    Nodes,
    NoWait,
    PoolName,
    Reason,
    Timeout,
    Yes,
    seconds,
)
from nodeward_common.durations import format_duration
from nodeward_common.orders import Expectation, Rung
from nodeward_common.reports import Durations, Reliability
from nodeward_common.text import count, some

app = typer.Typer()


@app.command()
def repair(
    nodes: Nodes = None,
    pool: PoolName = None,
    labels: Labels = None,
    rung: Annotated[Rung | None, Option(help="Begin with this one, whatever the checks say.")] = None,
    reason: Reason = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = None,
    no_wait: NoWait = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Mend nodes rung by rung, validate them, and return them after probation."""
    target, manner = Target(cluster, nodes, pool, labels), Manner(dry_run, yes, timeout, no_wait, as_json)
    act("repair", target, manner, reason=reason, rung=rung)


@app.command()
def roll(
    nodes: Nodes = None,
    pool: PoolName = None,
    labels: Labels = None,
    command: Annotated[
        str | None, Option("--exec", metavar="COMMAND", help="Run here for each node, with no shell. {node} names it.")
    ] = None,
    action: Annotated[str | None, Option(metavar="NAME", help="Or run one of each agent's [actions].")] = None,
    max_unavailable: Annotated[str, Option(metavar="N|10%", help="Nodes that are already out count.")] = "1",
    canary: Annotated[int, Option(min=0, metavar="N", help="So many must succeed before the rest begin.")] = 0,
    max_failures: Annotated[int, Option(min=0, metavar="N", help="Stop when more nodes than this have failed.")] = 0,
    expect: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Such as gpu.driver=570.86.15, or boot=new.")
    ] = None,
    deadline: Annotated[
        float,
        Option(parser=seconds, metavar="1h", show_default="1h", help="For a node's work, and again for its return."),
    ] = 3600.0,
    settle: Annotated[
        float, Option(parser=seconds, metavar="5m", show_default="5m", help="How long a check may fail after the work.")
    ] = 300.0,
    force: Annotated[bool, Option("--force", help="Also evict pods that nothing will recreate.")] = False,
    requeue: Annotated[bool, Option("--requeue", help="Requeue the Slurm jobs that can be.")] = False,
    wait_for_jobs: Annotated[bool, Option("--wait-for-jobs", help="Let the pods of Jobs finish.")] = False,
    ignore_windows: Annotated[bool, Option("--ignore-windows", help="Do not wait for a maintenance window.")] = False,
    restart: Annotated[bool, Option("--restart", help="Do again the nodes that a stopped roll has done.")] = False,
    reason: Reason = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    timeout: Timeout = None,
    no_wait: NoWait = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Take nodes through maintenance a few at a time: drain, work, check, release. Run it again to resume."""
    from nodeward.rolling import Command, attend  # its threads and processes would slow every other start

    if (command is None) == (action is None):
        raise Stop(Exit.BAD_INPUT, "give either --exec COMMAND or --action NAME")
    if command is not None and no_wait:
        raise Stop(Exit.BAD_INPUT, "--exec runs its command here, so it cannot go with --no-wait")
    work = None if command is None else Command.parse(command, deadline)
    order = {
        "reason": reason,
        "action": action,
        "command": work and work.name,
        "max_unavailable": _node_limit(max_unavailable),
        "canary": canary,
        "max_failures": max_failures,
        "expect": dict(map(_expectation, expect or ())),
        "deadline": deadline,
        "settle": settle,
        "force": force,
        "requeue": requeue,
        "wait_for_jobs": wait_for_jobs,
        "ignore_windows": ignore_windows,
        "restart": restart,
    }
    target, manner = Target(cluster, nodes, pool, labels), Manner(dry_run, yes, timeout, no_wait, as_json)
    if work is None or dry_run:
        act("roll", target, manner, **order)
        return
    client = Client(cluster=cluster)
    names = target.names(client)
    if len(names) > ASK_ABOVE:
        confirm(f"roll {count(len(names), 'node')} of {client.cluster_name()}", yes=yes)
    attend(client, client.order("roll", names, None, **order), work, timeout, as_json=as_json)


def _node_limit(text: str) -> int | str:
    number = text.strip().removesuffix("%").strip()
    if not (number.isascii() and number.isdecimal() and 0 < int(number[:9]) <= (100 if "%" in text else 100_000)):
        raise Stop(
            Exit.BAD_INPUT, f"--max-unavailable must be a number from 1, or a percentage such as 10%, not {text!r}"
        )
    return f"{int(number)}%" if "%" in text else int(number)


def _expectation(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if key not in get_args(Expectation) or not value:
        raise Stop(
            Exit.BAD_INPUT, f"--expect takes KEY=VALUE, where KEY is one of {some(get_args(Expectation))}; not {text!r}"
        )
    return key, value


@app.command()
def report(
    since: Annotated[float, Option(parser=seconds, metavar="7d", show_default="7d", help="How far back.")] = 7
    * 86400.0,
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
