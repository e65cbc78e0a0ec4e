"""Pods that wait for a node, and which nodes they could use. In doubt, a pod could use a node. Pure."""

from collections.abc import Mapping

from nodeward_common.selectors import Selector
from nodeward_controller.schedulers.kubernetes.api import Json
from nodeward_controller.schedulers.kubernetes.nodes import TAINT, KubeNode

QUERY = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}

_FROM_OUR_HOLD = (TAINT["key"], "node.kubernetes.io/unschedulable")


def could_use(pod: Json, node: KubeNode) -> bool:
    """If the node were open."""
    spec = pod["spec"]
    if spec.get("schedulingGates") or pod["metadata"].get("deletionTimestamp"):
        return False
    taints = (
        each for each in node.taints if each["effect"] != "PreferNoSchedule" and each["key"] not in _FROM_OUR_HOLD
    )
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or [{}]
    return (
        (spec.get("nodeSelector") or {}).items() <= node.labels.items()
        and any(_meets(node, term) for term in terms)
        and all(any(_tolerates(each, taint) for each in spec.get("tolerations") or ()) for taint in taints)
    )


def _meets(node: KubeNode, term: Json) -> bool:
    def matches(key: str, values: Mapping[str, str]) -> bool:
        known = [each for each in term.get(key) or () if each["operator"] not in ("Gt", "Lt")]
        return Selector.from_object({"matchExpressions": known}).matches(values)

    return matches("matchExpressions", node.labels) and matches("matchFields", {"metadata.name": node.name})


def _tolerates(toleration: Json, taint: Json) -> bool:
    same_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    return same_value and all(toleration.get(key, "") in ("", taint[key]) for key in ("key", "effect"))
