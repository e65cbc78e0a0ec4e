"""`automation` and `check`: steering what the controller does unasked."""

from functools import partial
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from nodeward.api.changes import Changes
from nodeward.api.client import Client
from nodeward.arguments.bundles import Manner, Target, bundled
from nodeward.arguments.options import ClusterName, Json, Nodes, PoolName, RackName, Reason, read_nodes, seconds
from nodeward.arguments.submit import act
from nodeward.terminal import mutes, output
from nodeward_common import hostlist
from nodeward_common.api.resources import Automation
from nodeward_common.durations import format_duration
from nodeward_common.text import one_line

automation = typer.Typer(name="automation", help="Show and steer automation.", no_args_is_help=True)
check = typer.Typer(name="check", help="Set, mute or clear a check.", no_args_is_help=True)

CheckName = Annotated[str, Argument(metavar="CHECK", help="The check's name.")]
Code = Annotated[int | None, Option(min=0, metavar="N", help="Only findings with this code, such as an Xid.")]


@automation.command()
def status(cluster: ClusterName = None, as_json: Json = False) -> None:
    """Show the mode, the budgets, and what is muted."""
    _show(Client(cluster=cluster).automation(), as_json=as_json)


@automation.command()
def reset(reason: Reason = "", cluster: ClusterName = None, as_json: Json = False) -> None:
    """Let automation go on after a trip."""
    _show(Client(cluster=cluster).reset_automation(reason=reason), as_json=as_json)


@automation.command()
def set_mode(
    mode: Annotated[str, Argument(help="observe, cordon, drain or repair; or config, for the config file's.")],
    reason: Reason = "",
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Set the cluster's mode. No override of a pool or check goes beyond it."""
    _show(Client(cluster=cluster).set_automation_mode(mode, reason=reason), as_json=as_json)


@check.command("set")
@bundled
def set_result(
    *,
    target: Target,
    name: CheckName,
    status: Annotated[Literal["ok", "warn", "fail"], Option("--status", help="The result.")],
    message: Annotated[str, Option("--message", "-m", metavar="TEXT", help="What was found.")] = "",
    ttl: Annotated[
        float | None, Option("--ttl", parser=seconds, metavar="1h", help="After this long, the result is unknown.")
    ] = None,
    reason: Annotated[str, Option("--reason", hidden=True)] = "",
    as_json: Json = False,
) -> None:
    """Report the result of a check of your own. Automation acts on it as on any other."""
    client = Client(cluster=target.cluster)
    done = client.set_check(
        read_nodes(target.nodes), name, status, message=message or reason, ttl=ttl, **_selectors(target)
    )
    lasting = "" if ttl is None else f", for {format_duration(ttl)}"
    sentence = f"set {name} to {status} on {_short_list(done.nodes)}{lasting}"
    output.outcome(done, sentence, in_json=as_json)


@check.command()
@bundled
def unset(*, target: Target, name: CheckName, reason: Reason = "", as_json: Json = False) -> None:
    """Remove a result that was set, or an outside signal that has become unknown."""
    client = Client(cluster=target.cluster)
    done = client.unset_check(read_nodes(target.nodes), name, reason=reason, **_selectors(target))
    sentence = f"removed {name} from {_short_list(done.nodes)}"
    output.outcome(done, sentence, in_json=as_json)


@check.command()
def mute(
    name: CheckName,
    duration: Annotated[float, Option("--for", parser=seconds, metavar="2h", help="How long the mute lasts.")],
    nodes: Nodes = None,
    pool: PoolName = None,
    rack: RackName = None,
    code: Code = None,
    fatal: Annotated[
        bool, Option("--fatal", help="Also disregard its fatal findings, which a mute otherwise leaves in force.")
    ] = False,
    reason: Reason = "",
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Disregard a check for a time: everywhere, or on some nodes, in a pool or for one code.

    A pool's mute also covers the nodes that join it later. With `--code`, the check still fails for any other finding.
    """
    state = Client(cluster=cluster).mute_check(
        name, duration, nodes=read_nodes(nodes), pool=pool, rack=rack, code=code, fatal=fatal, reason=reason
    )
    _show(state, as_json=as_json)
    if not fatal:
        output.note("this mute spares fatal findings, which still count; to cover them too, add --fatal")


@check.command()
def unmute(
    name: CheckName,
    nodes: Nodes = None,
    pool: PoolName = None,
    rack: RackName = None,
    code: Code = None,
    reason: Reason = "",
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Lift every mute of a check, or the one with just these nodes, pool and code."""
    state = Client(cluster=cluster).unmute_check(
        name, nodes=read_nodes(nodes), pool=pool, rack=rack, code=code, reason=reason
    )
    _show(state, as_json=as_json)


@check.command()
@bundled
def clear(*, target: Target, reason: Reason = "", manner: Manner) -> None:
    """Have agents forget their latched faults, such as a fatal Xid."""
    act("clear", target, manner, partial(Changes.clear, reason=reason))


def _short_list(nodes: list[str]) -> str:
    return one_line(hostlist.compress(nodes), 200)


def _show(state: Automation, *, as_json: bool) -> None:
    if as_json:
        output.as_json(state)
        return
    configured = "" if state.mode is state.configured_mode else f" (the config says {state.configured_mode})"
    budget = f"of {state.new_holds_limit} in {format_duration(state.window_seconds)}"
    facts = [
        ("state", state.message),
        ("mode", f"{state.mode}{configured}"),
        ("new holds", f"{state.new_holds} {budget}"),
        ("new fatal holds", f"{state.new_fatal_holds} {budget}"),
    ]
    if state.waiting:
        facts.append(("waiting", hostlist.compress(state.waiting)))
    output.table((), [*facts, *mutes.rows(state.mutes)])
    output.line()
    rows = ((each.pool, each.mode, each.held, each.limit, each.fatal_limit) for each in state.pools)
    output.table(["POOL", "MODE", "HELD", "LIMIT", "FATAL-LIMIT"], rows)


def _selectors(target: Target) -> dict[str, str | None]:
    """They go to the controller as they are, since a reporter cannot list nodes."""
    return {"pool": target.pool, "rack": target.rack, "selector": target.labels}
