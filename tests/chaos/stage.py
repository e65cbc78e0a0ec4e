"""The servers of a run, how each is harmed, and where each keeps its record."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tests.chaos.evidence import Evidence, read_audit_log, read_slurm_log
from tests.chaos.plan import AGENTS, CONTROLLERS, NODES, Harm
from tests.rigs.cluster import Cluster
from tests.rigs.kubernetes import manifests
from tests.rigs.kubernetes.proxy import LoadBalancer
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.network_namespace import NetworkNamespace
from tests.rigs.postgres import Postgres
from tests.rigs.processes import Daemon
from tests.rigs.site import Agent, Site, apply_rbac, cluster_table

MAX_HELD = 1
_IDLE_TIMEOUT = 4.0

# Probation grows fourfold with each fault, so any but none would soon hold a node for the rest of the run.
_AUTOMATION = {
    "mode": "repair",
    "confirm_after": "1s",
    "probation": "0s",
    "max_held": MAX_HELD,
    "max_new": len(NODES),
    "evict_after": "1s",
    "checks": {"probe": {"mode": "repair"}},
    "repair": {
        "ladders": {"probe": ["reboot"]},
        "rungs": {"reboot": {"attempts": 5, "settle": "15s", "deadline": "60s"}},
        "relapse_within": "1s",
    },
}
_SEEN_FROM = dict(zip(CONTROLLERS, ("127.0.0.2", "127.0.0.3"), strict=True))
"""Each controller reaches the API server through a load balancer of its own, so that the audit log tells them apart."""
_NOTE_TAKEOVERS = """
CREATE TABLE takeovers (time timestamptz DEFAULT clock_timestamp(), client inet DEFAULT inet_client_addr());
CREATE FUNCTION note_takeover() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    AS 'BEGIN INSERT INTO takeovers DEFAULT VALUES; RETURN NULL; END';
CREATE TRIGGER noted AFTER UPDATE ON leases FOR EACH ROW WHEN (NEW.holder IS NOT NULL) EXECUTE FUNCTION note_takeover();
"""


class Stage:
    """Each controller and each agent has a network namespace. The servers are on the sandbox's own network."""

    def __init__(self, cluster: Cluster, folder: Path, stack: contextlib.ExitStack, broken: Sequence[str]) -> None:
        self.kubernetes, self.slurm = cluster.kubernetes, cluster.slurm
        self._folder = folder
        self._netns = {name: stack.enter_context(NetworkNamespace(cluster.sandbox)) for name in (*CONTROLLERS, *AGENTS)}
        self._broker = stack.enter_context(Mosquitto(folder))
        self._postgres = stack.enter_context(Postgres())
        self._database = self._postgres.new_database()
        self._daemons: dict[str, Daemon] = {
            "broker": self._broker,
            "database": self._postgres,
            "apiserver": self.kubernetes.daemons["apiserver"],
            "slurmctld": stack.enter_context(self._slurmctld_with_a_log()),
        }
        self._balancers = {
            name: stack.enter_context(LoadBalancer(self.kubernetes, folder, _IDLE_TIMEOUT, source))
            for name, source in _SEEN_FROM.items()
        }
        self._rebooted = dict.fromkeys(NODES, 0)
        self._ports = {
            "broker": self._broker.port,
            "database": self._postgres.port,
            "slurmctld": int(self.slurm.conf.read_text().split("SlurmctldPort=")[1].split()[0]),
        }
        self.harmed: set[str] = set()
        self._start_pods()
        self._audit_began = self.kubernetes.audit.mark()
        self.agents = {node: self._agent(node, stack) for node in NODES}
        self.controllers = [self._controller(name, stack, broken) for name in CONTROLLERS]
        first, second = self.controllers
        first.start().wait_until_ready()
        self._postgres.sql(_NOTE_TAKEOVERS, self._database)
        second.start().wait_until_ready()

    def inflict(self, harm: Harm) -> Callable[[], None]:
        """Returns what mends it."""
        daemon, undo = self._daemons[harm.target], contextlib.ExitStack()
        self.harmed.add(harm.target)
        undo.callback(self.harmed.remove, harm.target)
        if harm.kind == "cut":
            for name in harm.cut_from or [harm.target]:
                port = self._balancers[name].port if harm.target == "apiserver" else self._ports.get(harm.target)
                undo.callback(self._netns[name].cut(port))
        elif harm.kind == "freeze" and daemon.running:
            undo.callback(daemon.thaw)
            daemon.freeze()
        else:
            daemon.kill()
        return undo.close

    def restart_the_dead(self) -> None:
        """As systemd would. A controller that starts while the database is away ends at once."""
        for node in NODES:
            if (asked := len(self._reboots(node))) > self._rebooted[node] and f"agent-{node}" not in self.harmed:
                self._rebooted[node] = asked
                self._daemons[f"agent-{node}"].kill()
                self._begin_boot(node)
        for name, daemon in self._daemons.items():
            if name not in self.harmed:
                daemon.start(wait=False)

    def wait_for_servers(self) -> None:
        for daemon in self._daemons.values():
            if daemon not in self.controllers:
                daemon.start()

    def read_records(self, evidence: Evidence) -> None:
        names = {self._netns[name].address: name for name in CONTROLLERS}
        senders = {address: name for name, address in _SEEN_FROM.items()}
        audit = self.kubernetes.audit.path.read_bytes()[self._audit_began :].decode().rpartition("\n")[0]
        (self._folder / "audit.log").write_text(audit)
        evidence.requests, evidence.changes, evidence.undecided = read_audit_log(audit.split("\n"), senders)
        evidence.reboots = [(node, time) for node in NODES for time in self._reboots(node)]
        evidence.idle_cuts = sum(balancer.idle_cuts for balancer in self._balancers.values())
        evidence.changes += read_slurm_log((self._folder / "slurmctld.log").read_text())
        rows = self._postgres.sql("SELECT extract(epoch FROM time), host(client) FROM takeovers", self._database)
        takeovers = (row.split("|") for row in rows.splitlines())
        evidence.leaders = [(0.0, CONTROLLERS[0]), *((float(time), names[address]) for time, address in takeovers)]
        ours = (self._daemons[name] for name in (*CONTROLLERS, *AGENTS))
        evidence.tracebacks = [f"{each.log} has a traceback" for each in ours if "Traceback" in each.output()]

    @contextlib.contextmanager
    def _slurmctld_with_a_log(self) -> Iterator[Daemon]:
        """What it prints has no times."""
        daemon = self.slurm.daemons["slurmctld"]
        usual = daemon.command
        daemon.stop()
        daemon.command = [*usual, "-L", str(self._folder / "slurmctld.log")]
        try:
            yield daemon.start()
        finally:
            daemon.command = usual

    def _start_pods(self) -> None:
        """Each is tied to a node and named for it, as the audit log does not say where a pod ran."""
        apply_rbac(self.kubernetes)
        for node in NODES:
            for app in (f"{node}-free", f"{node}-guarded"):
                self.kubernetes.create(manifests.deployment(app, nodeSelector={"kubernetes.io/hostname": node}))
            self.kubernetes.create(manifests.pdb(f"{node}-guarded", minAvailable=1))
        for node in NODES:
            self.kubernetes.wait_for_pods(f"{node}-free")
            self.kubernetes.wait_for_pods(f"{node}-guarded")

    def _agent(self, node: str, stack: contextlib.ExitStack) -> Agent:
        def launch(name: str, command: list[str], env: dict | None) -> Daemon:
            daemon = Daemon(self._netns[name].inside(command), self._folder / f"{name}.log", env)
            self._daemons[name] = stack.enter_context(daemon)
            return daemon

        self._begin_boot(node)
        (reboots := self._folder / f"{node}.reboots").touch()
        top = f'boot_id_file = "{node}.boot_id"\nactions = {{reboot = ["sh", "-c", "date +%s.%N >>{reboots}"]}}\n'
        return Agent(node, self._folder, self._broker.url, launch, heartbeat="1s", top=top)  # short harms silence it

    def _begin_boot(self, node: str) -> None:
        (self._folder / f"{node}.boot_id").write_text(str(uuid.uuid4()))

    def _reboots(self, node: str) -> list[float]:
        """A reboot is a stand-in: the agent notes the time, and is started again with a new boot id."""
        return list(map(float, (self._folder / f"{node}.reboots").read_text().split()))

    def _controller(self, name: str, stack: contextlib.ExitStack, broken: Sequence[str]) -> Site:
        tables = cluster_table(
            kubernetes={"kubeconfig": self._balancers[name].kubeconfig},
            slurm={"conf": self.slurm.conf, "poll_interval": "500ms"},
            automation=_AUTOMATION,
        )
        site = Site(self._folder / name, self._broker.url, tables, postgres=self._database, netns=self._netns[name])
        if broken:
            python = site.command.index(sys.executable)
            site.command[python + 1 : python + 3] = [str(Path(__file__).with_name("sabotage.py")), ",".join(broken)]
        stack.callback(site.kill)
        self._daemons[name] = site
        return site
