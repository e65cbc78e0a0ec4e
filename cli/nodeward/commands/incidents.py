"""`incidents`: which faults there were, whom they hit, and what came of them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer
from typer import Argument, Option

from nodeward.api.client import Client
from nodeward.arguments import completion
from nodeward.arguments.options import ClusterName, Csv, Json, Since, Until, aimed, one_format, read_nodes
from nodeward.terminal import notes, output
from nodeward.terminal.exits import Exit, Stop
from nodeward_common import hostlist
from nodeward_common.api.incidents import Incident, IncidentWorkload, Notice
from nodeward_common.api.resources import Page
from nodeward_common.durations import format_duration
from nodeward_common.text import some

app = typer.Typer()

_LATEST = 50
_FIELDS = (
    "id",
    "node",
    "pool",
    "check",
    "category",
    "cause",
    "fatal",
    "began_at",
    "confirmed_at",
    "ended_at",
    "outcome",
)
_HAD_THE_GPU = {True: "had the faulty GPU", False: "had other GPUs", None: "was on the node"}
_TOLD = {Notice.SENT: "yes", Notice.SENDING: "maybe", Notice.FAILED: "no", None: "no"}


@app.command()
def incidents(
    nodes: Annotated[
        list[str] | None,
        Argument(
            metavar="[NODES | show ID]",
            help="Only the incidents of these nodes, even of those that are gone.",
            autocompletion=completion.nodes,
        ),
    ] = None,
    job: Annotated[
        str | None,
        Option(
            metavar="ID",
            help="Only those that hit this Slurm job or array (4711, 4711_3), pod, or owner of pods. A pod or an "
            "owner is NAME or NAMESPACE/NAME, and an owner may be job/NAME. Deployments, JobSets, Kubeflow's "
            "jobs and Volcano's groups count as owners.",
        ),
    ] = None,
    user: Annotated[
        str | None,
        Option(metavar="NAME", help="Only those that hit a job of this Slurm user, or a pod in this namespace."),
    ] = None,
    serial: Annotated[
        str | None,
        Option("--serial", metavar="SERIAL", help="Only those in which this GPU was faulty, in whichever node."),
    ] = None,
    since: Since = None,
    until: Until = None,
    only_open: Annotated[bool, Option("--open", help="Only those whose node has not returned.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Show only the latest N.")] = None,
    as_csv: Csv = False,
    cluster: ClusterName = None,
    as_json: Json = False,
) -> None:
    """List faults with the jobs and GPUs that they hit. `incidents show ID` shows one in full.

    `--since` and `--until` find the incidents that were open at some time between the two.
    """
    one_format(csv=as_csv, json=as_json)
    client, filters = Client(cluster=cluster), (job, user, serial, since, until)
    if nodes and nodes[0] == "show":
        if len(nodes) != 2 or any(filters) or only_open or limit:
            raise Stop(Exit.BAD_INPUT, "`incidents show` takes the id of one incident, and no filter")
        one = client.incident(nodes[1].removeprefix("#"))
        return _as_csv([one]) if as_csv else output.as_json(one) if as_json else _show(client, one, cluster)
    is_a_glance = not (nodes or any(filters) or only_open or limit or as_csv or as_json)
    names, most = read_nodes(nodes), _LATEST + 1 if is_a_glance else limit
    found = list(
        client.incidents(
            names, job=job, user=user, serial=serial, since=since, until=until, is_open=only_open or None, limit=most
        )
    )
    if as_json:
        return output.as_json(Page(items=found))
    if as_csv:
        return _as_csv(found)
    if not found:
        return output.note(
            "no incident matches" if nodes or any(filters) or only_open else "there has been no incident"
        )
    _list(found[:_LATEST] if is_a_glance else found)
    more = f"these are the latest {_LATEST}; " if is_a_glance and len(found) > _LATEST else ""
    return output.note(aimed(f"{more}for all of one: nodeward incidents show {found[0].id}", cluster))


def _list(found: Sequence[Incident]) -> None:
    rows = (
        (
            each.id,
            output.when(each.began_at),
            each.node,
            output.state(each.outcome),
            _lasted(each),
            some((job.id for job in each.workloads), 2, ",") or None,
            each.cause,
        )
        for each in reversed(found)
    )
    output.table(["ID", "BEGAN", "NODE", "OUTCOME", "LASTED", "HIT", "CAUSE"], rows)


def _as_csv(found: Sequence[Incident]) -> None:
    rows = (
        [
            *(getattr(each, name) for name in _FIELDS),
            each.gpu_hours_lost,
            " ".join(gpu.serial for gpu in each.gpus if gpu.serial),
            " ".join(job.id for job in each.workloads),
            " ".join(dict.fromkeys(filter(None, (job.user or job.namespace for job in each.workloads)))),
        ]
        for each in found
    )
    output.as_csv((*_FIELDS, "gpu_hours_lost", "serials", "workloads", "users"), rows)


def _show(client: Client, incident: Incident, cluster: str | None) -> None:
    output.line(f"Incident {incident.id} on {incident.node}: ", output.state(incident.outcome))
    output.paragraph(incident.cause, indent=2)
    output.line()
    output.table((), [(name, value) for name, value in _facts(incident) if value], indent=2)
    notes.show(client.incident_notes(incident.id))
    if incident.findings:
        output.heading("Findings")
        output.table(
            (), ((each.check, output.state(each.status), each.message) for each in incident.findings), indent=2
        )
    if incident.gpus:
        output.heading("Faulty GPUs")
        columns = ["INDEX", "PCI", "SERIAL", "UUID", "MODEL"]
        output.table(columns, ([getattr(gpu, name.lower()) for name in columns] for gpu in incident.gpus), indent=2)
    output.heading("Workloads")
    if incident.workloads:
        output.table(["ID", "OWNER", "NAME", "NODES", "STATE", "TOLD", "GPU"], map(_workload, incident.workloads), 2)
    for why in dict.fromkeys(job.notice_error for job in incident.workloads if job.notice_error):
        output.paragraph(f"not told: {why}", indent=2)
    if incident.workloads_unknown or not incident.workloads:
        output.paragraph(incident.workloads_unknown or "nothing ran there", indent=2)
    output.heading("Timeline")
    output.table((), ((output.when(time), actor, what) for time, actor, what in _timeline(incident)), indent=2)
    if incident.gpus:
        output.heading("Next")
        output.line(aimed(f"  for an RMA: nodeward evidence {incident.node}", cluster))


def _facts(incident: Incident) -> Iterator[tuple[str, output.Cell]]:
    yield "pool", incident.pool
    yield "lasted", _lasted(incident) + ("" if incident.ended_at else " so far")
    yield "GPU-hours lost", f"{incident.gpu_hours_lost:,.2f}"
    yield "needed a person", "yes" if incident.needed_person else None
    yield "replaced by", ", ".join(incident.successors)
    if collected := incident.collected:
        yield "collected", f"nothing: {collected.error}" if collected.error else collected.path or "it named no file"


def _workload(job: IncidentWorkload) -> tuple[output.Cell, ...]:
    who, nodes = job.user or job.namespace, hostlist.compress(job.nodes)
    state = output.state(job.state)
    return job.id, who, job.owner or job.name, nodes, state, _TOLD[job.notice], _HAD_THE_GPU[job.had_faulty_gpu]


def _timeline(incident: Incident) -> Iterator[tuple[datetime, str, output.Cell]]:
    yield incident.began_at, "", "the first sign"
    yield incident.confirmed_at, "", "the fault is confirmed"
    for each in incident.actions:
        ends_in_a_reason = each.kind in ("hold.placed", "hold.adopted", "hold.released")
        yield each.time, each.actor, output.quote(each.message) if ends_in_a_reason else each.message
    if incident.ended_at:
        yield incident.ended_at, "", f"the end: {incident.outcome}"


def _lasted(incident: Incident) -> str:
    return format_duration(max(0.0, ((incident.ended_at or datetime.now(UTC)) - incident.began_at).total_seconds()))
