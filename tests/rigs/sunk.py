"""The SunkCluster kind on the real API server. The definition is ours, and the test plays CoreWeave's operator."""

import json
from typing import Self

from tests.rigs import REPOSITORY
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.waiting import eventually

RBAC = REPOSITORY / "deploy/rbac-sunk.yaml"

_GROUP = "sunk.coreweave.com"
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_NODE_GROUP = _ANYTHING | {
    "required": ["name", "instanceType", "count"],
    "properties": {
        "name": {"type": "string"},
        "instanceType": {"type": "string"},
        "count": {"type": "integer", "minimum": 0},
        "controlPlane": {"type": "boolean", "default": False},
    },
}
_SPEC = _ANYTHING | {"properties": {"nodes": {"type": "array", "items": _NODE_GROUP}}}


def group(name: str, count: int, instance_type: str = "gd-8xh100ib-i128", *, control_plane: bool = False) -> dict:
    return {"name": name, "instanceType": instance_type, "count": count, "controlPlane": control_plane}


class Sunk:
    """As a context manager it defines the kind, and removes it afterwards with all its objects."""

    def __init__(self, kubernetes: Kubernetes, namespace: str = "default", name: str = "slurm") -> None:
        self._kubernetes = kubernetes
        self.namespace = namespace
        self.name = name
        self._collection = f"/apis/{_GROUP}/v1alpha1/namespaces/{namespace}/sunkclusters"
        self._path = f"{self._collection}/{name}"

    def __enter__(self) -> Self:
        self.define()
        return self

    def __exit__(self, *_: object) -> None:
        self.undefine()

    def define(self, version: str = "v1alpha1", kind: str = "SunkCluster") -> None:
        """Standard SUNK has kinds in the same group, such as NodeSet, but no SunkCluster."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": _SPEC, "status": _ANYTHING}}}
        served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        spec = {"group": _GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]}
        self._kubernetes.api("POST", _DEFINITIONS, {"metadata": {"name": f"{plural}.{_GROUP}"}, "spec": spec})
        eventually(lambda: plural in json.dumps(self._kubernetes.api("GET", f"/apis/{_GROUP}/{version}")))
        eventually(self._is_discovered)

    def undefine(self) -> None:
        for definition in self._kubernetes.api("GET", _DEFINITIONS)["items"]:  # all at once would leave their objects
            self._kubernetes.api("DELETE", f"{_DEFINITIONS}/{definition['metadata']['name']}")
        eventually(lambda: not self._kubernetes.api("GET", _DEFINITIONS)["items"] and not self._is_discovered())

    def grant(self, *, scaling: bool = True) -> None:
        """Give the user `nodeward` the rights of deploy/rbac-sunk.yaml."""
        documents = RBAC.read_text().split("---\n")
        self._kubernetes.kubectl("create", "-f", "-", stdin="---\n".join(documents if scaling else documents[:2]))

    def create(self, *groups: dict, version: str | None = "8.0.0", ready: bool = True) -> None:
        """Unless it is `ready`, it has no status yet. Any namespace but `default` is made here."""
        if self.namespace != "default":
            self._kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        metadata = {"namespace": self.namespace, "name": self.name}
        spec = {"sunkVersion": version, "nodes": groups}
        self._kubernetes.create(
            {"apiVersion": f"{_GROUP}/v1alpha1", "kind": "SunkCluster", "metadata": metadata, "spec": spec}
        )
        if ready:
            self.report("Ready")

    def delete(self) -> None:
        self._kubernetes.api("DELETE", self._path)

    def get(self) -> dict:
        return self._kubernetes.api("GET", self._path)

    def counts(self) -> dict[str, int]:
        return {each["name"]: each["count"] for each in self.get()["spec"]["nodes"]}

    def set_groups(self, *groups: dict) -> None:
        self._kubernetes.api("PATCH", self._path, {"spec": {"nodes": groups}})

    def report(self, reason: str, message: str = "", condition: str = "NodePoolsAvailable") -> None:
        """Set Ready and one more condition, dropping the rest: Ready, InProgress, Bootstrapping, Degraded or Error."""
        shared = {"status": str(reason == "Ready"), "reason": reason}
        status = {"conditions": [shared | {"type": "Ready"}, shared | {"type": condition, "message": message}]}
        if reason == "Ready":
            status["lastReadyTime"] = "2026-01-01T00:00:00Z"
        self._kubernetes.api("PATCH", f"{self._path}/status", {"status": status})

    def label(self, node: str, nodeset: str) -> None:
        """Mark a node as SUNK's node controller does, in either mode."""
        labels = {"nodeset": nodeset, "namespace": self.namespace, "cluster": self.name}
        self._kubernetes.patch_node(node, {"metadata": {"labels": {f"{_GROUP}/{k}": v for k, v in labels.items()}}})

    def _is_discovered(self) -> bool:
        return any(each["name"] == _GROUP for each in self._kubernetes.api("GET", "/apis")["groups"])
