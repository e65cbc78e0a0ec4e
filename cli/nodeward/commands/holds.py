"""Commands about holds: cordon, uncordon, drain and holds."""

import shlex
from collections import defaultdict
from functools import partial
from typing import Annotated

import typer
from typer import Option

from nodeward.api.changes import Changes, times_ahead
from nodeward.api.client import Client
from nodeward.arguments.bundles import Manner, Target, bundled
from nodeward.arguments.options import (
    ClusterName,
    Csv,
    DeleteEmptyDirData,
    ExpiresIn,
    Force,
    HoldName,
    Json,
    Reason,
    Requeue,
    WaitForJobs,
    Watch,
    aimed,
    one_format,
    seconds,
)
from nodeward.arguments.submit import act
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward.terminal.watch import present
from nodeward_common import hostlist
from nodeward_common.api.resources import Hold, Operation, Page
from nodeward_common.durations import format_duration
from nodeward_common.text import one_line, some

app = typer.Typer()
holds_app = typer.Typer(name="holds")


@app.command()
@bundled
def cordon(
    *, target: Target, reason: Reason = "", hold: HoldName = None, expires_in: ExpiresIn = None, manner: Manner
) -> None:
    """Keep new work off nodes.

    It places a hold, which is a cordon with a name, an owner and a reason. A node stays cordoned while it has a hold.
    """
    act("cordon", target, manner, partial(Changes.cordon, reason=reason, hold=hold, expires_in=expires_in))


@app.command()
@bundled
def uncordon(
    *,
    target: Target,
    reason: Reason = "",
    hold: HoldName = None,
    external: Annotated[
        bool, Option("--external", help="Also lift a cordon or a Slurm drain that was made outside Nodeward.")
    ] = False,
    no_validate: Annotated[
        bool,
        Option(
            "--no-validate",
            help="Release a node whose GPUs changed under the hold without running `validate` and the tests that are "
            "due.",
        ),
    ] = False,
    manner: Manner,
) -> None:
    """Release your hold, or the one that --hold names, and cancel its drain.

    `--hold` releases that hold whoever placed it. If a node stays cordoned, the command prints how to release its other
    holds, and exits 3.
    """
    release = partial(Changes.uncordon, reason=reason, hold=hold, external=external, skip_validation=no_validate)
    operation = act("uncordon", target, manner, release)
    if not operation or not operation.still_held:
        return
    if len(operation.nodes) > 1:
        for node, holders in operation.still_held.items():
            output.note(one_line(f"{node} stays closed: {'; '.join(holders)}"))
    if hold is None:
        raise Stop(Exit.REFUSED, _how_to_open(operation, target.cluster))


def _how_to_open(operation: Operation, cluster: str | None) -> str:
    holders: defaultdict[str, list[str]] = defaultdict(list)
    closed = Client(cluster=cluster).node_summaries(operation.still_held)
    for hold in (hold for node in closed for hold in node.holds):
        holders[f"--hold {hold.name}"].append(hold.node)
    if outside := [node.name for node in closed if any(view.outside_cordon for view in node.schedulers)]:
        holders["--external"] = outside  # last, as it exits 3 while a hold is left
    if not holders:  # no uncordon lifts the taint of an untested node
        return aimed(f"for what opens it: nodeward explain {closed[0].name}", cluster)
    commands = (f"nodeward uncordon {shlex.quote(hostlist.compress(nodes))} {flag}" for flag, nodes in holders.items())
    return f"to release what is left, run {some(f'`{aimed(command, cluster)}`' for command in commands)}"


