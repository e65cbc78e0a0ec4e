"""The marks with which people, autoscalers and platforms claim a Node. Pure."""

from collections.abc import Iterator

from nodeward_common.api.resources import ClaimKind
from nodeward_common.text import one_line
from nodeward_controller.model.nodes.observations import Claim
from nodeward_controller.schedulers.kubernetes.api import Json

_SCHEDULER = "kubernetes"
AWS = "AWS's termination handler"
AWS_MAINTENANCE_TAINT = "aws-node-termination-handler/scheduled-maintenance"

# Marks that only announce or advise are left out, such as DeletionCandidateOfClusterAutoscaler. So are those that say
# that a machine is off, as a broken one gets them too.
_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": (ClaimKind.REMOVAL, "cluster-autoscaler"),
    "karpenter.sh/disrupted": (ClaimKind.REMOVAL, "Karpenter"),
    "karpenter.sh/disruption": (ClaimKind.REMOVAL, "Karpenter"),
    "aws-node-termination-handler/spot-itn": (ClaimKind.REMOVAL, AWS),
    "aws-node-termination-handler/asg-lifecycle-termination": (ClaimKind.REMOVAL, AWS),
    AWS_MAINTENANCE_TAINT: (ClaimKind.MAINTENANCE, AWS),
    "cloud.google.com/impending-node-termination": (ClaimKind.MAINTENANCE, "GKE"),
    "cloud.google.com/maintenance-window-started": (ClaimKind.MAINTENANCE, "GKE"),
    "remediator.kubernetes.azure.com/unschedulable": (ClaimKind.MAINTENANCE, "AKS"),
    "remediator.aks.microsoft.com/unschedulable": (ClaimKind.MAINTENANCE, "AKS"),
}
_MAINTENANCE_LABELS = (
    ("cloud.google.com/active-node-maintenance", "ONGOING", "GKE"),
    ("oci.oraclecloud.com/host.maintenance.state", "IN_PROGRESS", "Oracle Cloud"),
)
_DOING = {ClaimKind.REMOVAL: "being removed", ClaimKind.MAINTENANCE: "under maintenance"}


def absences(metadata: Json, spec: Json) -> tuple[Claim, ...]:
    """At most one of each kind."""
    found: dict[ClaimKind, Claim] = {}
    for kind, by, mark in _marks(metadata, spec):
        detail = _DOING[kind] + (f" by {by}" if by else "") + f" ({mark})"
        found.setdefault(kind, Claim(kind, _SCHEDULER, by, detail, away=True))
    return tuple(found.values())


def cordon(by: str | None) -> Claim:
    return Claim(ClaimKind.CORDON, _SCHEDULER, by, "cordoned in Kubernetes by someone else")


def cordoned_by(metadata: Json) -> str | None:
    """The program that set `unschedulable`, as the API server recorded it."""
    for entry in metadata.get("managedFields") or ():
        if "f:unschedulable" in (entry.get("fieldsV1") or {}).get("f:spec", {}):
            return one_line(entry.get("manager", ""), 128) or None
    return None


def _marks(metadata: Json, spec: Json) -> Iterator[tuple[ClaimKind, str | None, str]]:
    for taint in spec.get("taints") or ():
        if known := _TAINTS.get(taint["key"]):
            yield *known, f"taint {taint['key']}"
    if metadata.get("deletionTimestamp"):
        yield ClaimKind.REMOVAL, None, "its Node has a deletionTimestamp"
    for key, value, by in _MAINTENANCE_LABELS:
        if (metadata.get("labels") or {}).get(key) == value:
            yield ClaimKind.MAINTENANCE, by, f"label {key}={value}"
