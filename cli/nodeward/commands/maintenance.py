"""`repair` and `roll`: work on nodes that are taken out of service for it."""

from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, get_args

import typer
from typer import Option

from nodeward.api.changes import Changes, times_ahead
from nodeward.api.client import Client
from nodeward.arguments.bundles import Evictions, Manner, Target, bundled
from nodeward.arguments.options import Reason, seconds
from nodeward.arguments.submit import act, begin, see_through
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.orders import Expectation, Rung
from nodeward_common.text import some

app = typer.Typer()


@app.command()
@bundled
def repair(
    *,
    target: Target,
    rung: Annotated[Rung | None, Option(help="Begin with this one, whatever the checks say.")] = None,
    evictions: Evictions,
    reason: Reason = "",
    manner: Manner,
) -> None:
    """Mend nodes rung by rung, validate them, and return them after probation."""
    act("repair", target, manner, partial(Changes.repair, rung=rung, reason=reason, **asdict(evictions)))


@app.command()
@bundled
def roll(
    *,
    target: Target,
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
    skip_if_met: Annotated[bool, Option("--skip-if-met", help="Pass over nodes that already meet --expect.")] = False,
    no_validate: Annotated[bool, Option("--no-validate", help="Return nodes without running `validate`.")] = False,
    evictions: Evictions,
    wait_for_jobs: Annotated[
        bool, Option("--wait-for-jobs", help="Let the pods of Jobs finish, which is the default.")
    ] = False,
    ignore_windows: Annotated[bool, Option("--ignore-windows", help="Do not wait for a maintenance window.")] = False,
    restart: Annotated[bool, Option("--restart", help="Do again the nodes that a stopped roll has done.")] = False,
    at: Annotated[str | None, Option(metavar="TIME", help="Begin then, as in 'sat 06:00'.")] = None,
    reason: Reason = "",
    manner: Manner,
) -> None:
    """Take nodes through maintenance a few at a time: drain, work, check, release. Run it again to resume."""
    from nodeward.commands.roll_worker import Command, attend  # its threads and processes would slow every other start

    if (command is None) == (action is None):
        raise Stop(Exit.BAD_INPUT, "give either --exec COMMAND or --action NAME")
    if command is not None and manner.no_wait:
        raise Stop(Exit.BAD_INPUT, "--exec runs its command here, so it cannot go with --no-wait")
    if wait_for_jobs and evictions.evict_jobs:
        raise Stop(Exit.BAD_INPUT, "--wait-for-jobs and --evict-jobs do not go together; choose one")
    expected = dict(map(_expectation, expect or ()))
    if skip_if_met and not expected.keys() - {"boot"}:
        raise Stop(Exit.BAD_INPUT, "--skip-if-met needs an --expect other than boot=new")
    work = None if command is None else Command.parse(command, deadline)
    order = {
        "reason": reason,
        "action": action,
        "command": work and work.name,
        "max_unavailable": _node_limit(max_unavailable),
        "canary": canary,
        "max_failures": max_failures,
        "expect": expected,
        "deadline": deadline,
        "settle": settle,
        "skip_if_met": skip_if_met,
        "skip_validation": no_validate,
        **asdict(evictions),
        "wait_for_jobs": wait_for_jobs,
        "ignore_windows": ignore_windows,
        "restart": restart,
        "at": times_ahead(at)[0],
    }

    def change(changes: Changes[Any], nodes: list[str], /, *, if_digest: str | None) -> Any:
        return changes.order("roll", nodes, None, if_digest, **order)

    client = Client(cluster=target.cluster)
    operation = begin(client, "roll", target, manner, change)
    if operation and work:
        attend(client, operation, work, manner.timeout, as_json=manner.as_json)
    elif operation:
        see_through(client, operation, manner)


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
