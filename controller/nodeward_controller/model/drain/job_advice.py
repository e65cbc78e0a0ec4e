"""The command with which a person ends the jobs that a drain waits for."""

import shlex
from collections.abc import Sequence

from nodeward_common.api.orders import DrainOptions
from nodeward_controller.model.drain.workloads import Workload, WorkloadCause
from nodeward_controller.model.intent import AUTOMATIC_HOLD, REPAIR_HOLD, is_default_hold
from nodeward_controller.model.operations import Operation
from nodeward_controller.model.reasons import Code, Reason


class JobAdvice(Code):
    OFFER_REQUEUE = "to requeue what can be, run `nodeward {command} --requeue`"
    OFFER_EVICTION = "to evict it, run `nodeward {command}`"
    OFFER_SCANCEL = "what cannot be requeued ends only with `scancel{jobs:after= }`"


def how_to_end(jobs: Sequence[Workload], drain: Operation, options: DrainOptions) -> Reason:
    """A person's drain would claim the node, and so stop its repair. Their repair takes that over."""
    in_repair = drain.hold == REPAIR_HOLD or (drain.hold == AUTOMATIC_HOLD and drain.parent is not None)
    is_theirs = drain.parent is None and drain.hold != AUTOMATIC_HOLD and not is_default_hold(drain.hold or "")
    command = f"{'repair' if in_repair else 'drain'} {drain.subject}" + (
        f" --hold {shlex.quote(drain.hold or '')}" if is_theirs else ""
    )
    if any(each.why.is_a(WorkloadCause.SLURM_JOB) for each in jobs) and not options.requeue:
        return JobAdvice.OFFER_REQUEUE(command=command)
    if any(each.why.is_a(WorkloadCause.JOB_POD) for each in jobs):
        return JobAdvice.OFFER_EVICTION(command=f"{command} --evict-jobs" if in_repair else command)
    in_slurm = (each for each in jobs if each.why.is_a(WorkloadCause.SLURM_JOB, WorkloadCause.SLURM_JOB_PINNED))
    return JobAdvice.OFFER_SCANCEL(jobs=(shlex.quote(each.name) for each in in_slurm))
