"""Three machines that are in Kubernetes and in Slurm at once."""

from tests.rigs.kubernetes import Kubernetes
from tests.rigs.processes import Daemon
from tests.rigs.sandbox import Sandbox
from tests.rigs.slurm import NODES, Slurm


class Cluster:
    nodes = NODES

    def __init__(self, sandbox: Sandbox, kubernetes: Kubernetes, slurm: Slurm) -> None:
        self.sandbox = sandbox
        self.kubernetes = kubernetes
        self.slurm = slurm

    def daemon(self, name: str, node: str | None = None) -> Daemon:
        """A node's kubelet, containerd or slurmd; or etcd, apiserver, controller-manager, scheduler, munged,
        slurmctld or slurmrestd.
        """
        return (self.kubernetes.daemons | self.slurm.daemons)[f"{name}-{node}" if node else name]

    def agent_checks(self, node: str) -> str:
        """The tables of an agent's config that point it at a node's daemons."""
        worker = self.kubernetes.workers[node]
        return (
            f'[checks.kubelet]\nurl = "{worker.healthz_url}"\n'
            f'[checks.runtime]\nsocket = "{worker.runtime_socket}"\n'
            f'[checks.slurmd]\nconf = "{self.slurm.conf}"\nnode = "{node}"\n'
        )
