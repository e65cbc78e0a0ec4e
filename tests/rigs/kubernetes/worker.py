"""One node: a real kubelet over a real containerd."""

import contextlib
import json
import resource
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

import psutil

from tests.rigs.kubernetes.image import IMAGE
from tests.rigs.processes import listening
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import need

DNS_ADDRESS = "192.0.2.253"
"""Nothing answers there without a `PodNetwork`."""

_CONTAINERD_CONFIG = """\
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
disabled_plugins = [
    "io.containerd.internal.v1.opt",
    "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.btrfs",
    "io.containerd.snapshotter.v1.devmapper",
    "io.containerd.snapshotter.v1.zfs",
]
[grpc]
address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "{folder}/cni"
bin_dir = "{folder}/cni"
"""

# containerd calls the network ready only once some CNI config parses. Pods on the host's network never use it.
_CNI_CONFIG = {"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}


class Worker:
    def __init__(self, sandbox: Sandbox, folder: Path, number: int, kubeconfig: Path) -> None:
        self.name = folder.name
        self.number = number
        self.cni = folder / "cni"
        """The network's config and its plugins."""
        self._folder = folder
        self._sandbox = sandbox
        self.runtime_socket = folder / "containerd.sock"
        self.manifests = folder / "manifests"
        """A pod's manifest written here becomes a static pod."""
        healthz_port = 21300 + number
        self.healthz_url = f"http://127.0.0.1:{healthz_port}/healthz"
        address = f"192.0.2.{number}"  # on the sandbox's loopback interface; the kubelet refuses 127.0.0.1

        self.manifests.mkdir(parents=True)
        self.cni.mkdir()
        (self.cni / "lo.conflist").write_text(json.dumps(_CNI_CONFIG))
        (folder / "containerd.toml").write_text(
            _CONTAINERD_CONFIG.format(folder=folder, socket=self.runtime_socket, image=IMAGE)
        )
        (folder / "kubelet.json").write_text(json.dumps(self._kubelet_config(folder, 21200 + number, healthz_port)))

        self._inside = sandbox.nest(Path(__file__).with_name("node.sh"), folder, self.name, address)
        self.containerd = self._inside.daemon(
            "containerd",
            [need("containerd"), f"--config={folder}/containerd.toml"],
            ready=lambda: listening(self.runtime_socket),
        )
        self.kubelet = self._inside.daemon(
            "kubelet",
            [
                need("kubelet"),
                f"--config={folder}/kubelet.json",
                f"--kubeconfig={kubeconfig}",
                f"--root-dir={folder}/kubelet",
                f"--cert-dir={folder}/pki",
                f"--node-ip={address}",
            ],
            ready=lambda: listening(healthz_port),
        )

    def load_image(self, archive: Path) -> None:
        self.ctr("images", "import", archive, timeout=300)

    def keep_images_in_memory(self) -> None:
        """A large image is thousands of files, which a disk is slow to sync and to remove. Call it before pods run."""
        self.containerd.stop()
        move = "mv $0 $0.old && mkdir $0 && mount -t tmpfs tmpfs $0 && cp -a $0.old/. $0"
        self.run("sh", "-c", move, self._folder / "containerd")
        self.containerd.start()

    def ctr(self, *arguments: str | Path, **options: Any) -> CompletedProcess[str]:
        return self.run(need("ctr"), "-a", self.runtime_socket, "-n", "k8s.io", *arguments, **options)

    def run(self, *command: str | Path, **options: Any) -> CompletedProcess[str]:
        """Run a program among this node's mounts."""
        return self._inside.run(*command, **options)

    def power_off(self) -> None:
        """End it for good, with its containers. Their shims outlive containerd, adopted by PID 1."""
        mounts = self._inside.run("readlink", "/proc/self/ns/mnt").stdout.strip()
        self.kubelet.kill()
        self.containerd.kill()
        for parent in (*self._sandbox.init.children(), *psutil.Process().children()):
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                if str(Path(f"/proc/{parent.pid}/ns/mnt").readlink()) == mounts:
                    for process in (*parent.children(recursive=True), parent):
                        with contextlib.suppress(psutil.NoSuchProcess):
                            process.kill()
        self._inside.end_holder()

    def _kubelet_config(self, folder: Path, port: int, healthz_port: int) -> dict:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": port,
            "healthzPort": healthz_port,
            "containerRuntimeEndpoint": f"unix://{self.runtime_socket}",
            "staticPodPath": str(self.manifests),
            "volumePluginDir": str(folder / "flex"),
            "resolvConf": "",
            "clusterDNS": [DNS_ADDRESS],
            "clusterDomain": "cluster.local",
            # Quick to be missed, and quick to come back.
            "nodeLeaseDurationSeconds": 4,
            "nodeStatusUpdateFrequency": "1s",
            "nodeStatusReportFrequency": "5m",
            # The machine is not this kubelet's to manage.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "makeIPTablesUtilChains": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "0%"},
            "localStorageCapacityIsolation": False,
        }
