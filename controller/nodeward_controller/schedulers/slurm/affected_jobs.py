"""Slurm's jobs as the work that a fault has hit. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from nodeward_common import hostlist
from nodeward_common.api.incidents import JobState
from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import ALL_GPUS, AffectedJob
from nodeward_controller.schedulers.jobs import NAME_PREFIX
from nodeward_controller.schedulers.slurm.client import SlurmJob, SlurmNode

_ENDINGS = {
    "COMPLETED": JobState.COMPLETED,
    "REQUEUED": JobState.REQUEUED,
    **dict.fromkeys(("CANCELLED", "TIMEOUT", "DEADLINE", "PREEMPTED"), JobState.CANCELLED),  # no fault does these
}


def on_nodes(job: SlurmJob, nodes: Sequence[SlurmNode], *, machines_gpus: bool) -> Iterator[tuple[str, AffectedJob]]:
    """Unless a Slurm node has `machines_gpus`, as a pod may not, its numbers are not the machine's."""
    if not nodes or job.name.startswith(NAME_PREFIX):  # our tests are nobody's work
        return
    whole = _as_job(job)  # once, as a job may have thousands of nodes
    for node in nodes:
        gpus = job.gpus.get(node.name) if machines_gpus else None
        devices = (ALL_GPUS,) if gpus and len(gpus) == node.gpus else tuple(map(str, gpus)) if gpus else None
        yield node.name, replace(whole, devices=devices)


def _as_job(job: SlurmJob) -> AffectedJob:
    return AffectedJob(
        scheduler="slurm",
        uid=f"{job.id}@{job.started_at or 0:.0f}",  # a requeued job keeps its id
        id=job.label,
        name=one_line(job.name, 200),
        nodes=hostlist.compress(job.nodes),
        state=JobState.RUNNING if job.ended_at is None else _ENDINGS.get(job.state, JobState.FAILED),
        user=one_line(job.user, 200),
        aliases=tuple({str(job.id), re.split(r"[_+]", job.label)[0]} - {job.label}),
        started_at=_time(job.started_at),
        ended_at=_time(job.ended_at),
    )


def number_of(job: AffectedJob) -> int:
    return int(job.uid.partition("@")[0])


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
