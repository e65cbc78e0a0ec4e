"""`evidence`: what a vendor asks for before an RMA, in one document."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, NodeName, Since
from nodeward.commands.hardware_history import Entry, Hardware
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.resources import AgentState
from nodeward_common.durations import format_duration
from nodeward_common.protocol.health import Finding, Gpu, Record, Status

app = typer.Typer()

_FROM_THE_NODE = (
    ("nvidia-bug-report.sh", "the driver's own dump; run it before any reset or reboot"),
    ("nvidia-smi -q", "every counter of every GPU"),
    ("dcgmi diag -r 3", "a stress test; drain the node first"),
    ("journalctl -k -b all", "the kernel log, of earlier boots too"),
    ("dmidecode -t system", "the chassis's maker, model and serial number"),
)


class Evidence(Record):
    cluster: str
    collected_at: datetime
    node: Hardware
    events: list[Entry]
    """Oldest first."""


@app.command()
def evidence(
    node: NodeName,
    file: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write it to this new file.")] = None,
    since: Since = None,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """Write what a vendor wants for an RMA: serials, faults, counters and the hardware's history."""
    client = Client(cluster=cluster)
    found = Hardware.of(client.node(node))
    events = [entry for event in client.events(node=node, since=since) if (entry := Entry.of(event))][::-1]
    collected = Evidence(cluster=client.cluster_name(), collected_at=datetime.now(UTC), node=found, events=events)
    write = output.as_json if as_json else _show
    if file is None:
        write(collected)
        return
    try:
        # Never over another: earlier evidence may hold a fault that a reboot has since wiped.
        with file.open("x", encoding="utf-8") as opened, contextlib.redirect_stdout(opened):
            write(collected)
    except OSError as error:
        raise Stop(Exit.BAD_INPUT, f"cannot write {file}: {error.strerror}") from None
    output.note(f"wrote the evidence for {found.name} to {file}")


def _show(collected: Evidence) -> None:
    node = collected.node
    output.line(f"Hardware evidence for {node.name}")
    output.line()
    output.table((), [(name, value) for name, value in _machine(collected) if value], indent=2)
    faults = [each for check in node.checks for each in check.findings if each.status in (Status.FAIL, Status.WARN)]
    for number, fault in enumerate(sorted(faults, key=lambda each: each.status is not Status.FAIL), 1):
        output.heading(f"Fault {number}: {fault.message}")
        output.table((), [(name, value) for name, value in _fault(fault, node) if value is not None], indent=2)
    output.heading("Checks")
    checks = [(check.name, output.state(check.status), check.message) for check in node.checks]
    output.table((), checks or [("none: no agent has reported",)], indent=2)
    if node.gpus:
        output.heading("GPUs")
        columns = ["INDEX", "PCI", "SERIAL", "UUID", "DRIVER", "VBIOS", "MODEL"]
        output.table(columns, ([getattr(gpu, name.lower()) for name in columns] for gpu in node.gpus), indent=2)
    if names := sorted({name for gpu in node.gpus for name in gpu.readings}):
        output.heading("Latest readings")
        rows = ([name, *(_reading(gpu, name) for gpu in node.gpus)] for name in names)
        output.table(["GPU", *(str(gpu.index) for gpu in node.gpus)], rows, indent=2)
    output.heading("History")
    history = [(_utc(each.time), each.message) for each in collected.events]
    output.table((), history or [("nothing is on record",)], indent=2)
    output.heading("Not in here: a vendor may also ask for these, run on the node")
    output.table((), _FROM_THE_NODE, indent=2)


def _machine(collected: Evidence) -> Iterator[tuple[str, output.Cell]]:
    node, agent = collected.node, collected.node.agent
    yield "collected", _utc(collected.collected_at)
    yield "cluster", collected.cluster
    yield "pool", node.pool
    yield "rack", node.rack
    yield "provider's id", node.machine_id
    yield from ((name.replace("_", " "), value) for name, value in node.identity.items())
    yield "boot id", node.boot_id
    yield "agent", agent.version and f"Nodeward {agent.version}"
    if agent.state in (AgentState.SILENT, AgentState.UNHEARD):
        age = (
            ""
            if agent.heard_seconds_ago is None
            else f", and was last heard {format_duration(agent.heard_seconds_ago)} ago"
        )
        yield "caution", f"what follows is from the agent's last report; it is {agent.state}{age}"


def _fault(fault: Finding, node: Hardware) -> Iterator[tuple[str, output.Cell]]:
    # Never by index: the others are renumbered when a GPU falls off the bus, and the wrong card would be sent back.
    gpu = next((each for each in node.gpus if each.uuid and each.uuid == fault.gpu_uuid), Gpu(index=-1))
    yield "kind", fault.kind if fault.code is None else f"{fault.kind} {fault.code}"
    yield "severity", "fatal" if fault.fatal else output.state(fault.status)
    yield "times seen", fault.count
    yield "GPU index", fault.gpu_index
    yield "model", gpu.model
    yield "serial", fault.gpu_serial or gpu.serial
    yield "UUID", fault.gpu_uuid
    yield "PCI address", fault.pci or gpu.pci


def _reading(gpu: Gpu, name: str) -> str | None:
    value = gpu.readings.get(name)
    return None if value is None else str(value)


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
