"""Pods and their budgets, and what a drain does about each pod. The rules are kubectl's. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from nodeward_common.api.orders import DrainOptions
from nodeward_common.selectors import Selector
from nodeward_controller.model.drain.workloads import USUAL_GRACE, Fate, Workload, WorkloadCause
from nodeward_controller.model.reasons import Reason, several
from nodeward_controller.schedulers.kubernetes.api import Json

_TERMINATION_SLACK = 15.0
_SYSTEM = "kube-system"
_OTHER_JOB_KINDS = ("Workflow", "TaskRun", "SparkApplication")
_CORDON_TAINT = "node.kubernetes.io/unschedulable"


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    node: str | None
    hostname: str | None
    scheduler: str
    controller: str | None
    """The kind of object that would recreate it."""
    owner: str | None
    """That object, by kind and name."""
    ends_by_itself: bool
    """It is part of a job, of whatever kind."""
    custom_controller: bool
    tolerates_cordon: bool
    mirror: bool
    empty_dir: bool
    runs_slurmd: bool
    phase: str
    ready: bool
    grace_period: float
    terminating_for: float | None
    """Its grace period, once it is being deleted."""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
        owner: Json = next((each for each in metadata.get("ownerReferences") or () if each.get("controller")), {})
        kind = owner.get("kind")
        conditions = status.get("conditions") or ()
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            labels=metadata.get("labels") or {},
            node=spec.get("nodeName"),
            hostname=spec.get("hostname"),
            scheduler=spec.get("schedulerName", ""),
            controller=kind,
            owner=f"{kind} {metadata['namespace']}/{owner.get('name')}" if kind else None,
            ends_by_itself=kind is not None and (kind.endswith("Job") or kind in _OTHER_JOB_KINDS),
            custom_controller="." in owner.get("apiVersion", ""),
            tolerates_cordon=any(map(_tolerates_cordon, spec.get("tolerations") or ())),
            mirror="kubernetes.io/config.mirror" in (metadata.get("annotations") or {}),
            empty_dir=any("emptyDir" in volume for volume in spec.get("volumes") or ()),
            runs_slurmd=any(container["name"] == "slurmd" for container in spec["containers"]),
            phase=status.get("phase", "Pending"),
            ready=any(each["type"] == "Ready" and each["status"] == "True" for each in conditions),
            grace_period=spec.get("terminationGracePeriodSeconds", USUAL_GRACE),
            terminating_for=metadata.get("deletionGracePeriodSeconds", 0) if "deletionTimestamp" in metadata else None,
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def _tolerates_cordon(toleration: Json) -> bool:
    return toleration.get("key", "") in ("", _CORDON_TAINT) and toleration.get("effect", "") in ("", "NoSchedule")


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Selector | None
    allowed: int
    waives_unready: bool
    """A pod that is not ready may go, whatever is allowed."""

    @classmethod
    def parse(cls, raw: Json) -> Self:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        selector = spec.get("selector")  # an empty one covers every pod, an absent one none
        satisfied = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
        return cls(
            namespace=raw["metadata"]["namespace"],
            name=raw["metadata"]["name"],
            selector=None if selector is None else Selector.from_object(selector),
            allowed=status.get("disruptionsAllowed", 0),
            waives_unready=satisfied or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        )

    def covers(self, pod: Pod) -> bool:
        return self.namespace == pod.namespace and self.selector is not None and self.selector.matches(pod.labels)

    def allowance(self, pod: Pod) -> int | None:
        """How many more pods may go, or None if this one does not count."""
        return None if self.waives_unready and not pod.ready else self.allowed


@dataclass(frozen=True, slots=True)
class SlurmPods:
    """How to tell the pods that belong to a Slurm that runs on this cluster."""

    slurmd: Selector | None = None
    namespace: str | None = None
    job_schedulers: tuple[str, ...] = ()
    jobs_are_seen: bool = True
    """The cluster's Slurm is configured. If not, a node with slurmd on it is never known to be empty."""

    def is_slurmd(self, pod: Pod) -> bool:
        return self.slurmd is not None and self.namespace in (None, pod.namespace) and self.slurmd.matches(pod.labels)

    def is_job(self, pod: Pod) -> bool:
        return "slurm" in pod.scheduler or pod.scheduler in self.job_schedulers