@app.command()
@bundled
def drain(
    *,
    target: Target,
    reason: Reason = "",
    hold: HoldName = None,
    expires_in: ExpiresIn = None,
    force: Force = False,
    delete_emptydir_data: DeleteEmptyDirData = False,
    grace_period: Annotated[
        float | None,
        Option(
            parser=seconds,
            metavar="30s",
            help="Use this in place of each pod's own grace period. It must be at least 1s.",
        ),
    ] = None,
    pod_selector: Annotated[
        str | None, Option(metavar="LABELS", help="Evict and wait for only the pods with these labels.")
    ] = None,
    wait_for_jobs: WaitForJobs = False,
    requeue: Requeue = False,
    deadline: Annotated[
        float | None,
        Option(parser=seconds, metavar="2h", help="Fail the drain if it is not done after this long. The hold stays."),
    ] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="Have them empty by then, as in 'sat 06:00'.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="With --at: release them then.")] = None,
    lead: Annotated[
        float | None, Option(parser=seconds, metavar="4h", help="With --at: cordon them this long before.")
    ] = None,
    manner: Manner,
) -> None:
    """Cordon nodes, evict their pods and let their jobs finish: now, or by a set time.

    The hold stays after the drain, until you release it. A dry run lists what would be evicted, be waited for, block
    the drain or stay.
    """
    if at is None and (until, lead) != (None, None):
        raise Stop(Exit.BAD_INPUT, "--until and --lead need --at")
    if at is not None and expires_in is not None:
        raise Stop(Exit.BAD_INPUT, "with --at, give --until in place of --expires-in")
    at, until = times_ahead(at, until)  # once, so that `2h` is the same in the question and in the order
    act(
        "drain",
        target,
        manner,
        partial(
            Changes.drain,
            reason=reason,
            hold=hold,
            expires_in=expires_in,
            force=force,
            delete_emptydir_data=delete_emptydir_data,
            grace_period=grace_period,
            pod_selector=pod_selector,
            wait_for_jobs=wait_for_jobs,
            requeue=requeue,
            deadline=deadline,
            at=at,
            until=until,
            lead=lead,
        ),
    )


@holds_app.callback(invoke_without_command=True)
def holds(
    context: typer.Context,
    as_csv: Csv = False,
    watch: Watch = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List holds, with the GPU-hours that they idle.

    A hold that has expired but cannot be released yet is shown as `overdue`, with the cause.
    """
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"cluster": cluster, "as_json": as_json}}
        return
    one_format(csv=as_csv, json=as_json)
    client = Client(cluster=cluster)
    present(lambda: Page(items=client.holds()), _export if as_csv else _show, as_json=as_json, watch=watch)


def _show(page: Page[Hold]) -> None:
    if not page.items:
        output.note("no node is held")
        return
    rows = (
        (
            hold.node,
            hold.name,
            hold.actor,
            format_duration(hold.age_seconds),
            _expiry(hold),
            f"{hold.idle_gpu_hours:.1f}",
            f"{hold.reason} (it stays as {hold.overdue})".lstrip() if hold.overdue else output.quote(hold.reason),
        )
        for hold in page.items
    )
    output.table(["NODE", "HOLD", "ACTOR", "AGE", "EXPIRES", "GPU-HOURS", "REASON"], rows)


def _expiry(hold: Hold) -> output.Cell:
    if hold.overdue:
        return output.state("overdue")
    return None if hold.expires_in_seconds is None else format_duration(hold.expires_in_seconds)


def _export(page: Page[Hold]) -> None:
    fields = (
        "node",
        "name",
        "actor",
        "automatic",
        "since",
        "expires_in_seconds",
        "idle_gpu_hours",
        "reason",
        "overdue",
    )
    output.as_csv(fields, ([getattr(hold, field) for field in fields] for hold in page.items))


@holds_app.command()
@bundled
def adopt(*, target: Target, reason: Reason = "", hold: HoldName = None, manner: Manner) -> None:
    """Make an automatic hold yours, for an RMA say, which frees its slot in the budget.

    The node stays cordoned throughout, and a drain that is evicting goes on as yours.
    """
    act("adopt", target, manner, partial(Changes.adopt, reason=reason, hold=hold))
