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
    rung: Annotated[Rung | None, Option(help="Begin with this repair step, whatever the checks say.")] = None,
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
        str | None,
        Option(
            "--exec",
            metavar="COMMAND",
            help="Run this command on your machine for each node, with no shell. {node} stands for the node's name. "
            "The CLI must keep running. After a crash the command runs again, so make it safe to repeat.",
        ),
    ] = None,
    action: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="In place of --exec, have each node's agent run this entry of its [actions]. The CLI need not keep "
            "running. After a crash the action is not run again, and the node fails.",
        ),
    ] = None,
    max_unavailable: Annotated[
        str,
        Option(
            metavar="N|10%",
            help="Take no further node while this many of its pools' nodes are not running, for any cause.",
        ),
    ] = "1",
    canary: Annotated[
        int,
        Option(
            min=0,
            metavar="N",
            help="This many nodes must succeed before the rest begin. If one of them fails, the roll stops.",
        ),
    ] = 0,
    max_failures: Annotated[int, Option(min=0, metavar="N", help="Stop when more nodes than this have failed.")] = 0,
    expect: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="What a node must report after the work, such as gpu.driver=570.86.15. The keys are gpu.driver, "
            "gpu.vbios, gpu.count and agent.version, and boot=new expects a reboot. Repeat it for several.",
        ),
    ] = None,
    deadline: Annotated[
        float,
        Option(
            parser=seconds,
            metavar="1h",
            show_default="1h",
            help="How long one node's work may take, and then how long its return may take.",
        ),
    ] = 3600.0,
    settle: Annotated[
        float,
        Option(
            parser=seconds, metavar="5m", show_default="5m", help="How long a check may go on failing after the work."
        ),
    ] = 300.0,
    skip_if_met: Annotated[
        bool, Option("--skip-if-met", help="Pass over the nodes that already meet --expect, and count them as done.")
    ] = False,
    no_validate: Annotated[
        bool, Option("--no-validate", help="Return nodes without running `validate` and the tests that are due.")
    ] = False,
    evictions: Evictions,
    wait_for_jobs: Annotated[
        bool,
        Option(
            "--wait-for-jobs",
            help="Let the pods of Jobs finish. That is the default, unless the config's `automation.drain` evicts "
            "them.",
        ),
    ] = False,
    ignore_windows: Annotated[bool, Option("--ignore-windows", help="Do not wait for a maintenance window.")] = False,
    restart: Annotated[
        bool, Option("--restart", help="Also take the nodes that a stopped roll has already done.")
    ] = False,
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
