"""Manifests that work on the test cluster. Each labels its pods `app=NAME`."""

from typing import Any

from tests.rigs.kubernetes.image import IMAGE


def pod(
    name: str,
    node: str | None = None,
    *,
    command: list[str] | None = None,
    labels: dict[str, str] | None = None,
    **spec: Any,
) -> dict:
    """A pod bound to a node, or else left to the scheduler. Further keywords go into its spec."""
    container = {"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "command": command}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name} | (labels or {})},
        "spec": {
            "nodeName": node,
            "hostNetwork": True,  # there is no network plugin
            "automountServiceAccountToken": False,
            "containers": [container],
            **spec,
        },
    }


def deployment(name: str, replicas: int = 1, node: str | None = None, **pod_options: Any) -> dict:
    """Its pods prefer `node`, and go elsewhere once that is cordoned."""
    if node:
        preference = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]}
        pod_options.setdefault("affinity", {"nodeAffinity": preferred})
    return _workload("apps/v1", "Deployment", name, pod_options, selector=_selector(name), replicas=replicas)


def daemon_set(name: str, **pod_options: Any) -> dict:
    return _workload("apps/v1", "DaemonSet", name, pod_options, selector=_selector(name))


def job(name: str, node: str | None = None, **pod_options: Any) -> dict:
    return _workload("batch/v1", "Job", name, {"node": node, "restartPolicy": "Never"} | pod_options)


def pdb(name: str, app: str | None = None, **spec: Any) -> dict:
    """A budget for the pods of `app`, by default its own name. Without keywords for its spec, it allows nothing."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": _selector(app or name), **(spec or {"minAvailable": 1000})},
    }


def _selector(app: str) -> dict:
    return {"matchLabels": {"app": app}}


def _workload(api_version: str, kind: str, name: str, pod_options: dict[str, Any], **spec: Any) -> dict:
    sample = pod(name, **pod_options)
    template = {"metadata": {"labels": sample["metadata"]["labels"]}, "spec": sample["spec"]}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": {"template": template, **spec}}
