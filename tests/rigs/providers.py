"""An exec provider for tests. Its machines are records, or agents, or real nodes of Kubernetes and Slurm."""

import contextlib
import json
import socketserver
import sys
import threading
import traceback
import uuid
from pathlib import Path
from typing import Self

from tests.rigs import provider_script
from tests.rigs.agents import agent_command, script_table, write_config
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon
from tests.rigs.sandbox import Sandbox
from tests.rigs.slurm import Slurm
from tests.rigs.waiting import eventually


class Provider:
    """Its machines are records and nothing more. Use it, like the others, as a context manager.

    A fault strikes the next `times` calls of a verb (None: all of them), for one node or for any, until `release()`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "provider"
        self.folder.mkdir(parents=True)
        self.command = [sys.executable, "-I", "-S", provider_script.__file__, str(self.folder)]
        self._site = provider_script.Site(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lift_faults()

    def table(self, name: str = "lab", timeout: str = "2m") -> str:
        """For the controller's config."""
        return f'[providers.{name}]\nkind = "exec"\ncommand = {json.dumps(self.command)}\ntimeout = "{timeout}"\n'

    def machines(self, cluster: str | None = None) -> list[dict]:
        """Each has id, cluster, pool, node and instance_type. Oldest first; no id is used twice."""
        return [machine for machine in self._read("machines") if cluster in (None, machine["cluster"])]

    def nodes(self, cluster: str | None = None) -> list[str]:
        return sorted(machine["node"] for machine in self.machines(cluster))

    def calls(self, verb: str | None = None) -> list[dict]:
        """Each request as it began, with its `verb`, and its `node` if that is known."""
        return [call for call in self._read("calls") if verb in (None, call["verb"])]

    def fail(
        self,
        verb: str,
        times: int | None = None,
        *,
        node: str | None = None,
        after: bool = False,
        message: str = "no capacity",
    ) -> None:
        """Exit 1, instead of the work or `after` it."""
        self._arm("fail", verb, times, node, after, message)

    def hang(self, verb: str, times: int | None = None, *, node: str | None = None, after: bool = False) -> None:
        """Wait for `release()`, before the work or `after` it. A call that is killed meanwhile does no more."""
        self._arm("hang", verb, times, node, after, "")

    def late(self, verb: str, times: int | None = None, *, node: str | None = None) -> None:
        """Exit 1, and do the work on `release()`."""
        self._arm("late", verb, times, node, False, "the request timed out")

    def wait_until_hung(self, count: int = 1, timeout: float = 60) -> list[dict]:
        """The calls that have begun to hang since the last `release()`, once there are that many."""

        def hung() -> list[dict]:
            calls = [call for fault in self._read("faults") if not fault["released"] for call in fault["hung"]]
            assert len(calls) >= count, calls
            return calls

        return eventually(hung, timeout)

    def release(self) -> None:
        """Lift every fault, and do the late work."""
        for call in self._lift_faults():
            self._site.work(call)

    def drop(self, node: str) -> None:
        """The machine vanishes, unasked."""
        (machine,) = [machine for machine in self.machines() if machine["node"] == node]
        self._site.remove(machine)

    def add_foreign(self, cluster: str, node: str, pool: str = "other") -> str:
        """A record that nobody asked for, with nothing running on it. Returns its id."""
        return self._site.record(cluster, pool, node, "foreign")["id"]

    def _read(self, key: str) -> list[dict]:
        with self._site.state() as state:
            return state[key]

    def _arm(self, kind: str, verb: str, times: int | None, node: str | None, after: bool, message: str) -> None:
        assert verb in ("create", "list", "destroy", "reboot")
        fault = {"kind": kind, "verb": verb, "times": times, "node": node, "after": after, "message": message}
        with self._site.state() as state:
            state["faults"].append(
                fault | {"number": len(state["faults"]), "released": False, "struck": [], "hung": []}
            )

    def _lift_faults(self) -> list[dict]:
        with self._site.state() as state:
            for fault in state["faults"]:
                fault["released"] = True
            late, state["late"] = state["late"], []
        return late


