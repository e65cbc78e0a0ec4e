"""`gpus`: where each GPU has been, and its incidents."""

from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.client import Client
from nodeward.arguments.options import ClusterName, Csv, Json, one_format
from nodeward.terminal import output
from nodeward_common.api.incidents import GpuRecord
from nodeward_common.api.resources import Page

app = typer.Typer()


@app.command()
def gpus(
    serial: Annotated[
        str | None, Argument(metavar="[SERIAL]", help="Show the record of the GPU with this serial.")
    ] = None,
    faulty: Annotated[bool, Option("--faulty", help="Only those that have had an incident.")] = False,
    as_csv: Csv = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List the GPUs by serial, those with the most incidents first, or show where one has been."""
    one_format(csv=as_csv, json=as_json)
    client = Client(cluster=cluster)
    found = [client.gpu(serial)] if serial is not None else client.gpus(faulty=faulty)
    found.sort(key=lambda gpu: (-len(gpu.incidents), gpu.node is None, gpu.node))
    if as_json:
        output.as_json(Page(items=found) if serial is None else found[0])
    elif as_csv:
        rows = ((it.serial, it.uuid, it.model, it.node, len(it.incidents), it.warning) for it in found)
        output.as_csv(("serial", "uuid", "model", "node", "incidents", "warning"), rows)
    elif serial is not None:
        _show(found[0])
    elif found:
        lines = ((it.serial, it.node, len(it.incidents), it.model, _last_fault(it)) for it in found)
        output.table(["SERIAL", "NODE", "INCIDENTS", "MODEL", "LAST-FAULT"], lines)
    else:
        output.note("no GPU has had an incident" if faulty else "no agent has reported a GPU with a serial")


def _last_fault(gpu: GpuRecord) -> str | None:
    return next((f"in {each.node}: {each.cause}" for each in reversed(gpu.incidents)), None)


def _show(gpu: GpuRecord) -> None:
    output.line(f"GPU {gpu.serial} is {f'in {gpu.node}' if gpu.node else 'in no node of this cluster'}")
    facts = {"model": gpu.model, "UUID": gpu.uuid, "warning": gpu.warning}
    output.table((), [(name, value) for name, value in facts.items() if value], indent=2)
    output.heading("Placements")
    stays = (
        (it.node, it.pci, output.when(it.since), output.when(it.until) if it.until else None) for it in gpu.placements
    )
    output.table(["NODE", "PCI", "SINCE", "UNTIL"], stays, indent=2)
    output.heading("Incidents")
    if gpu.incidents:
        rows = ((it.id, output.when(it.began_at), it.node, output.state(it.outcome), it.cause) for it in gpu.incidents)
        output.table(["ID", "BEGAN", "NODE", "OUTCOME", "CAUSE"], rows, indent=2)
    else:
        output.line("  none")
