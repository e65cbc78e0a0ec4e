"""What runs on a node, in the terms of a drain."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from nodeward_controller.model.reasons import Code, Reason

USUAL_GRACE = 30.0
"""The default of both a pod's grace period and Slurm's KillWait."""


class Fate(Enum):
    EVICT = auto()
    WAIT = auto()  # it will end by itself
    NEEDS_FLAG = auto()  # evicting it loses something, and nobody has agreed to that
    STUCK = auto()  # it will not go without a person
    STAY = auto()  # it belongs on a drained node


class WorkloadCause(Code):
    """Why a workload has its fate."""

    REPLACEABLE = "its {owner} can replace it"
    NOT_REPLACEABLE = "nothing will recreate it"
    POD_FINISHED = "it has finished"
    WORKER_FINISHED = "it has finished, and its {owner} would run it again if it were evicted"
    COMES_BACK = (
        "{owner} puts a new pod here for each that is evicted; "
        "remove its toleration of the cordon, or what pins it to this node, and delete this one"
    )
    TERMINATING = "terminating"
    TERMINATING_UNREADY = (
        "Terminating on a node that is not Ready; delete it with force only once the machine is known to be off"
    )
    MIRROR_POD = "a mirror pod"
    DAEMONSET_POD = "a DaemonSet's pod"
    NOT_SELECTED = "not selected"
    JOB_POD = "a Job's pod, left to finish"
    NEEDS_FORCE = "nothing would recreate it, so it needs --force"
    NEEDS_DELETE_EMPTYDIR = "it has emptyDir data, so it needs --delete-emptydir-data"
    SLURMD_POD = "it runs slurmd"
    UNDECLARED_SLURMD_POD = "it runs slurmd, so evicting it would kill Slurm jobs; describe it under `slurm.pods`"
    SLURM_JOB_POD = "a Slurm job, left to finish"
    SLURM_JOB_ENDED = "a Slurm job that has ended"
    SLURM_JOB = "{name} of {user} is {state}"
    SLURM_JOB_PINNED = "{name} of {user} is {state}, and cannot be requeued"
    SLURM_NODE_BUSY = "Slurm still has the node {state}"
    LOST_WITH_MACHINE = "it runs on a machine that would be destroyed"
    OVERDUE = "{why} for {waited:duration} now"
    DISRUPTION_BUDGET = "{error}"
    EVICTION_FAILED = "{error}"
    SEVERAL_BUDGETS = "it has more than one PodDisruptionBudget ({budgets:join=, })"
    BUDGET_SPENT = "PodDisruptionBudget {budget} allows no more disruptions for now"


@dataclass(frozen=True, slots=True)
class Workload:
    id: str
    """Never reused, unlike its name."""
    kind: Literal["pod", "job"]
    name: str
    fate: Fate
    why: Reason
    budgets: tuple[str, ...] = ()
    """The PodDisruptionBudgets that cover it."""
    disruptions_allowed: int | None = None
    """What its budget allows now, if that is known and matters."""
    patience: float | None = None
    """How many seconds of waiting are normal."""
    time_limit: float | None = None
    ends_at: float | None = None
    incidental: bool = False
    """Finished, or part of the cluster's own machinery."""
    grace: float | None = None
    """Once it has been told to end, or has ended but not gone: the seconds that it may take."""
    takes: float | None = None
    """The seconds that it would be given to end, if it were evicted."""
    owner: str | None = None
    """What would replace it."""
    tolerates_cordon: bool = False

    @property
    def is_work(self) -> bool:
        return self.fate is not Fate.STAY and not self.incidental

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
