"""The site at which the release was recorded, and at which the current code takes over. The data's README has a map."""

import hashlib
import json
import uuid
from pathlib import Path

from tests.rigs.agents import script_table
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.nvml import Nvml
from tests.rigs.processes import Daemon
from tests.rigs.providers import Provider
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import apply_rbac, cluster_table
from tests.rigs.slurm import Slurm

DATA = Path(__file__).parents[1] / "data/release-1"
NODES = tuple(f"n{number}" for number in range(1, 10))
"""All are in Slurm, and the first three in Kubernetes too."""
BUILT = "train"
"""The cluster that `apply` made."""

# What stands in the data for that which differs from machine to machine.
IDENTITY = {"systemUUID": ("system_uuid", "SYSTEM-UUID"), "machineID": ("machine_id", "MACHINE-ID")}
CONTEXT_URL, CONTEXT_TOKEN_FILE = "http://127.0.0.1:8470", "/home/alice/ci.token"

KEEP_HISTORY = 'keep_history = "36500d"\n'
_AUTOMATION = {
    "confirm_after": "1s",
    "probation": "1s",
    "max_held": "100%",
    "max_new": 100,
    "pools": {"spare": {"mode": "cordon"}},
}
_POOLS = {"gpu": {"nodes": "n[1-5]"}, "batch": {"nodes": "n[6-8]"}, "spare": {"nodes": "n9"}}

# So that neither the machine id nor a path of the machine that runs it gets into what the agent says.
_AS_A_NODE = """
[ ! -e /etc/machine-id ] || mount --bind "$0/machine-id" /etc/machine-id || exit
mount --bind "$0/log" /var/log && exec "$@"
"""
_ACTION = """
echo "$1" >>"$0/actions"
while [ -e "$0/$1.waits" ]; do sleep 0.1; done
[ ! -e "$0/$1.fails" ] || { echo "$1 is broken"; exit 1; }
"""


def set_the_stage(kubernetes: Kubernetes, slurm: Slurm) -> int:
    """Unmarked nodes, and the work that the drain waits for. Returns the job on n4."""
    kubernetes.reset()
    slurm.reset(NODES)
    apply_rbac(kubernetes)
    job = slurm.run_job("n4")
    kubernetes.run_deployment("web", 1, "n1", terminationGracePeriodSeconds=1)
    kubernetes.add_pdb("web")
    return job


def controller_tables(kubernetes: Kubernetes, slurm: Slurm, provider: Provider) -> str:
    cluster = cluster_table(
        kubernetes={"kubeconfig": kubernetes.nodeward_kubeconfig},
        slurm={"conf": slurm.conf, "poll_interval": "300ms"},
        automation=_AUTOMATION,
        pools=_POOLS,
    )
    return f'{provider.table()}poll_interval = "2s"\n{cluster}'


def keep_history(controller: Controller) -> None:
    """Or what was recorded would be deleted once it is 90 days old."""
    controller.config.write_text(KEEP_HISTORY + controller.config.read_text())


def read_api(controller: Controller) -> dict:
    """The answers that show what is stored, by path. Operations are by id, and events oldest first."""
    paths = ["tokens"]
    for cluster in (CLUSTER, BUILT):
        root = f"clusters/{cluster}"
        paths += [root, *(f"{root}/{part}" for part in ("pools", "holds", "automation", "billing"))]
        paths += [f"{root}/nodes/{node['name']}" for node in controller.get(f"{root}/nodes")["items"]]
    answers = {path: controller.get(path) for path in paths}
    operations = controller.get("operations?limit=1000")["items"]
    for operation in operations:  # the list grows, so that children of children are read too
        operations += controller.get(f"operations?limit=1000&parent={operation['id']}")["items"]
    answers |= {f"operations/{operation['id']}": operation for operation in operations}
    for cluster in (CLUSTER, BUILT):
        answers[f"clusters/{cluster}/events"] = controller.get(f"clusters/{cluster}/events?limit=1000")["items"][::-1]
    return answers


class Machine:
    """What an agent runs on. Its actions only note that they ran."""

    def __init__(self, name: str, folder: Path, broker_url: str, *, cluster: str = CLUSTER, gpus: int = 0) -> None:
        self.name = name
        self.folder = folder = folder / name
        self.state = folder / "state"
        self.kernel_log = folder / "log/kern.log"
        self.kernel_log.parent.mkdir(parents=True)
        self.kernel_log.touch()
        (folder / "actions").touch()
        (folder / "machine-id").write_text(hashlib.sha256(name.encode()).hexdigest()[:32])
        (folder / "boot_id").write_text(str(uuid.uuid5(uuid.NAMESPACE_DNS, name)))
        self._env = Nvml(folder, gpus).env if gpus else {}

        text = f'cluster = "{cluster}"\nnode = "{name}"\nstate_dir = "state"\nboot_id_file = "boot_id"\n'
        text += f'heartbeat = "5s"\n[broker]\nurl = "{broker_url}"\n'
        for check in ("kubelet", "runtime", "slurmd", "infiniband", "host"):
            text += f"[checks.{check}]\nenabled = false\n"
        text += "[checks.gpu]\n" + ('sysfs = "sys"\n' if gpus else "enabled = false\n")
        text += '[checks.kernel]\nsource = "/var/log/kern.log"\n'
        probe = '[ ! -e "$0" ] || { echo not mounted; exit 2; }'
        text += script_table("lustre", "sh", "-c", probe, folder / "lustre.fails", settings='interval = "1s"')
        text += "[actions]\n"
        for action in ("reset-gpu", "reboot", "validate", "site-upgrade"):
            text += f"{action} = {json.dumps(['sh', '-c', _ACTION, str(folder), action])}\n"
        (folder / "agent.toml").write_text(text)

    @property
    def actions(self) -> list[str]:
        return (self.folder / "actions").read_text().split()

    def agent(self, sandbox: Sandbox, program: str | Path) -> Daemon:
        """It is not started yet."""
        command = [program, "run", "--config", self.folder / "agent.toml"]
        as_a_node = ["unshare", "--mount", "sh", "-c", _AS_A_NODE, self.folder]
        return Daemon([*as_a_node, *command], self.folder / "agent.log", self._env, spawn=sandbox.spawn)

    def reboot(self) -> None:
        (self.folder / "boot_id").write_text(str(uuid.uuid4()))
