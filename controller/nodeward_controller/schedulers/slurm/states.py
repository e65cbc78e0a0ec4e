"""Slurm's node states and reasons: what they say, whose they are, and the update that shows our holds. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from nodeward_common.api.orders import MANUAL_HOLD
from nodeward_common.api.resources import ClaimKind
from nodeward_common.text import one_line
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.drain.workloads import Fate, Workload, WorkloadCause
from nodeward_controller.model.intent import Hold
from nodeward_controller.model.nodes.observations import Claim, Listing, Mark
from nodeward_controller.schedulers.slurm.client import NodeUpdate, SlurmJob, SlurmNode

PREFIX = "nodeward: "

_CLOSING = frozenset({"DRAIN", "FAIL"})
_DORMANT = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_REBOOTING = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})
_SET_BY_SLURM = re.compile(
    r"Not responding|Node unexpectedly rebooted|ResumeTimeout reached|reboot timed out|Kill task failed"
    r"|(Prolog|Epilog|Job env setup) error|batch job complete failure|Duplicate jobid|SlurmdSpoolDir is full"
    r"|Low (RealMemory|TmpDisk|CPUs|socket\*core\*thread count)|\S+ count (too low|reported lower|changed)"
)
_HELD_BY = re.compile(r"held by (\S+)")
_LONGEST_REASONS = 2000
_COMPLETING_PATIENCE = 300.0


@dataclass(frozen=True, slots=True)
class Update:
    state: NodeUpdate
    reason: str | None = None


def is_closed(node: SlurmNode) -> bool:
    return bool(node.flags & _CLOSING)


def is_out(node: SlurmNode) -> bool:
    """Whether no job can start there."""
    return is_closed(node) or node.base == "DOWN"


def is_ours(node: SlurmNode) -> bool:
    # Newer releases keep a reason after UNDRAIN, so it shows ownership only together with the state.
    return is_out(node) and node.reason.startswith(PREFIX)


def is_theirs(node: SlurmNode) -> bool:
    return is_out(node) and not is_ours(node)


def listing(node: SlurmNode, *, unresponsive: bool) -> Listing:
    """`unresponsive` is a NOT_RESPONDING that has lasted: Slurm shows a passing one after every UNDRAIN."""
    dormant = node.base == "FUTURE" or bool(node.flags & _DORMANT)
    theirs = is_closed(node) and not is_ours(node)
    cordon = f"drained in Slurm by someone else ({quoted(node)})"
    return Listing(
        problem=None if dormant else _problem(node, unresponsive),
        down=node.base == "DOWN" and not dormant,
        ours_to_resume=_can_resume(node),
        closed=is_closed(node),
        marks=_marks(node.reason) if is_ours(node) and is_closed(node) else (),
        outside_cordon=cordon if theirs else None,
        claims=(Claim(ClaimKind.CORDON, "slurm", None, cordon),)
        if theirs and not _SET_BY_SLURM.match(node.reason)
        else (),
        dormant=dormant,
        pool=next(iter(node.partitions), None),
        gpus=node.gpus,
    )


def update_for(node: SlurmNode, desired: DesiredState) -> Update | None:
    if is_theirs(node) and not desired.lift_outside_cordon:
        return None
    if desired.holds:
        reason = _reason(desired.holds)
        # Slurm appends to a reason while it reboots a node.
        return None if "DRAIN" in node.flags and node.reason.startswith(reason) else Update("DRAIN", reason)
    if not is_closed(node):
        return None
    # RESUME also revives a node that someone set DOWN, and cancels a reboot.
    return Update("RESUME" if _can_resume(node) and not desired.slurmd_failing else "UNDRAIN")


def workloads(node: SlurmNode, jobs: Sequence[SlurmJob], *, requeue: bool) -> list[Workload]:
    """Both the jobs and the state count: a suspended job leaves a node IDLE, and a hidden job leaves it ALLOCATED."""
    if state := unexplained_state(node, jobs):
        why, grace = WorkloadCause.SLURM_NODE_BUSY(state=state), 0.0 if state == "COMPLETING" else None
        return [Workload(f"on {node.name}", "job", "(not listed)", Fate.WAIT, why, grace=grace)]
    return [_as_workload(job, requeue) for job in jobs if node.name in job.nodes]


def unexplained_state(node: SlurmNode, jobs: Sequence[SlurmJob]) -> str | None:
    """The state of a node that is busy with none of these jobs."""
    state = "COMPLETING" if "COMPLETING" in node.flags else node.base
    busy = state in ("ALLOCATED", "MIXED", "COMPLETING")
    return state if busy and not any(node.name in job.nodes for job in jobs) else None


def quoted(node: SlurmNode) -> str:
    return one_line(node.reason, 300) or "no reason given"


def _as_workload(job: SlurmJob, requeue: bool) -> Workload:
    requeued = requeue and job.requeueable and job.state in ("RUNNING", "SUSPENDED")
    cause = WorkloadCause.SLURM_JOB_PINNED if requeue and not job.requeueable else WorkloadCause.SLURM_JOB
    return Workload(
        id=str(job.id),
        kind="job",
        name=str(job.id),
        fate=Fate.EVICT if requeued else Fate.STUCK if job.state == "SUSPENDED" else Fate.WAIT,
        why=cause(name=one_line(job.name, 120), user=one_line(job.user, 60), state=one_line(job.state, 40)),
        patience=_COMPLETING_PATIENCE if job.state == "COMPLETING" else None,
        time_limit=job.time_limit,
        ends_at=job.ends_at if job.time_limit is not None else None,
        grace=0.0 if job.state == "COMPLETING" else None,
    )


def _can_resume(node: SlurmNode) -> bool:
    blocking = node.flags & (_REBOOTING | {"NOT_RESPONDING", "INVALID_REG"})
    return node.base == "DOWN" and "DRAIN" in node.flags and is_ours(node) and not blocking


def _problem(node: SlurmNode, unresponsive: bool) -> str | None:
    states = [node.base] if node.base in ("DOWN", "ERROR") else []
    states += sorted(node.flags & {"FAIL", "INVALID_REG"})
    if unresponsive:
        states.append("NOT_RESPONDING")
    if not states:
        return None
    return f"Slurm has it {'+'.join(states)}" + (f" ({quoted(node)})" if is_theirs(node) else "")


def _reason(holds: Sequence[Hold]) -> str:
    # The words come first, as `sinfo -R` shows only the start. The names let an empty database rebuild the holds.
    words = "; ".join(hold.text or f"held by {hold.actor}" for hold in holds)
    return f"{PREFIX}{one_line(words, _LONGEST_REASONS)} [{','.join(hold.name for hold in holds)}]"


def _marks(reason: str) -> tuple[Mark, ...]:
    text = reason.removeprefix(PREFIX)
    if found := re.fullmatch(r"(.*) \[([\w.,@+-]+)\][^\[\]]*", text, re.DOTALL):
        names = found[2].split(",")
        pairs = zip_longest(names, found[1].split("; ", len(names) - 1), fillvalue="")
        return tuple(_mark(name, words) for name, words in pairs if name)
    return (Mark(MANUAL_HOLD, text),)


def _mark(name: str, words: str) -> Mark:
    return Mark(name, "", found[1]) if (found := _HELD_BY.fullmatch(words)) else Mark(name, words)
