"""The Events that we post, which `kubectl describe` shows. Pure."""

from datetime import datetime

from nodeward_controller.model.incidents.incident import AffectedJob
from nodeward_controller.schedulers.kubernetes.api import Json
from nodeward_controller.schedulers.kubernetes.nodes import KubeNode


def path(namespace: str) -> str:
    return f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"


def about_node(node: KubeNode, kind: str, message: str, now: datetime) -> Json:
    regarding = {"kind": "Node", "name": node.name, "uid": node.uid}
    return _event({"generateName": "nodeward-"}, "Normal", kind.capitalize(), regarding, message, now)


def about_pod(pod: AffectedJob, incident: int, message: str, now: datetime) -> Json:
    """Its name makes a second copy a conflict."""
    regarding = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return _event({"name": f"nodeward-incident-{incident}.{pod.uid}"}, "Warning", "Incident", regarding, message, now)


def _event(metadata: Json, severity: str, action: str, regarding: Json, message: str, now: datetime) -> Json:
    return {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": metadata,
        "eventTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "type": severity,
        "action": action,
        "reason": f"Nodeward{action}",
        "note": message.encode()[:1024].decode(errors="ignore"),
        "regarding": {"apiVersion": "v1", **regarding},
        "reportingController": "nodeward/controller",
        "reportingInstance": "nodeward-controller",
    }
