"""Reading and writing the test cluster as its admin."""

import json
from datetime import datetime
from typing import Any

from tests.rigs.kubernetes import manifests
from tests.rigs.kubernetes.control_plane import ControlPlane
from tests.rigs.waiting import eventually

_CLUSTER_WIDE = {"ClusterRole", "ClusterRoleBinding", "Namespace", "Node"}


class AdminApi:
    """Objects are plain JSON. Unless a manifest names a namespace, it is `default`."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self._control_plane = control_plane

    def api(self, method: str, path: str, body: Any = None) -> dict:
        """A request that must succeed. A PATCH is a merge patch."""
        status, text = self._control_plane.request(method, path, body)
        assert status < 300, f"{method} {path}: {status} {text}"
        return json.loads(text)

    def create(self, manifest: dict) -> dict:
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        scope = "" if kind in _CLUSTER_WIDE else f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return self.api("POST", f"{root}{scope}/{kind.lower()}s", manifest)

    def node(self, name: str) -> dict:
        return self.api("GET", f"/api/v1/nodes/{name}")

    def patch_node(self, name: str, patch: dict) -> dict:
        return self.api("PATCH", f"/api/v1/nodes/{name}", patch)

    def cordoned(self, name: str) -> bool:
        return self.node(name)["spec"].get("unschedulable", False)

    def taints(self, name: str) -> list[str]:
        return [taint["key"] for taint in self.node(name)["spec"].get("taints", [])]

    def has_reported_ready(self, name: str, since: float) -> bool:
        """For a kubelet that was started at that Unix time. Until then, Ready is its predecessor's word."""
        ready = self.conditions(name).get("Ready", {})
        is_ready = ready.get("status") == "True"
        return is_ready and datetime.fromisoformat(ready["lastHeartbeatTime"]).timestamp() >= int(since)

    def may(self, verb: str, resource: str) -> bool:
        """Whether the user `nodeward` may do that now. A change to a role takes a moment to count."""
        review = {"spec": {"user": "nodeward", "resourceAttributes": {"verb": verb, "resource": resource}}}
        return self.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    def annotations(self, name: str) -> dict[str, str]:
        return self.node(name)["metadata"].get("annotations", {})

    def conditions(self, name: str) -> dict[str, dict]:
        """A node's conditions, by type."""
        return {condition["type"]: condition for condition in self.node(name)["status"].get("conditions", [])}

    def pods(self, node: str | None = None, app: str | None = None) -> list[dict]:
        """The pods of all namespaces, terminating ones too."""
        selectors = {"fieldSelector=spec.nodeName": node, "labelSelector=app": app}
        query = "&".join(f"{selector}={value}" for selector, value in selectors.items() if value)
        return self.api("GET", f"/api/v1/pods?{query}")["items"]

    def wait_for_pods(self, app: str, count: int = 1) -> list[dict]:
        """Wait until just so many pods of an app are ready and not terminating, and return them."""

        def ready_pods() -> list[dict]:
            pods = self.pods(app=app)
            ready = [pod for pod in pods if _is_ready(pod)]
            assert len(ready) == count, [pod["status"] for pod in pods]
            return ready

        return eventually(ready_pods, timeout=60)

    def run_pod(self, name: str, node: str | None = None, **options: Any) -> dict:
        """An unmanaged pod, once it is ready. `manifests.pod` has the options."""
        self.create(manifests.pod(name, node, **options))
        path = f"/api/v1/namespaces/default/pods/{name}"
        return eventually(lambda: _is_ready(pod := self.api("GET", path)) and pod, timeout=60)

    def run_deployment(self, name: str, replicas: int = 1, node: str | None = None, **options: Any) -> list[dict]:
        """A Deployment's pods, once they are ready. They start on `node`, and are replaced elsewhere if need be."""
        if node:  # its taints go a moment after it is ready or uncordoned
            eventually(lambda: not self.taints(node))
        self.create(manifests.deployment(name, replicas, node, **options))
        pods = self.wait_for_pods(name, replicas)
        assert not node or {pod["spec"]["nodeName"] for pod in pods} == {node}
        return pods

    def add_pdb(self, name: str, app: str | None = None, **spec: Any) -> dict:
        """A PodDisruptionBudget, once it is in force. `manifests.pdb` has the options."""
        self.create(manifests.pdb(name, app, **spec))
        path = f"/apis/policy/v1/namespaces/default/poddisruptionbudgets/{name}"
        return eventually(lambda: "observedGeneration" in (pdb := self.api("GET", path))["status"] and pdb)


def _is_ready(pod: dict) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
