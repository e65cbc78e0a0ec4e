"""Node objects: what one says, and the patch that makes it show our holds. Pure."""

import functools
import json
import math
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from pydantic import ValidationError

from nodeward_common.commands import aim
from nodeward_common.protocol.health import Record
from nodeward_common.text import one_line
from nodeward_controller.model.drain.desired_state import DesiredState
from nodeward_controller.model.intent import Hold
from nodeward_controller.model.nodes.identity import MachineIdentity
from nodeward_controller.model.nodes.observations import (
    Announcement,
    Check,
    Claim,
    Listing,
    Mark,
    fatal_first,
)
from nodeward_controller.model.nodes.signals import OUR_CONDITION
from nodeward_controller.schedulers.kubernetes import claims
from nodeward_controller.schedulers.kubernetes.announcements import announcement
from nodeward_controller.schedulers.kubernetes.api import Json
from nodeward_controller.schedulers.kubernetes.conditions import signals_of

HOLDS_ANNOTATION = "nodeward/holds"
IGNORE_ANNOTATION = "nodeward/ignore"
TAINT = {"key": "nodeward/held", "effect": "NoSchedule"}
UNTESTED_TAINT = "nodeward/untested"

_POOL_LABELS = (
    "sunk.coreweave.com/nodeset",
    "compute.coreweave.com/node-pool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "doks.digitalocean.com/node-pool",
)
_NVLINK_DOMAIN_LABELS = (
    "ds.coreweave.com/nvlink.domain",
    "topology.k8s.aws/ultraserver-id",
    "oci.oraclecloud.com/host.gpu_memory_fabric_id",
    "topology.nebius.com/nvl-instance-group-id",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
)
_CLIQUE_LABEL = "nvidia.com/gpu.clique"
_NO_DOMAIN = str(uuid.UUID(int=0))
_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "amd.com/gpu")
_GPU_REPLICAS_LABEL = "nvidia.com/gpu.replicas"
_NO_SCALE_DOWN = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")


class _AnnotatedHold(Record):
    name: str
    reason: str = ""
    actor: str | None = None


class _Annotation(Record):
    holds: list[_AnnotatedHold]
    cordoned_before: bool
    annotated: tuple[str, ...] = ()
    """Those of _NO_SCALE_DOWN that we set."""


# What we cannot read, we must not undo.
_UNREADABLE = _Annotation(
    holds=[_AnnotatedHold(name="manual", reason=f"{HOLDS_ANNOTATION} could not be read")], cordoned_before=True
)


@dataclass(frozen=True, slots=True)
class KubeNode:
    name: str
    uid: str
    version: str = field(compare=False)
    labels: Mapping[str, str]
    annotation: str | None
    ignored: bool
    unschedulable: bool
    taints: Sequence[Json]
    problem: str | None
    condition: tuple[str, str] | None
    """The status and message of our own condition."""
    gpus: int
    identity: MachineIdentity
    cordoned_by: str | None
    absences: tuple[Claim, ...]
    announcement: Announcement | None
    no_scale_down: tuple[str, ...]
    """Those of _NO_SCALE_DOWN that it has."""
    signals: tuple[Check, ...]

    @classmethod
    def parse(cls, raw: Json, troubles: Mapping[str, str] | None = None) -> Self:
        """`troubles` is the config's table of conditions."""
        metadata, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
        annotations = metadata.get("annotations") or {}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        ours = conditions.get(OUR_CONDITION)
        info = status.get("nodeInfo") or {}
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            labels={sys.intern(key): sys.intern(value) for key, value in (metadata.get("labels") or {}).items()},
            annotation=annotations.get(HOLDS_ANNOTATION),
            ignored=annotations.get(IGNORE_ANNOTATION, "").lower() == "true",
            unschedulable=bool(spec.get("unschedulable")),
            taints=spec.get("taints") or (),
            problem=_problem(conditions.get("Ready")),
            condition=(ours["status"], ours.get("message", "")) if ours else None,
            gpus=_count_gpus(status.get("capacity") or {}, metadata.get("labels") or {}),
            identity=MachineIdentity(
                spec.get("providerID") or "", info.get("systemUUID") or "", info.get("machineID") or ""
            ),
            cordoned_by=claims.cordoned_by(metadata) if spec.get("unschedulable") else None,
            absences=claims.absences(metadata, spec),
            announcement=announcement(metadata.get("labels") or {}, spec.get("taints") or (), conditions),
            no_scale_down=tuple(key for key in _NO_SCALE_DOWN if key in annotations),
            signals=signals_of(conditions, troubles or {}),
        )

    @property
    def tainted(self) -> bool:
        return any(taint["key"] == TAINT["key"] for taint in self.taints)

    @property
    def untested(self) -> bool:
        return any(taint["key"] == UNTESTED_TAINT for taint in self.taints)

    @property
    def closed(self) -> bool:
        return self.unschedulable or self.tainted

    @property
    def cordoned_by_others(self) -> bool:
        ours = self._ours()
        return self.unschedulable and (ours is None or ours.cordoned_before)

    @property
    def annotated(self) -> set[str]:
        """The annotations against scale-down that are ours."""
        return set(ours.annotated).intersection(self.no_scale_down) if (ours := self._ours()) else set()

    def listing(self, pool_label: str | None) -> Listing:
        ours = self._ours() if self.closed else None  # on an open node, an annotation is only a leftover
        pools = (self.labels.get(label) for label in (pool_label, *_POOL_LABELS) if label)
        cordon = claims.cordon(self.cordoned_by) if self.cordoned_by_others else None
        return Listing(
            problem=self.problem,
            down=self.problem is not None,
            closed=self.closed,
            marks=tuple(Mark(hold.name, hold.reason, hold.actor) for hold in (ours.holds if ours else ())),
            outside_cordon=cordon.detail if cordon else None,
            claims=(cordon, *self.absences) if cordon else self.absences,
            ignored=self.ignored,
            untested=self.untested,
            pool=next(filter(None, pools), None),
            labels=self.labels,
            gpus=self.gpus,
            identity=self.identity,
            signals=self.signals,
            announcement=self.announcement,
            nvlink_domain=_nvlink_domain(self.labels),
        )

    def _ours(self) -> _Annotation | None:
        return None if self.annotation is None else _read_annotation(self.annotation)


