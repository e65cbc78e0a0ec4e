"""`demo`: a whole Nodeward in one process."""

from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.arguments.options import Json
from nodeward.demo import control
from nodeward.demo.faults import FaultKind
from nodeward.terminal import output
from nodeward_common.runtime.local import DEFAULT_PORT

app = typer.Typer(name="demo")

Node = Annotated[str, Argument(metavar="NODE", help="The simulated node's name.")]
Port = Annotated[int, Option(min=1, max=65535, help="The demo's port on 127.0.0.1.")]


@app.callback(invoke_without_command=True)
def demo(context: typer.Context, port: Port = DEFAULT_PORT, as_json: Json = False) -> None:
    """Run a controller, a broker and a simulated fleet, until Ctrl-C."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"port": port, "as_json": as_json}}
        return
    from nodeward.demo.stage import run_demo  # imported here, so that other commands start without the controller

    run_demo(port, as_json=as_json)


@app.command()
def fault(
    node: Node,
    kind: Annotated[FaultKind, Argument(help="The fault to give it.")] = FaultKind.XID,
    port: Port = DEFAULT_PORT,
    as_json: Json = False,
) -> None:
    """Break a simulated node."""
    _show(control.send(port, control.Injection(node=node, fault=kind)), as_json=as_json)


@app.command()
def heal(node: Node, port: Port = DEFAULT_PORT, as_json: Json = False) -> None:
    """Mend and reboot a simulated node, as a person would."""
    _show(control.send(port, control.Injection(node=node, fault=None)), as_json=as_json)


def _show(reply: control.Reply, *, as_json: bool) -> None:
    output.outcome(reply, reply.message, in_json=as_json)
