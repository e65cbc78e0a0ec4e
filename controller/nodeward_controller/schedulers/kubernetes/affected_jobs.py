"""Pods as the work that a fault has hit. Pure."""

from datetime import datetime

from nodeward_common.api.incidents import JobState
from nodeward_common.text import one_line
from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.schedulers.jobs import NAME_PREFIX
from nodeward_controller.schedulers.kubernetes.api import Json
from nodeward_controller.schedulers.kubernetes.pods import Pod

_GROUP_LABELS = ("batch.kubernetes.io/job-name", "jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name")
_GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
_STATES = {"Succeeded": JobState.COMPLETED, "Failed": JobState.FAILED}
_LONGEST_NAME = 300
"""The API server puts no limit of this kind on an annotation, or on the name of an owner."""


def as_job(raw: Json) -> AffectedJob | None:
    """None for the cluster's own machinery, and for our tests."""
    pod, metadata, status = Pod.parse(raw), raw["metadata"], raw.get("status") or {}
    is_machinery = pod.mirror or pod.controller == "DaemonSet" or pod.runs_slurmd or pod.namespace == "kube-system"
    if is_machinery or pod.name.startswith(NAME_PREFIX):
        return None
    owners = _owners(pod)
    groups = [*map(pod.labels.get, _GROUP_LABELS), (metadata.get("annotations") or {}).get(_GROUP_ANNOTATION)]
    names = [*filter(None, groups), *(name for _, name in owners), *(f"{kind}/{name}" for kind, name in owners)]
    aliases = (pod.name, *names, *(f"{pod.namespace}/{name}" for name in names))
    conditions = {each["type"]: each.get("lastTransitionTime") for each in status.get("conditions") or ()}
    return AffectedJob(
        scheduler="kubernetes",
        uid=pod.uid,
        id=str(pod),
        name=pod.name,
        nodes=pod.node or "",
        state=_STATES.get(pod.phase, JobState.RUNNING),
        namespace=pod.namespace,
        owner=one_line("/".join(owners[-1]), _LONGEST_NAME) if owners else None,
        aliases=tuple(dict.fromkeys(one_line(each, _LONGEST_NAME) for each in aliases)),
        started_at=_time(conditions.get("PodScheduled") or metadata.get("creationTimestamp")),
        ended_at=_time(max(_finishing_times(status), default=conditions.get("Ready"))) if pod.finished else None,
    )


def _owners(pod: Pod) -> list[tuple[str, str]]:
    """By kind and name, the nearest first. People know a ReplicaSet by its Deployment."""
    if not (pod.controller and pod.owner):
        return []
    name, suffix = pod.owner.rpartition("/")[2], f"-{pod.labels.get('pod-template-hash')}"
    has_deployment = pod.controller == "ReplicaSet" and name.endswith(suffix)
    return [(pod.controller, name), *([("Deployment", name.removesuffix(suffix))] if has_deployment else [])]


def _finishing_times(status: Json) -> list[str]:
    containers = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    ends = (((each.get("state") or {}).get("terminated") or {}).get("finishedAt") for each in containers)
    return list(filter(None, ends))


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
