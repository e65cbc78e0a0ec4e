"""`automation` and `check`: steering what the controller does unasked."""

from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.changes import Changes
from nodeward.api.client import Client
from nodeward.arguments.bundles import Manner, Target, bundled
from nodeward.arguments.options import ClusterName, Json, Reason, seconds
from nodeward.arguments.submit import act
from nodeward.terminal import output
from nodeward_common import hostlist
from nodeward_common.api.resources import Automation
from nodeward_common.durations import format_duration

automation = typer.Typer(name="automation", help="Show and steer automation.", no_args_is_help=True)
check = typer.Typer(name="check", help="Mute a bad check, or clear latched faults.", no_args_is_help=True)

CheckName = Annotated[str, Argument(metavar="CHECK")]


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


@check.command()
def mute(
    name: CheckName,
    duration: Annotated[float, Option("--for", parser=seconds, metavar="2h", help="How long.")],
    reason: Reason = "",
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Disregard a check on every node, for a time."""
    _show(Client(cluster=cluster).mute_check(name, duration, reason=reason), as_json=as_json)


@check.command()
def unmute(
    name: CheckName,
    reason: Reason = "",
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Heed a muted check again."""
    _show(Client(cluster=cluster).unmute_check(name, reason=reason), as_json=as_json)


@check.command()
@bundled
def clear(*, target: Target, reason: Reason = "", manner: Manner) -> None:
    """Have agents forget their latched faults, such as a fatal Xid."""
    act("clear", target, manner, partial(Changes.clear, reason=reason))


def _show(state: Automation, *, as_json: bool) -> None:
    if as_json:
        output.as_json(state)
        return
    configured = "" if state.mode is state.configured_mode else f" (the config says {state.configured_mode})"
    facts = [
        ("state", state.message),
        ("mode", f"{state.mode}{configured}"),
        ("new holds", f"{state.new_holds} of {state.new_holds_limit} in {format_duration(state.window_seconds)}"),
    ]
    if state.waiting:
        facts.append(("waiting", hostlist.compress(state.waiting)))
    for each in state.mutes:
        why = f": {each.reason}" if each.reason else ""
        facts.append(("muted", f"{each.check}, by {each.actor} for {format_duration(each.expires_in_seconds)}{why}"))
    output.table((), facts)
    output.line()
    output.table(["POOL", "MODE", "HELD", "LIMIT"], ((x.pool, x.mode, x.held, x.limit) for x in state.pools))
