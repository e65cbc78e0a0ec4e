"""Real Kubernetes in a sandbox: etcd, the control plane, and a kubelet and a containerd for each node."""

from tests.rigs.kubernetes.rig import Kubernetes

__all__ = ["Kubernetes"]
