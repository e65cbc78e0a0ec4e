"""What the owner of a job is told of an incident. Any user of the cluster may come to read it."""

from dataclasses import replace

from nodeward_common.api.incidents import Notice
from nodeward_common.protocol.health import Finding, Status
from nodeward_controller.model.incidents.incident import AffectedJob, Incident
from nodeward_controller.model.incidents.jobs import had_faulty_gpu
from nodeward_controller.model.reasons import Code, Reason
from nodeward_controller.model.repair.ladders import HARM_WORK, OUTLIVED

# A site can make these fail a check, but a program can cause them on a sound machine.
_A_PROGRAM_CAN_CAUSE = {"oom", "amdgpu_page_fault", "amdgpu_timeout", *(("xid", code) for code in (13, 31, 43, 45))}


class Telling(Code):
    NOTICE = "nodeward: node {node} has a fault ({cause}). {blame} {gpu} This is incident {incident}."
    MACHINES_FAULT = "The fault is the machine's, not your {noun}'s."
    MAYBE_MACHINES_FAULT = "It is not known whether the machine or the work on it has caused this."
    HAD_THE_GPU = "Your {noun} had the faulty GPU."
    HAD_OTHER_GPUS = "Your {noun} was on that node, but did not have the faulty GPU."
    WAS_ON_THE_NODE = "Your {noun} was on that node."
    TOLD_OF_ANOTHER = "incident {incident} has the notice, as it is the same fault on another of the job's nodes"


_ABOUT_THE_GPU = {True: Telling.HAD_THE_GPU, False: Telling.HAD_OTHER_GPUS, None: Telling.WAS_ON_THE_NODE}


def text_for(job: AffectedJob, incident: Incident) -> Reason:
    noun = "pod" if job.namespace else "job"
    return Telling.NOTICE(
        node=incident.node,
        cause=(incident.public_cause or incident.checks[0])[:500],
        blame=Telling.MACHINES_FAULT(noun=noun) if _is_the_machines(incident) else Telling.MAYBE_MACHINES_FAULT(),
        gpu=_ABOUT_THE_GPU[had_faulty_gpu(job, incident)](noun=noun),
        incident=incident.id,
    )


def with_notice(incident: Incident, uid: str, notice: Notice | None, error: str | None = None) -> Incident:
    jobs = (replace(job, notice=notice, notice_error=error) if job.uid == uid else job for job in incident.jobs)
    return replace(incident, jobs=tuple(jobs))


def _is_the_machines(incident: Incident) -> bool:
    failing = [each for each in incident.findings if each.status is Status.FAIL]
    if failing and all(map(_a_program_can_cause, failing)):
        return False
    return incident.fatal or incident.checks[0] in (*HARM_WORK, *OUTLIVED)


def _a_program_can_cause(finding: Finding) -> bool:
    return not _A_PROGRAM_CAN_CAUSE.isdisjoint({finding.kind, (finding.kind, finding.code)})
