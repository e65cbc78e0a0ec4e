"""A node of the real cluster whose agent offers actions. Each is a stand-in that only writes down its name.

The test's own process then does what the action stands for, since it owns the node's daemons.
"""

import json
import time
import uuid
from pathlib import Path

from tests.rigs.agents import agent_command
from tests.rigs.cluster import Cluster
from tests.rigs.controller import CLUSTER
from tests.rigs.nvml import Nvml
from tests.rigs.waiting import eventually

XID_79 = "NVRM: Xid (PCI:0000:18:00): 79, pid=1, name=train, GPU has fallen off the bus.\n"


class Machine:
    def __init__(
        self,
        cluster: Cluster,
        name: str,
        folder: Path,
        broker_url: str,
        launch,
        *,
        gpus: int = 0,
        scripts: str = "",
        actions: str = "",
    ) -> None:
        self.name = name
        self.restarts_help = True
        self.work_at: dict[str, int] = {}
        """How many pods and jobs the schedulers had there when each action last ran."""
        self._cluster = cluster
        self._served = 0
        self._asked, self._boot_id, self._log = (folder / f"{name}.{end}" for end in ("asked", "boot_id", "kern.log"))
        self.device_checkpoint = folder / f"{name}.kubelet_internal_checkpoint"
        self._asked.touch()
        self._begin_boot()
        self._diag = folder / f"{name}.diag.json"
        self.set_validation(passes=True)
        self.nvml = Nvml(folder / name, gpus) if gpus else None
        text = f'cluster = "{CLUSTER}"\nnode = "{name}"\nstate_dir = "{name}.state"\nheartbeat = "2s"\n'
        text += f'boot_id_file = "{self._boot_id}"\n[broker]\nurl = "{broker_url}"\n{cluster.agent_checks(name)}'
        text = text.replace("[checks.kubelet]\n", f'[checks.kubelet]\ndevice_checkpoint = "{self.device_checkpoint}"\n')
        text += "".join(f"[checks.{check}]\nenabled = false\n" for check in ("infiniband", "host"))
        text += "[checks.gpu]\n" + ('sysfs = "no-sysfs"\ninterval = "1s"\n' if gpus else "enabled = false\n") + scripts
        text += f'[checks.kernel]\nsource = "{self._log}"\n[actions]\n'
        for action in ("restart-kubelet", "reset-gpu", "reboot", "validate", "site-upgrade"):
            script = f"echo {action} >> {self._asked}" + f"; cat {self._diag}" * (action == "validate")
            text += f"{action} = {json.dumps(['sh', '-c', script])}\n"
        text += actions
        (config := folder / f"{name}.toml").write_text(text)
        self.agent = launch(f"agent-{name}", agent_command("run", config), self.nvml and self.nvml.env)

    @property
    def actions(self) -> list[str]:
        return self._asked.read_text().split()

    def set_validation(self, *, passes: bool) -> None:
        test = {"name": "memory", "results": [{"status": "Pass" if passes else "Fail"}]}
        self._diag.write_text(json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}))

    def log(self, line: str) -> None:
        with self._log.open("a") as log:
            log.write(line)

    def until(self, probe, timeout: float = 180):
        """Wait, and do meanwhile what the actions ask for."""
        return eventually(lambda: (self._serve(), probe())[1], timeout)

    def _serve(self) -> None:
        cluster, name = self._cluster, self.name
        for action in self.actions[self._served :]:
            self._served += 1
            self.work_at[action] = len(cluster.kubernetes.pods(name)) + len(
                cluster.slurm.squeue("-w", name).splitlines()
            )
            if action == "reboot":
                self._reboot()
            if action in ("restart-kubelet", "reboot") and self.restarts_help:
                cluster.daemon("kubelet", name).start()

    def _reboot(self) -> None:
        slurmd = self._cluster.daemon("slurmd", self.name)
        for daemon in (self.agent, self._cluster.daemon("kubelet", self.name), slurmd):
            daemon.kill()
        # Slurm sees a reboot only if it began in a later whole second than the node's last message.
        went_down = int(time.time())
        eventually(lambda: time.time() >= went_down + 2)
        self._begin_boot()
        slurmd.command.append("-b")  # it tells slurmctld of a reboot that Slurm did not ask for, which sets it DOWN
        slurmd.start()
        self.agent.start()

    def _begin_boot(self) -> None:
        self._boot_id.write_text(str(uuid.uuid4()))
        self._log.write_text("")
