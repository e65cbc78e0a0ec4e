"""Real Slurm in a sandbox: munged, slurmctld, slurmrestd, and a slurmd for each node."""

import contextlib
import itertools
import os
import re
import secrets
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import psutil

from tests.rigs import slurm_releases
from tests.rigs.processes import Daemon, listening
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import SEARCH_PATH, need
from tests.rigs.waiting import eventually

NODES = ("n1", "n2", "n3")

# The sandbox's network is ours alone, so ports can be fixed.
_CONTROLLER_PORT, _REST_PORT, _DYNAMIC_NODE_PORT, _FIRST_NODE_PORT = 22000, 22010, 22100, 22101
_MACHINE = "CPUs=2 RealMemory=100"
_COMMANDS = ("sbatch", "scancel", "scontrol", "sdiag", "sinfo", "squeue", "srun")

POWER_SAVING = """\
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=86400
SuspendTimeout=1
ResumeTimeout=300
SlurmctldParameters=power_save_interval=1,power_save_min_interval=1
"""
"""Settings under which `power_down` works. A node that Slurm then powers up stays POWERING_UP until `boot`."""

_CONF = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={dynamic_node_port}
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key={folder}/jwt.key
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/state/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
# The daemons run in the foreground, and print the same lines.
SlurmctldLogFile=/dev/null
SlurmdLogFile=/dev/null
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
# A reboot stays issued until the test calls `boot`.
RebootProgram=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=0
# For dynamic nodes.
MaxNodeCount={most_nodes}
TreeWidth=65533
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
{settings}
"""

# Slurm 22.05 has one port for all dynamic nodes, so each needs an address, and a host name that resolves to it.
_ON_OWN_HOST = """
ip address add "$1/32" dev lo && echo "$2" >/proc/sys/kernel/hostname && mount --bind "$3" /etc/hosts || exit
shift 3 && exec "$@"
"""


class Slurm:
    """Three nodes of two CPUs in the partition `main`. `reset()` starts it, with the programs of `release`."""

    rest_url = f"http://127.0.0.1:{_REST_PORT}"
    user = "root"

    def __init__(self, sandbox: Sandbox) -> None:
        self.release = slurm_releases.DEFAULT
        self._sandbox = sandbox
        self._gpus = 0
        self._folder = folder = sandbox.folder / "slurm"
        self.conf = folder / "slurm.conf"
        self.token_file = folder / "token"
        """A token of `user`, for slurmrestd."""
        self.env = {"SLURM_CONF": str(self.conf)}
        self.search_path = f"{folder / 'bin'}{os.pathsep}{SEARCH_PATH}"
        """A PATH with the commands of its release."""
        self._spare_addresses = (f"198.51.100.{number}" for number in itertools.count(1))
        folder.mkdir(mode=0o755)
        (folder / "bin").mkdir()
        for key in (folder / "munge.key", folder / "jwt.key"):
            key.touch(0o600)
            key.write_bytes(secrets.token_bytes(32))

        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = [need("munged"), "--foreground", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items())]
        self.daemons = {
            "munged": sandbox.daemon("munged", munged, ready=lambda: listening(folder / "munge.sock")),
            "slurmctld": self._daemon("slurmctld", [], _CONTROLLER_PORT),
            # SLURM_JWT=daemon has it pass each caller's token on.
            "slurmrestd": self._daemon("slurmrestd", [], _REST_PORT, SLURM_JWT="daemon"),
        }

    def command(self, *words: str) -> list[str]:
        return slurm_releases.command(self.release, *words)

    def access(self, way: str) -> dict:
        """The settings with which a controller reaches it, by "commands" or by "rest"."""
        rest = {"conf": None, "rest_url": self.rest_url, "user": self.user, "token_file": self.token_file}
        return {"commands": {"conf": self.conf}, "rest": rest}[way]

    def run(self, program: str, *arguments: str, check: bool = True) -> str:
        """Run one of Slurm's commands as root, and return its output."""
        return self._sandbox.run(*self.command(program, *arguments), env=self.env, check=check).stdout

    def scontrol(self, *arguments: str, check: bool = True) -> str:
        return self.run("scontrol", *arguments, check=check)

    def squeue(self, *arguments: str) -> str:
        return self.run("squeue", "--noheader", "--all", *arguments)

    def sbatch(self, *options: str, script: str = "sleep 3600") -> int:
        """Submit a job, and return its id."""
        return int(self.run("sbatch", "--parsable", "--output=/dev/null", "--chdir=/", *options, f"--wrap={script}"))

    def run_job(self, node: str, *options: str, script: str = "sleep 3600") -> int:
        """Submit a job to a node or a hostlist, and return its id once its script runs.

        Slurm calls it RUNNING sooner, when a cancel or a requeue can still overtake its launch.
        """
        began = self._folder / "state/began"
        job = self.sbatch(f"--nodelist={node}", *options, script=f": >{began}.$SLURM_JOB_ID; {script}")
        eventually(began.with_suffix(f".{job}").exists)
        return job

    def job_state(self, job: int | str) -> str:
        return self.squeue("--states=all", f"--jobs={job}", "--format=%T").strip()

    def state(self, node: str) -> set[str]:
        """A node's base state and flags, such as {"IDLE", "DRAIN"}."""
        return set(re.search(r"^ +State=(\S+)", self.scontrol("show", "node", node), re.MULTILINE)[1].split("+"))

    def reason(self, node: str) -> str:
        reason = self.run("sinfo", "--noheader", "--all", f"--nodes={node}", "--format=%E").removesuffix("\n")
        return "" if reason == "none" else reason

    def drain(self, node: str, reason: str) -> None:
        """Drain a node as an admin would."""
        self.scontrol("update", f"NodeName={node}", "State=DRAIN", f'Reason="{reason}"')

    def reserve(self, name: str, nodes: str, flags: str = "MAINT,IGNORE_JOBS", start: str = "now") -> None:
        """Make a reservation of an hour. Its nodes show it within 5 s of its start."""
        when = (f"StartTime={start}", "Duration=60")
        self.scontrol(
            "create", "reservation", f"ReservationName={name}", f"Nodes={nodes}", *when, "Users=root", f"Flags={flags}"
        )

    def end_reservation(self, name: str) -> None:
        self.scontrol("delete", f"ReservationName={name}")

    def reboot(self, node: str, *options: str) -> None:
        """`scontrol reboot`, with options such as ASAP. Slurm issues it once the node is idle, and `boot` ends it."""
        self.scontrol("reboot", *options, node)

    def power_down(self, node: str) -> None:
        """Have Slurm power an idle node down, under POWER_SAVING. A job for the node has Slurm power it up."""
        self.scontrol("update", f"NodeName={node}", "State=POWER_DOWN")
        self.daemons[f"slurmd-{node}"].kill()
        self.wait_for(node, "POWERED_DOWN")

    def boot(self, node: str, *, lost_gpus: int = 0) -> None:
        """Start a node's slurmd anew, as after a boot. With a GPU lost, its registration is invalid."""
        self._list_gpus(self._gpus - lost_gpus)
        slurmd = self.daemons[f"slurmd-{node}"]
        slurmd.kill()
        # Slurm counts in whole seconds, and takes a boot in the second of its own request for the one before.
        killed = int(time.time())
        eventually(lambda: int(time.time()) > killed)
        usual, slurmd.command = slurmd.command, [*slurmd.command, "-b"]
        slurmd.start()
        slurmd.command = usual

    def wait_for(self, node: str, *state: str, timeout: float = 30) -> None:
        """Until a node has at least this base state and these flags."""

        def has_them() -> bool:
            assert set(state) <= self.state(node), self.state(node)
            return True

        eventually(has_them, timeout)

    def calls(self) -> Counter[str]:
        """How often slurmctld has had each request, such as REQUEST_UPDATE_NODE, from anyone since it started."""
        counts = re.findall(r"^\s+([A-Z_]+)\s+\(\s*\d+\) count:(\d+)", self.run("sdiag"), re.MULTILINE)
        return Counter({request: int(count) for request, count in counts})

    def wait_for_reads(self, more: int = 3) -> None:
        """Of the nodes, in either way. By the third, a controller has acted on what it saw in the first."""
        wanted = self.calls()["REQUEST_NODE_INFO"] + more
        eventually(lambda: self.calls()["REQUEST_NODE_INFO"] >= wanted, timeout=60, interval=0.2)

    def add_dynamic_node(self, name: str) -> Daemon:
        """Start a slurmd that registers itself, as one in a pod does. There is a port for one at a time."""
        slurmd = self._add_slurmd(name, _DYNAMIC_NODE_PORT, "-Z", f"--conf={_MACHINE}").start()
        eventually(lambda: self.state(name) == {"IDLE", "DYNAMIC_NORM"})
        return slurmd

    def join(self, name: str) -> tuple[Daemon, Path]:
        """Start a dynamic slurmd on an address of its own, so that any number can run; none beside `add_dynamic_node`.

        It registers itself shortly. Returns it, and a slurm.conf with which an agent finds it.
        """
        address = next(self._spare_addresses)
        hosts, conf, agent_conf = (self._folder / f"{address}.{end}" for end in ("hosts", "conf", "agent.conf"))
        hosts.write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        # slurmctld calls a node back where it called from, and a call to a local address comes from that address.
        shared = self.conf.read_text().replace("localhost(127.0.0.1)", f"localhost({address})")
        conf.write_text(f"{shared}CommunicationParameters=NoInAddrAny\n")
        agent_conf.write_text(f"{shared}NodeName={name} NodeAddr={address} {_MACHINE}\n")
        (self._folder / "state" / name).mkdir(parents=True, exist_ok=True)
        host = [need("unshare"), "--uts", "--mount", "sh", "-c", _ON_OWN_HOST, "sh", address, name, hosts]
        slurmd = self.command("slurmd", "-D", "-N", name, "-Z", f"--conf={_MACHINE}")
        daemon = self._sandbox.daemon(f"slurmd-{name}", [*host, *slurmd], {"SLURM_CONF": str(conf)})
        self.daemons[f"slurmd-{name}"] = daemon
        return daemon.start(), agent_conf

    def reset(
        self, nodes: Sequence[str] = NODES, settings: str = "", gpus: int = 0, absent: Sequence[str] = ()
    ) -> None:
        """End all jobs and start afresh with idle nodes. `settings` are further lines for slurm.conf.

        Each node has `gpus`, which are empty files. The `absent` nodes have no slurmd.
        """
        for name, daemon in list(self.daemons.items()):
            daemon.kill()
            if name.startswith("slurmd-"):
                del self.daemons[name]
        eventually(self._end_jobs)
        shutil.rmtree(self._folder / "state", ignore_errors=True)
        self._use_release()

        self._gpus = gpus
        self._list_gpus(gpus)
        lines = ["GresTypes=gpu", f"NodeName=DEFAULT Gres=gpu:{gpus}"] if gpus else []
        for port, node in enumerate(nodes, start=_FIRST_NODE_PORT):
            lines.append(f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} {_MACHINE}")
            self._add_slurmd(node, port)
        if absent:
            lines.append("SlurmdTimeout=0")
        for port, node in enumerate(absent, start=_FIRST_NODE_PORT + len(nodes)):
            lines.append(f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} State=IDLE {_MACHINE}")
        most_nodes = 64 + len(absent)
        numbers = {
            "most_nodes": most_nodes,
            "controller_port": _CONTROLLER_PORT,
            "dynamic_node_port": _DYNAMIC_NODE_PORT,
        }
        self.conf.write_text(_CONF.format(folder=self._folder, nodes="\n".join(lines), settings=settings, **numbers))

        for name, daemon in self.daemons.items():
            daemon.start(wait=name in ("munged", "slurmctld"))
        for daemon in self.daemons.values():
            daemon.start()
        eventually(lambda: all(self.state(node) == {"IDLE"} for node in nodes))
        self.token_file.write_text(self.scontrol("token", "lifespan=86400").removeprefix("SLURM_JWT="))

    def _list_gpus(self, count: int) -> None:
        devices = [self._folder / f"gpu{number}" for number in range(count)]
        for device in devices:
            device.touch()
        (self._folder / "gres.conf").write_text("".join(f"Name=gpu File={device}\n" for device in devices))

    def _use_release(self) -> None:
        oldest = self.release == slurm_releases.OLDEST
        # A later slurmd sets up cgroups even if no plugin uses them.
        (self._folder / "cgroup.conf").write_text("" if oldest else "CgroupPlugin=disabled\n")
        for program in _COMMANDS:
            script = self._folder / "bin" / program
            script.write_text(f'#!/bin/sh\nexec {shlex.join(self.command(program))} "$@"\n')
            script.chmod(0o755)
        self.daemons["slurmctld"].command = self.command("slurmctld", "-D")
        as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]  # it refuses to run as root
        api = "openapi/v0.0.38" if oldest else "openapi/slurmctld"
        slurmrestd = ["slurmrestd", "-a", "rest_auth/jwt", "-s", api, f"127.0.0.1:{_REST_PORT}"]
        self.daemons["slurmrestd"].command = self.command(*as_nobody, *slurmrestd)

    def _end_jobs(self) -> bool:
        """Returns whether there were none. A job outlives its slurmd, under a slurmstepd that PID 1 has adopted."""
        found = False
        for orphan in self._sandbox.init.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if orphan.name() == "slurmstepd":
                    found = True
                    for process in (*orphan.children(recursive=True), orphan):
                        process.kill()
        return not found

    def _add_slurmd(self, node: str, port: int, *options: str) -> Daemon:
        (self._folder / "state" / node).mkdir(parents=True, exist_ok=True)
        name = f"slurmd-{node}"
        self.daemons[name] = self._daemon(name, self.command("slurmd", "-D", "-N", node, *options), port)
        return self.daemons[name]

    def _daemon(self, name: str, command: list[str], port: int, **env: str) -> Daemon:
        return self._sandbox.daemon(name, command, self.env | env, ready=lambda: _is_bound(port))


def _is_bound(port: int) -> bool:
    """Unlike a trial connection, this leaves no error in the daemon's log."""
    return f":{port:04X} 00000000:0000 0A" in Path("/proc/thread-self/net/tcp").read_text()
