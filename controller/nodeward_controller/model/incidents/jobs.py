"""Which jobs a fault has hit, which of them had the faulty GPU, and what has become of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from nodeward_common.api.incidents import FaultyGpu, JobState
from nodeward_controller.model.incidents.incident import ALL_GPUS, AffectedJob, Incident

MOST_JOBS = 256
_UNNOTICED_FOR = timedelta(seconds=30)
"""A job may die of a fault before the check that shows it is next measured."""
_PROMPT = timedelta(seconds=10)


def at_the_fault(
    listed: Iterable[AffectedJob], began_at: datetime, seen_at: datetime, now: datetime
) -> list[AffectedJob]:
    """Of what a scheduler lists now, what ran between the fault's beginning and the time at which it was seen."""

    def was_there(job: AffectedJob) -> bool:
        if now - seen_at > _PROMPT and job.started_at and job.started_at > seen_at:  # only then do clocks matter
            return False
        slack = _UNNOTICED_FOR if job.state is JobState.FAILED else timedelta()
        earliest = began_at.replace(microsecond=0) - slack  # schedulers count whole seconds
        return job.state is JobState.RUNNING or (job.ended_at is not None and job.ended_at >= earliest)

    return list(filter(was_there, listed))


def with_jobs(incident: Incident, hit: Iterable[AffectedJob], pod_gpus: Mapping[str, tuple[str, ...]]) -> Incident:
    jobs = {job.uid: job for job in incident.jobs}
    for job in hit:
        jobs.setdefault(job.uid, job)
    kept = (replace(job, devices=job.devices or pod_gpus.get(job.uid, job.devices)) for job in jobs.values())
    return replace(incident, jobs=tuple(kept)[:MOST_JOBS])


def with_states(incident: Incident, scheduler: str, listed: Iterable[AffectedJob]) -> Incident:
    """How a job has ended never changes."""
    now = {job.uid: job for job in listed}

    def latest(job: AffectedJob) -> AffectedJob:
        if job.scheduler != scheduler or job.state is not JobState.RUNNING:
            return job
        if (seen := now.get(job.uid)) is None:
            return replace(job, state=JobState.GONE)
        return replace(job, state=seen.state, ended_at=seen.ended_at)

    return replace(incident, jobs=tuple(map(latest, incident.jobs)))


def with_eviction(incident: Incident, job_id: str, state: JobState, at: datetime) -> Incident:
    def latest(job: AffectedJob) -> AffectedJob:
        ended_before = job.state is not JobState.GONE and job.ended_at and job.ended_at < at.replace(microsecond=0)
        is_over = job.state is JobState.COMPLETED or ended_before
        return replace(job, state=state, ended_at=at) if job.id == job_id and not is_over else job

    return replace(incident, jobs=tuple(map(latest, incident.jobs)))


def had_faulty_gpu(job: AffectedJob, incident: Incident) -> bool | None:
    if not (incident.gpus and job.devices):  # with no GPU of its own, a container may still be let at all of them
        return None
    if job.devices == (ALL_GPUS,):
        return True
    answers = {_is(gpu, device) for gpu in incident.gpus for device in job.devices}
    return True if True in answers else None if None in answers else False


def _is(gpu: FaultyGpu, device: str) -> bool | None:
    whole = device.partition("::")[0].partition("/")[0]  # of a share, or on GKE of a MIG slice
    if whole.startswith("GPU-"):
        return whole == gpu.uuid if gpu.uuid else None
    if whole.removeprefix("nvidia").isdecimal() and not whole.isdecimal():
        return whole == f"nvidia{gpu.minor}" if gpu.minor is not None else None
    # Slurm counts GPUs by their device files or by the bus, depending on gres.conf, so both have to agree.
    if whole.isdecimal() and gpu.index is not None and gpu.index == gpu.minor:
        return whole == str(gpu.index)
    return None


def search_keys(incident: Incident) -> Iterator[tuple[str, str]]:
    """What `--serial`, `--user` and `--job` find it by. They are stored, so a new one needs a migration."""
    yield from (("serial", gpu.serial) for gpu in incident.gpus if gpu.serial)
    for job in incident.jobs:
        yield from (("user", name) for name in (job.user, job.namespace) if name)
        yield from (("job", name) for name in (job.id, *job.aliases))
