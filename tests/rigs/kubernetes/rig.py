"""The cluster as a whole, and its way back to a clean state between tests."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.rigs.kubernetes.api import AdminApi
from tests.rigs.kubernetes.control_plane import ControlPlane
from tests.rigs.kubernetes.image import write_image
from tests.rigs.kubernetes.worker import Worker
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import missing, need
from tests.rigs.waiting import eventually

NODES = ("n1", "n2", "n3")

_SYSTEM_NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}
_KUBELET_CONDITIONS = {"DiskPressure", "MemoryPressure", "PIDPressure", "Ready"}
_KUBELET_LABELS = {f"{beta}kubernetes.io/{key}" for beta in ("", "beta.") for key in ("arch", "hostname", "os")}
_BUILT_IN_ANNOTATIONS = {"node.alpha.kubernetes.io/ttl", "volumes.kubernetes.io/controller-managed-attach-detach"}
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_NOT_BUILT_IN = "labelSelector=kubernetes.io/bootstrapping!=rbac-defaults"
_LEFTOVERS = (
    "/api/v1/nodes?fieldSelector=" + ",".join(f"metadata.name!={name}" for name in NODES),
    "/api/v1/namespaces/default/configmaps?fieldSelector=metadata.name!=kube-root-ca.crt",
    "/api/v1/namespaces/default/secrets",
    "/api/v1/namespaces/default/serviceaccounts?fieldSelector=metadata.name!=default",
    "/apis/coordination.k8s.io/v1/namespaces/default/leases",
    f"{_RBAC}/clusterrolebindings?{_NOT_BUILT_IN}",
    f"{_RBAC}/clusterroles?{_NOT_BUILT_IN}",
)
_NAMESPACED_LEFTOVERS = (  # owners come before what they own
    "/apis/apps/v1/namespaces/{}/deployments",
    "/apis/apps/v1/namespaces/{}/replicasets",
    "/apis/apps/v1/namespaces/{}/daemonsets",
    "/apis/apps/v1/namespaces/{}/statefulsets",
    "/apis/batch/v1/namespaces/{}/jobs",
    "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
    f"{_RBAC}/namespaces/{{}}/rolebindings?{_NOT_BUILT_IN}",
    f"{_RBAC}/namespaces/{{}}/roles?{_NOT_BUILT_IN}",
)
_AT_ONCE = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


class Kubernetes(AdminApi):
    """Three nodes. `reset()` starts whatever is not running, and so also starts the cluster."""

    def __init__(self, sandbox: Sandbox, *, durable: bool = False) -> None:
        """A `durable` etcd syncs to disk, as a real one does. In tests, a busy disk would then hold up every lease."""
        need("kubelet")
        if not Path("/sys/fs/cgroup/memory/tasks").exists():
            missing("cgroup v1, to nest kubelets", "boot with systemd.unified_cgroup_hierarchy=0")
        self._sandbox = sandbox
        self._folder = sandbox.folder / "kubernetes"
        self._folder.mkdir()
        plane = ControlPlane(sandbox, self._folder, NODES, durable=durable)
        super().__init__(plane)
        self.url = plane.url
        self.ca_file = plane.ca_file
        self.tokens = plane.tokens
        self.audit = plane.audit
        self.admin_kubeconfig = plane.kubeconfig("admin")
        self.nodeward_kubeconfig = plane.kubeconfig("nodeward")
        """For the user `nodeward`, who has no rights until a test binds a role to it."""
        self.workers = {
            name: Worker(sandbox, self._folder / name, number, plane.kubeconfig(f"system:node:{name}"))
            for number, name in enumerate(NODES, start=1)
        }
        self.daemons = dict(plane.daemons)
        self._spare_numbers = itertools.count(len(NODES) + 1)
        write_image(self._folder / "image.tar")
        for name, worker in self.workers.items():
            self.daemons |= {f"containerd-{name}": worker.containerd, f"kubelet-{name}": worker.kubelet}
            worker.containerd.start()
            worker.load_image(self._folder / "image.tar")

    def kubectl(self, *arguments: str | Path, stdin: str = "", check: bool = True) -> str:
        """Run kubectl as `admin`, and return its output."""
        options = (f"--kubeconfig={self.admin_kubeconfig}", f"--cache-dir={self._folder}/cache")
        return self._sandbox.run(need("kubectl"), *options, *arguments, stdin=stdin, check=check).stdout

    def grant(self, cluster_role: str, user: str = "nodeward") -> None:
        self.create(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": f"{user}-{cluster_role}"},
                "roleRef": {"kind": "ClusterRole", "name": cluster_role},
                "subjects": [{"kind": "User", "name": user}],
            }
        )

    def forbid_events(self) -> None:
        """Two rights allow them: one in `default` for nodes, and one everywhere for pods."""
        self.api("DELETE", f"{_RBAC}/namespaces/default/rolebindings/nodeward")
        role = f"{_RBAC}/clusterroles/nodeward"
        rules = [rule for rule in self.api("GET", role)["rules"] if rule["resources"] != ["events"]]
        self.api("PATCH", role, {"rules": rules})

    def helm(self, *arguments: str | Path, **options: Any) -> str:
        """Run Helm as `admin`, and return its output."""
        env = {"KUBECONFIG": str(self.admin_kubeconfig), "HOME": str(self._folder)}
        return self._sandbox.run(need("helm"), *arguments, env=env, **options).stdout

    def join(self, name: str, prepare: Callable[[Worker], None] = lambda _: None) -> Worker:
        """Start a further node, which registers itself shortly after `prepare`. The caller must `power_off()` it."""
        number = next(self._spare_numbers)
        assert number < 100, "the ports for further nodes are used up"
        kubeconfig = self._control_plane.kubeconfig(f"system:node:{name}")
        worker = Worker(self._sandbox, self._folder / str(number) / name, number, kubeconfig)
        worker.containerd.start()
        worker.load_image(self._folder / "image.tar")
        prepare(worker)
        worker.kubelet.start()
        return worker

    def reset(self) -> None:
        """Leave three ready, empty and unmarked nodes, and nothing else that a test made."""
        restarted_at = self._revive()
        self._remove_leftovers()
        for name in NODES:
            eventually(lambda name=name: self._is_clean(name, restarted_at.get(name, 0)), timeout=60)
        eventually(lambda: self.api("GET", "/api/v1/namespaces/default/serviceaccounts/default"), timeout=90)
        self.api("DELETE", "/api/v1/namespaces/default/events")
        self.audit.forget()

    def _revive(self) -> dict[str, int]:
        """Restart what a test disturbed, and what depends on it: after an outage, clients back off for long.

        Returns the time at which each restarted kubelet was started.
        """
        plane = self._control_plane.daemons
        outage = not (plane["etcd"].undisturbed and plane["apiserver"].undisturbed)
        for daemon in plane.values():
            if outage or not daemon.undisturbed:
                daemon.kill()
        for daemon in plane.values():
            daemon.start().settle()

        registered = {node["metadata"]["name"] for node in self.api("GET", "/api/v1/nodes")["items"]}
        restarted_at = {}
        for name, worker in self.workers.items():
            static_pods = list(worker.manifests.iterdir())
            for manifest in static_pods:
                manifest.unlink()
            intact = worker.kubelet.undisturbed and worker.containerd.undisturbed and name in registered
            if outage or static_pods or not intact:
                worker.kubelet.kill()
                worker.containerd.thaw()
                worker.containerd.start().settle()
                restarted_at[name] = int(time.time())
                worker.kubelet.start(wait=False).settle()
        return restarted_at

    def _remove_leftovers(self) -> None:
        for collection in _LEFTOVERS:
            self.api("DELETE", collection)
        for namespace in self._namespaces():
            for collection in _NAMESPACED_LEFTOVERS:
                self.api("DELETE", collection.format(namespace), _AT_ONCE)
        eventually(self._remove_pods)
        for namespace in self._namespaces() - _SYSTEM_NAMESPACES:
            self._control_plane.request("DELETE", f"/api/v1/namespaces/{namespace}")
        eventually(lambda: self._namespaces() == _SYSTEM_NAMESPACES, timeout=60)

    def _namespaces(self) -> set[str]:
        return {namespace["metadata"]["name"] for namespace in self.api("GET", "/api/v1/namespaces")["items"]}

    def _remove_pods(self) -> bool:
        """Returns whether there were none. A pod may go by itself meanwhile, so replies do not matter."""
        pods = self.pods()
        for pod in pods:
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
            self._control_plane.request("PATCH", path, {"metadata": {"finalizers": None}})
            self._control_plane.request("DELETE", path, _AT_ONCE)
        return not pods

    def _is_clean(self, name: str, restarted_at: int) -> bool:
        """A probe that takes a test's marks off a node, and passes once it is ready and has none."""
        assert self.has_reported_ready(name, restarted_at), f"{name} has {self.conditions(name).get('Ready')}"
        node = self.node(name)
        metadata, conditions = node["metadata"], node["status"].get("conditions", [])

        labels = dict.fromkeys(metadata["labels"].keys() - _KUBELET_LABELS)
        annotations = dict.fromkeys(metadata.get("annotations", {}).keys() - _BUILT_IN_ANNOTATIONS)
        resources = dict.fromkeys(key for key in node["status"]["capacity"] if "/" in key)  # such as nvidia.com/gpu
        kept = [condition for condition in conditions if condition["type"] in _KUBELET_CONDITIONS]
        closed = node["spec"].keys() & {"taints", "unschedulable"}
        if not (labels or annotations or resources or closed or kept != conditions):
            return True
        spec = {"taints": None, "unschedulable": None}
        self.patch_node(name, {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
        status = {"conditions": kept, "capacity": resources, "allocatable": resources}
        self.api("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})
        raise AssertionError(f"{name} had marks: {[*labels, *annotations, *resources, node['spec'], conditions]}")