@functools.lru_cache(256)  # nodes that were held together have the same one
def _read_annotation(text: str) -> _Annotation:
    try:
        return _Annotation.model_validate_json(text)
    except ValidationError:
        return _UNREADABLE


def holds_patch(node: KubeNode, desired: DesiredState, *, taint: bool) -> Json | None:
    """A patch that applies only to the version it was made from, or None if the node is as wished.

    It is a strategic merge patch, which costs the API server less than a plain one. That too replaces the taints whole.
    """
    theirs = node.cordoned_by_others and not desired.lift_outside_cordon
    ours = node.annotated
    ours_to_set = (key for key in _NO_SCALE_DOWN if key in ours or key not in node.no_scale_down)
    annotated = tuple(ours_to_set) if desired.under_repair else ()
    annotation = _annotation(desired.holds, annotated, cordoned_before=theirs) if desired.holds else None
    unschedulable = bool(desired.holds) or theirs
    tainted = bool(desired.holds) and taint
    dropped = (TAINT["key"], UNTESTED_TAINT) if desired.tested else (TAINT["key"],)
    same_taints = tainted == node.tainted and not (desired.tested and node.untested)
    if same_taints and (annotation, unschedulable, set(annotated)) == (node.annotation, node.unschedulable, ours):
        return None
    spec: Json = {"unschedulable": unschedulable or None}
    if not same_taints:
        others = [other for other in node.taints if other["key"] not in dropped]
        spec["taints"] = [*others, TAINT] if tainted else others
    annotations = {key: "true" if key in annotated else None for key in (*ours, *annotated)}
    if annotation or node.annotation is not None:  # before 1.24, a null becomes "" on a Node that has no annotations
        annotations[HOLDS_ANNOTATION] = annotation
    return {"metadata": {"resourceVersion": node.version, "annotations": annotations}, "spec": spec}


def condition_patch(
    node: KubeNode, failing: Sequence[Check], muted: Sequence[str], cluster: str, now: datetime
) -> Json | None:
    """A strategic merge patch: a plain one would replace every condition, Ready included."""
    status, see = "False" if failing else "True", aim(f"See `nodeward explain {node.name}`", cluster=cluster)
    if failing:
        reason, message = "CheckFailed", f"{'; '.join(map(_failure, fatal_first(failing)))}. {see}"
    elif muted:
        reason, message = "CheckMuted", f"Failing, but muted: {', '.join(muted)}. {see}"
    else:
        reason, message = "ChecksPass", "No check fails"
    # An earlier release said the same in other words, which is no cause to write to every failing node.
    earlier = f"Failing: {', '.join(check.name for check in failing)}. See `nodeward explain {node.name}`"
    if node.condition in ((status, message), (status, earlier)):
        return None
    stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {
        "type": OUR_CONDITION,
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": stamp,
    }
    if node.condition is None or node.condition[0] != status:
        condition["lastTransitionTime"] = stamp
    return {"status": {"conditions": [condition]}}


def _failure(check: Check) -> str:
    """Without the check's message, which may be private, and would be written again at every new reading."""
    return (
        f"{check.name}: the check fails"
        if check.cause == check.name
        else f"{check.cause}: the {check.name} check fails"
    )


@functools.lru_cache(256)
def _annotation(holds: tuple[Hold, ...], annotated: tuple[str, ...], *, cordoned_before: bool) -> str:
    entries = [
        {"name": hold.name, "reason": hold.text, "actor": hold.actor, "since": f"{hold.placed.wall:%FT%TZ}"}
        for hold in holds
    ]
    record = {"version": 1, "holds": entries, "cordoned_before": cordoned_before}
    return json.dumps(record | ({"annotated": annotated} if annotated else {}), ensure_ascii=False)


def _nvlink_domain(labels: Mapping[str, str]) -> str | None:
    """A clique is `UUID.NUMBER`, and one partition of the domain that has the UUID. All zeros stand for none."""
    names = (*map(labels.get, _NVLINK_DOMAIN_LABELS), labels.get(_CLIQUE_LABEL, "").partition(".")[0])
    return next((sys.intern(name) for name in names if name and name != _NO_DOMAIN), None)


def _count_gpus(capacity: Json, labels: Mapping[str, str]) -> int:
    """Under time-slicing, each GPU is offered several times."""
    amounts, replicas = (str(capacity.get(each)) for each in _GPU_RESOURCES), labels.get(_GPU_REPLICAS_LABEL, "")
    offered = sum(int(amount) for amount in amounts if amount.isdecimal())
    return math.ceil(offered / max(1, int(replicas) if replicas.isdecimal() else 1))


def _problem(ready: Json | None) -> str | None:
    if ready is None:
        return "Kubernetes has no Ready condition for it"
    if ready["status"] == "True":
        return None
    detail = one_line(ready.get("message") or ready.get("reason") or "no reason given", 300)
    return f"Kubernetes has Ready={ready['status']} ({detail})"
