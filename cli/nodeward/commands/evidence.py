"""`evidence`: what a vendor asks for before an RMA, in one document."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Json, NodeName, Since
from nodeward.commands.hardware_history import Entry, Hardware, HardwareIncident
from nodeward.errors import NotFound
from nodeward.terminal import output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common.api.incidents import FaultyGpu
from nodeward_common.api.resources import AgentState
from nodeward_common.durations import format_duration
from nodeward_common.pci import pci_slot
from nodeward_common.protocol.health import Finding, Gpu, Record, Status

app = typer.Typer()

_Fact = tuple[str, output.Cell]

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
    name: str
    node: Hardware | None
    """Null once it is gone."""
    incidents: list[HardwareIncident]
    """The node's own, and those that its GPUs have had elsewhere. Newest first."""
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
    collected, files = _gather(client, node, since)
    write = output.as_json if as_json else _show
    if file is None:
        write(collected)
    else:
        try:
            with file.open("x", encoding="utf-8") as opened, contextlib.redirect_stdout(opened):
                write(collected)
        except OSError as error:
            raise Stop(Exit.BAD_INPUT, f"cannot write {file}: {error.strerror}") from None
        output.note(f"wrote the evidence for {collected.name} to {file}")
    for each in files:
        output.note(each)


def _gather(client: Client, name: str, since: datetime | None) -> tuple[Evidence, list[str]]:
    """Also says where `collect` has left its files, which is for the person and not for the vendor."""
    try:
        node: Hardware | None = Hardware.of(client.node(name))
    except NotFound:
        if not any(client.incidents(name, limit=1)):
            raise
        node = None
    name, serials = node.name if node else name, {gpu.serial for gpu in node.gpus if gpu.serial} if node else ()
    found = [
        *client.incidents(name, since=since),
        *(it for s in serials for it in client.incidents(serial=s, since=since)),
    ]
    found = sorted({each.id: each for each in found}.values(), key=lambda each: -each.id)
    incidents = list(filter(None, map(HardwareIncident.of, found)))
    entries = {*filter(None, map(Entry.of, client.events(node=name, since=since)))}
    entries |= {entry for each in incidents if each.node == name for entry in each.actions}
    collected = Evidence(
        cluster=client.cluster_name(),
        collected_at=datetime.now(UTC),
        name=name,
        node=node,
        incidents=incidents,
        events=sorted(entries, key=lambda each: each.time),
    )
    files = ((it, it.collected.path) for it in found if it.collected and it.collected.path)
    return collected, [f"attach what was collected for incident {it.id}, on {it.node}: {path}" for it, path in files]


def _show(collected: Evidence) -> None:
    output.line(f"Hardware evidence for {collected.name}")
    output.line()
    output.table((), [(name, value) for name, value in _machine(collected) if value], indent=2)
    for number, (title, facts) in enumerate(_faults(collected), 1):
        output.heading(f"Fault {number}: {title}")
        output.table((), [(name, value) for name, value in facts if value is not None], indent=2)
    if collected.node:
        _show_present_state(collected.node)
    output.heading("History")
    history = [(_utc(each.time), each.message) for each in collected.events]
    output.table((), history or [("nothing is on record",)], indent=2)
    output.heading("Not in here: a vendor may also ask for these, run on the node")
    output.table((), _FROM_THE_NODE, indent=2)


def _show_present_state(node: Hardware) -> None:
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


def _machine(collected: Evidence) -> Iterator[_Fact]:
    yield "collected", _utc(collected.collected_at)
    yield "cluster", collected.cluster
    if (node := collected.node) is None:
        yield "caution", "the machine has left the cluster, so only its record is left"
        return
    agent = node.agent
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
        yield "caution", f"checks and readings are from the agent's last report; it is {agent.state}{age}"


def _faults(collected: Evidence) -> Iterator[tuple[str, list[_Fact]]]:
    """Each finding of each incident, and then what stands now and is in none."""
    for incident in collected.incidents:
        course = list(_course(incident, collected))
        for finding in incident.findings:
            yield finding.message, [*_fault(finding, incident.gpus), *course]
        if not incident.findings:
            yield incident.cause, course
    if node := collected.node:
        told = {_gist(each) for it in collected.incidents if it.ended_at is None for each in it.findings}
        standing = (
            each for check in node.checks for each in check.findings if each.status in (Status.FAIL, Status.WARN)
        )
        for each in sorted(standing, key=lambda each: each.status is not Status.FAIL):
            if _gist(each) not in told:
                yield each.message, [*_fault(each, node.gpus)]


def _gist(finding: Finding) -> object:
    return finding.kind, finding.code, finding.pci, finding.status


def _fault(fault: Finding, gpus: Sequence[Gpu | FaultyGpu]) -> Iterator[_Fact]:
    # Never by index: the others are renumbered when a GPU falls off the bus, and the wrong card would be sent back.
    if fault.gpu_uuid:
        same = (each for each in gpus if each.uuid == fault.gpu_uuid)
    else:
        same = (each for each in gpus if fault.pci and pci_slot(each.pci) == pci_slot(fault.pci))
    gpu = next(same, FaultyGpu())
    yield "kind", fault.kind if fault.code is None else f"{fault.kind} {fault.code}"
    yield "severity", "fatal" if fault.fatal else output.state(fault.status)
    yield "times seen", fault.count
    yield "GPU index", fault.gpu_index
    yield "model", gpu.model
    yield "serial", fault.gpu_serial or gpu.serial
    yield "UUID", fault.gpu_uuid or gpu.uuid
    yield "PCI address", fault.pci or gpu.pci
    yield "driver", gpu.driver
    yield "VBIOS", gpu.vbios


def _course(incident: HardwareIncident, collected: Evidence) -> Iterator[_Fact]:
    node = collected.node
    ids = {*node.identity.values(), node.machine_id} - {None} if node else set()
    if incident.node != collected.name:
        yield "where", f"in another machine, {incident.node}"
    elif incident.machine and ids and incident.machine not in ids:
        yield "where", f"in an earlier machine of this name, {incident.machine}"
    yield "incident", incident.id
    yield "first sign", _utc(incident.began_at)
    yield "outcome", f"{incident.outcome}, {_utc(incident.ended_at)}" if incident.ended_at else "still out of service"


def _reading(gpu: Gpu, name: str) -> str | None:
    value = gpu.readings.get(name)
    return None if value is None else str(value)


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