class AgentProvider(Provider):
    """Each machine runs a real agent, whose check `hardware` passes unless `sicken` has named the node."""

    def __init__(self, folder: Path, broker: Mosquitto, *, heartbeat: str = "1s") -> None:
        super().__init__(folder)
        self._broker = broker
        self._heartbeat = heartbeat
        self._running: dict[str, contextlib.ExitStack] = {}
        self._daemons: dict[tuple[str, str], Daemon] = {}

    def __enter__(self) -> Self:
        def handle(connection, *_: object) -> None:
            try:
                self._switch(*json.loads(connection.makefile().readline()))
                answer = "done"
            except Exception:
                answer = traceback.format_exc()
            with contextlib.suppress(OSError):  # the script may have been killed
                connection.sendall(answer.encode())

        self._server = socketserver.UnixStreamServer(self._site.socket, handle, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        with self._site.state() as state:
            state["powered"] = True
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._server.shutdown()
        self._server.server_close()
        for machine in self._running.values():
            machine.close()

    def daemon(self, name: str, node: str) -> Daemon:
        """The `agent` of the latest machine of that name; on a real one also its kubelet, containerd or slurmd."""
        return self._daemons[name, node]

    def sicken(self, node: str) -> None:
        """It may be a node that does not exist yet."""
        (self.folder / f"{node}.sick").touch()

    def heal(self, node: str) -> None:
        (self.folder / f"{node}.sick").unlink()

    def cut_power(self, node: str) -> None:
        """Its daemons die, and the provider goes on listing it. The verb `reboot` brings it back."""
        for daemon in reversed(self._daemons_of(node)):  # the agent first, or it would report the others
            daemon.kill()

    def _daemons_of(self, node: str) -> list[Daemon]:
        return [daemon for (_, where), daemon in self._daemons.items() if where == node]

    def _power_up_again(self, machine: dict) -> None:
        (self.folder / machine["id"] / "boot_id").write_text(str(uuid.uuid4()))
        for daemon in self._daemons_of(machine["node"]):
            daemon.start()

    def _switch(self, switch: str, machine: dict) -> None:
        verbs = [call["verb"] for call in self.calls() if call.get("id") == machine["id"]]
        if verbs[-1:] == ["reboot"] and machine["id"] in self._running:  # it keeps its disk and its address
            self.cut_power(machine["node"])
            if switch == "on":
                self._power_up_again(machine)
        elif switch == "off":
            self._running.pop(machine["id"], contextlib.ExitStack()).close()
        elif machine["id"] not in self._running:
            with contextlib.ExitStack() as power:
                self._boot(machine, power)
                self._running[machine["id"]] = power.pop_all()

    def _boot(self, machine: dict, power: contextlib.ExitStack) -> None:
        config = self._agent_config(machine)
        self._run("agent", machine, Daemon(agent_command("run", config), config.with_suffix(".log")), power)

    def _run(self, name: str, machine: dict, daemon: Daemon, power: contextlib.ExitStack) -> None:
        self._daemons[name, machine["node"]] = power.enter_context(daemon)

    def _agent_config(self, machine: dict, tables: str = "") -> Path:
        folder = self.folder / machine["id"]
        folder.mkdir(exist_ok=True)
        (folder / "boot_id").write_text(str(uuid.uuid4()))
        probe = '[ ! -e "$0" ] || { echo broken; exit 2; }'
        sick = self.folder / f"{machine['node']}.sick"
        tables += script_table("hardware", "sh", "-c", probe, sick, settings='interval = "300ms"')
        top = f'cluster = "{machine["cluster"]}"\nheartbeat = "{self._heartbeat}"\nboot_id_file = "boot_id"'
        return write_config(folder, tables, broker=self._broker, top=top, node=machine["node"])


class RealProvider(AgentProvider):
    """Each machine is a kubelet with its containerd, a dynamic slurmd and an agent that checks them.

    Like a real provider's, its `destroy` leaves the node listed in the schedulers. Their next reset removes it.
    """

    def __init__(
        self,
        folder: Path,
        broker: Mosquitto,
        sandbox: Sandbox,
        kubernetes: Kubernetes | None = None,
        slurm: Slurm | None = None,
    ) -> None:
        super().__init__(folder, broker)
        self._sandbox = sandbox
        self._kubernetes = kubernetes
        self._slurm = slurm
        self._slurm_addresses: dict[str, str] = {}

    def _power_up_again(self, machine: dict) -> None:
        if address := self._slurm_addresses.get(machine["id"]):
            self._sandbox.run("ip", "address", "delete", f"{address}/32", "dev", "lo")  # its slurmd adds it anew
        super()._power_up_again(machine)

    def _boot(self, machine: dict, power: contextlib.ExitStack) -> None:
        node, tables = machine["node"], ""
        if self._kubernetes:
            worker = self._kubernetes.join(node)
            power.callback(worker.power_off)
            self._daemons |= {("containerd", node): worker.containerd, ("kubelet", node): worker.kubelet}
            tables += f'[checks.kubelet]\nurl = "{worker.healthz_url}"\n'
            tables += f'[checks.runtime]\nsocket = "{worker.runtime_socket}"\n'
        if self._slurm:
            slurmd, conf = self._slurm.join(node)
            self._run("slurmd", machine, slurmd, power)
            self._slurm_addresses[machine["id"]] = conf.name.removesuffix(".agent.conf")
            tables += f'[checks.slurmd]\nconf = "{conf}"\nnode = "{node}"\n'
        config = self._agent_config(machine, tables)
        machine_id = config.with_name("machine-id")
        machine_id.write_text(uuid.uuid4().hex)
        own_id = '[ ! -e /etc/machine-id ] || mount --bind "$0" /etc/machine-id && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", own_id, machine_id, *agent_command("run", config)]
        self._run("agent", machine, self._sandbox.daemon(f"agent-{node}", command), power)