def as_workload(
    pod: Pod, options: DrainOptions, budgets: Iterable[DisruptionBudget], slurm: SlurmPods, *, node_ready: bool
) -> Workload:
    if why := _why_it_stays(pod, options, slurm):
        return Workload(pod.uid, "pod", str(pod), Fate.STAY, why)
    if (grace := pod.terminating_for) is not None:
        if node_ready:
            patience = grace + _TERMINATION_SLACK
            return Workload(
                pod.uid, "pod", str(pod), Fate.WAIT, WorkloadCause.TERMINATING(), patience=patience, grace=grace
            )
        why = WorkloadCause.TERMINATING_UNREADY()
        return Workload(pod.uid, "pod", str(pod), Fate.STUCK, why, grace=grace)
    if pod.finished:
        return Workload(
            pod.uid, "pod", str(pod), Fate.EVICT, WorkloadCause.POD_FINISHED(), incidental=True, owner=pod.owner
        )
    if objection := _objection(pod, options, slurm):
        return Workload(pod.uid, "pod", str(pod), *objection, incidental=pod.namespace == _SYSTEM)
    covering = [budget for budget in budgets if budget.covers(pod) and pod.phase != "Pending"]
    return Workload(
        pod.uid,
        "pod",
        str(pod),
        Fate.EVICT,
        WorkloadCause.REPLACEABLE(owner=pod.controller) if pod.controller else WorkloadCause.NOT_REPLACEABLE(),
        budgets=tuple(sorted(f"{budget.namespace}/{budget.name}" for budget in covering)),
        disruptions_allowed=covering[0].allowance(pod) if len(covering) == 1 else None,
        incidental=pod.namespace == _SYSTEM,
        takes=options.grace_period or pod.grace_period,
        owner=pod.owner,
        tolerates_cordon=pod.tolerates_cordon,
    )


def _why_it_stays(pod: Pod, options: DrainOptions, slurm: SlurmPods) -> Reason | None:
    if pod.mirror:
        return WorkloadCause.MIRROR_POD()
    if pod.controller == "DaemonSet" and not pod.finished and (slurm.jobs_are_seen or not pod.runs_slurmd):
        return WorkloadCause.DAEMONSET_POD()
    if slurm.is_slurmd(pod):
        return WorkloadCause.SLURMD_POD()
    if slurm.is_job(pod) and pod.finished and pod.terminating_for is None:
        return WorkloadCause.SLURM_JOB_ENDED()
    if pod.finished and pod.ends_by_itself and pod.custom_controller and pod.terminating_for is None:
        return WorkloadCause.WORKER_FINISHED(owner=pod.controller)
    if options.pod_selector and not Selector.parse(options.pod_selector).matches(pod.labels):
        return WorkloadCause.NOT_SELECTED()
    return None


def _objection(pod: Pod, options: DrainOptions, slurm: SlurmPods) -> tuple[Fate, Reason] | None:
    if slurm.is_job(pod):
        return Fate.WAIT, WorkloadCause.SLURM_JOB_POD()
    if pod.runs_slurmd:
        return Fate.STUCK, WorkloadCause.UNDECLARED_SLURMD_POD()
    if pod.ends_by_itself and options.wait_for_jobs:
        return Fate.WAIT, WorkloadCause.JOB_POD()
    needs = []
    if pod.controller is None and not options.force:
        needs.append(WorkloadCause.NEEDS_FORCE())
    if pod.empty_dir and not options.delete_emptydir_data:
        needs.append(WorkloadCause.NEEDS_DELETE_EMPTYDIR())
    return (Fate.NEEDS_FLAG, several(needs)) if needs else None
