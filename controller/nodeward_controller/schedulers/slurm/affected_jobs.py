"""Slurm's jobs as the work that a fault has hit. Pure."""

import re
from datetime import UTC, datetime

from nodeward_common import hostlist
from nodeward_common.api.incidents import JobState
from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import ALL_GPUS, AffectedJob
from nodeward_controller.schedulers.slurm.client import SlurmJob, SlurmNode

_ENDINGS = {"COMPLETED": JobState.COMPLETED, "CANCELLED": JobState.CANCELLED, "REQUEUED": JobState.REQUEUED}


def as_job(job: SlurmJob, node: SlurmNode, *, machines_gpus: bool) -> AffectedJob:
    """Unless the Slurm node has `machines_gpus`, as a pod may not, its numbers are not the machine's."""
    gpus = job.gpus.get(node.name) if machines_gpus else None
    return AffectedJob(
        scheduler="slurm",
        uid=f"{job.id}@{job.started_at or 0:.0f}",  # a requeued job keeps its id
        id=job.label,
        name=one_line(job.name, 200),
        nodes=hostlist.compress(job.nodes),
        state=JobState.RUNNING if job.ended_at is None else _ENDINGS.get(job.state, JobState.FAILED),
        user=one_line(job.user, 200),
        aliases=tuple({str(job.id), re.split(r"[_+]", job.label)[0]} - {job.label}),
        devices=(ALL_GPUS,) if gpus and len(gpus) == node.gpus else tuple(map(str, gpus)) if gpus else None,
        started_at=_time(job.started_at),
        ended_at=_time(job.ended_at),
    )


def number_of(job: AffectedJob) -> int:
    return int(job.uid.partition("@")[0])


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
