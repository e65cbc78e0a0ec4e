"""`policy replay`: what automation would have done. It needs no controller."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from nodeward.arguments.options import ClusterName, Json, seconds
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.durations import format_duration
from nodeward_common.text import count

if TYPE_CHECKING:
    from nodeward_controller.model.policy.replay import Outcome

app = typer.Typer(name="policy", help="Try a policy out.", no_args_is_help=True)


@app.command()
def replay(
    file: Annotated[Path, Argument(help="From `nodeward events --all --json`, or a fault trace.")],
    nodes: Annotated[
        int | None,
        Option(
            min=1,
            max=1_000_000,
            help="The cluster's size, for limits that are percentages. By default, the number of nodes in FILE.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        Option(
            help="Try the `automation` table of this controller config in place of the default policy. The mode "
            "observe is replayed as cordon."
        ),
    ] = None,
    reset_after: Annotated[
        float,
        Option(
            parser=seconds,
            metavar="1h",
            show_default="1h",
            help="How long a person takes to reset automation after it has tripped.",
        ),
    ] = 3600.0,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Run a history of faults through the policy, as if automation had been on."""
    # Imported here, so that other commands start without the controller's code.
    from nodeward.commands import histories
    from nodeward_controller.model.policy.replay import replay

    if reset_after < 1:
        raise Stop(Exit.BAD_INPUT, "--reset-after must be a second or more")
    outcome = replay(histories.read_history(file, nodes), histories.read_rules(config, cluster), reset_after)
    if outcome.unmatched_ends:
        ends = count(outcome.unmatched_ends, "`fault_end` record")
        output.note(f"{ends} matched no earlier fault of the same node and class; a fault with no end stays open")
    if as_json:
        print(json.dumps(dataclasses.asdict(outcome), indent=2))
    else:
        _show(outcome, reset_after)


def _show(outcome: "Outcome", reset_after: float) -> None:
    output.line(f"{count(outcome.faults, 'fault')} on {count(outcome.nodes, 'node')} over {outcome.days:g} days")
    output.line()
    held = f"{outcome.node_days_held:,.1f} node-days, {outcome.node_days_on_probation:,.1f} of them on probation"
    rows: list[tuple[output.Cell, ...]] = [
        ("acted on", outcome.acted_on, ""),
        (
            "not acted on",
            outcome.not_acted_on,
            "passed before it was confirmed, only observed, or never got its budget",
        ),
        ("held back by a budget", outcome.held_back, ""),
        (
            "fatal faults left open",
            outcome.fatal_left_open,
            "for some time, as a budget was spent" if outcome.fatal_left_open else "",
        ),
        ("drains", outcome.drains, "" if outcome.drains else "they need the mode `drain` or `repair`"),
        ("trips", outcome.trips, f"each reset after {format_duration(reset_after)}" if outcome.trips else ""),
        ("relapses caught in probation", outcome.relapses_caught, ""),
        ("most nodes held at once", outcome.most_held, ""),
        ("capacity lost", f"{outcome.capacity_lost_percent:.2f}%", held),
    ]
    output.table((), rows, indent=2)
