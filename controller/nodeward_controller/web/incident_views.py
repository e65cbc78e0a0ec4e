"""From incidents and placements to what the API shows of them."""

from collections.abc import Sequence
from datetime import UTC, datetime

from nodeward_common import hostlist
from nodeward_common.api import incidents as api
from nodeward_controller.model.incidents import jobs, placements
from nodeward_controller.model.incidents.incident import AffectedJob, Incident
from nodeward_controller.model.incidents.placements import Placement


def incident(it: Incident, now: datetime) -> api.Incident:
    return api.Incident(
        id=it.id,
        node=it.node,
        pool=it.pool,
        machine=it.machine,
        check=it.checks[0],
        checks=list(it.checks),
        cause=it.cause,
        category=it.category,
        fatal=it.fatal,
        began_at=it.began_at,
        confirmed_at=it.confirmed_at,
        ended_at=it.ended_at,
        findings=list(it.findings),
        gpus=list(it.gpus),
        workloads=[_workload(job, it) for job in it.jobs],
        workloads_unknown=_why_unknown(it),
        actions=list(it.actions),
        collected=it.collected,
        outcome=it.outcome,
        needed_person=it.needed_person,
        successors=list(it.successors) if it.outcome is api.Outcome.REPLACED else [],
        gpu_hours_lost=round(it.gpu_count * it.seconds_out(now) / 3600, 4),
    )


def _why_unknown(it: Incident) -> str | None:
    if it.struck_at is None:
        return "it is from before there were incidents, so only what Nodeward evicted is on record"
    if len(it.jobs) >= jobs.MOST_JOBS:
        return f"only the first {jobs.MOST_JOBS} are kept"
    return "; ".join(f"{scheduler} has not said what ran: {why}" for scheduler, why in it.unread.items()) or None


def _workload(job: AffectedJob, it: Incident) -> api.IncidentWorkload:
    return api.IncidentWorkload(
        scheduler=job.scheduler,
        id=job.id,
        name=job.name,
        user=job.user,
        namespace=job.namespace,
        nodes=[job.nodes] if job.nodes == it.node else list(hostlist.expand(job.nodes)),
        owner=job.owner,
        had_faulty_gpu=jobs.had_faulty_gpu(job, it),
        state=job.state,
        notice=job.notice,
        notice_error=job.notice_error,
    )


def gpu(serial: str, stays: Sequence[Placement], incidents: Sequence[Incident]) -> api.GpuRecord:
    """One that was already off the bus when its node first reported is known only from its incidents."""
    node = next((each.node for each in stays if each.until is None), None)
    latest = stays[-1] if stays else next(each for each in incidents[-1].gpus if each.serial == serial)
    warning = node and placements.warning(serial, node, incidents)
    return api.GpuRecord(
        serial=serial,
        uuid=latest.uuid,
        model=latest.model,
        node=node,
        placements=[
            api.Placement(node=it.node, pci=it.pci, since=_time(it.since), until=_time(it.until) if it.until else None)
            for it in stays
        ],
        incidents=[
            api.GpuIncident(id=it.id, node=it.node, cause=it.cause, began_at=it.began_at, outcome=it.outcome)
            for it in incidents
        ],
        warning=str(warning) if warning else None,
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
