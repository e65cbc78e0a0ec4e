"""A stand-in for the operator of Slurm on Kubernetes, after what Slinky's source and SUNK's manual describe.

A pod with a container named `slurmd` represents a real slurmd that runs beside the cluster as a dynamic node.
"""

from tests.rigs.kubernetes import Kubernetes, manifests
from tests.rigs.slurm import Slurm

SLURM_NODE = "worker-0"
PODS_TABLE = {"selector": "app=worker-0"}
PREFIX = "slurm-operator: "


class SlurmOperator:
    """It acts only in `sync()`, so that a test can see what the controller does while it has not."""

    def __init__(self, kubernetes: Kubernetes, slurm: Slurm, machine: str) -> None:
        self._kubernetes = kubernetes
        self._slurm = slurm
        self.slurmd = slurm.add_dynamic_node(SLURM_NODE)
        self.place_pod(machine)

    def place_pod(self, machine: str) -> None:
        self._machine = machine
        manifest = manifests.pod(SLURM_NODE, machine)
        manifest["spec"]["containers"][0]["name"] = "slurmd"
        self._kubernetes.create(manifest)
        self._kubernetes.wait_for_pods(SLURM_NODE)

    def sync(self) -> None:
        """Make Slurm follow the cordon, and leave anyone else's drain alone."""
        drained = "DRAIN" in self._slurm.state(SLURM_NODE)
        if self._kubernetes.cordoned(self._machine):
            if not drained:
                self._slurm.drain(SLURM_NODE, f"{PREFIX}Node ({self._machine}) was cordoned")
        elif drained and self._slurm.reason(SLURM_NODE).startswith(PREFIX):
            self._slurm.scontrol("update", f"NodeName={SLURM_NODE}", "State=UNDRAIN")
