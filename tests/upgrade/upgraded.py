"""The site as the release left it, with the current controller started on it."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tests.rigs import provider_script
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.postgres import Postgres
from tests.rigs.providers import Provider
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Site
from tests.rigs.slurm import Slurm
from tests.rigs.slurm_commands import SlurmCommands
from tests.rigs.tools import need
from tests.rigs.waiting import eventually
from tests.upgrade import scene
from tests.upgrade.released_agent import TOPICS, ReleasedAgent
from tests.upgrade.scene import DATA, Machine

MARKS = json.loads((DATA / "marks.json").read_text())


def fill_sqlite(file: Path, dump: str) -> None:
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(dump)


def fill_postgres(postgres: Postgres, dump: str) -> str:
    """The release's tables there, with the rows of its SQLite database. Returns the URL."""
    url = postgres.new_database()

    def literal(value: object) -> str:
        text = f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)
        return "NULL" if value is None else "'" + text.replace("'", "''") + "'"

    def run(statements: str) -> None:
        postgres.sql(f"SET ROLE nodeward; {statements}", url)

    run((DATA / "postgres.sql").read_text())
    with contextlib.closing(sqlite3.connect(":memory:")) as source:
        source.executescript(dump)
        for (table,) in source.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        ):
            rows = source.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in rows.description]
            if values := ", ".join(f"({', '.join(map(literal, row))})" for row in rows):
                run(f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values}")
            if "number" in columns:
                run(f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}")
    return url


class Upgraded:
    """The controller is upgraded first, so every agent is still the released one. Make it on the sandbox's network.

    `database` is `sqlite` or `postgres`, which are opened in place, or `backup`.
    """

    def __init__(
        self,
        database: str,
        sandbox: Sandbox,
        kubernetes: Kubernetes,
        slurm: Slurm,
        folder: Path,
        stack: contextlib.ExitStack,
    ) -> None:
        self.kubernetes, self.slurm = kubernetes, slurm
        self._sandbox, self._folder, self._stack = sandbox, folder, stack
        self.job = scene.set_the_stage(kubernetes, slurm)
        self._put_marks_back()
        self.provider = stack.enter_context(Provider(folder))
        for machine in json.loads((DATA / "machines.json").read_text()):
            made_as = (machine[key] for key in ("cluster", "pool", "node", "instance_type"))
            assert provider_script.Site(self.provider.folder).record(*made_as) == machine
        self.broker = stack.enter_context(Mosquitto(folder))
        self.agents = {node: stack.enter_context(ReleasedAgent(node, self.broker)) for node in TOPICS}
        self.slurm_commands = SlurmCommands(folder / "slurm-commands", slurm.search_path)
        self.released: dict = json.loads(self._read("api.json"))
        """What the released controller answered just before it stopped, as `scene.read_api` has it."""
        self.controller = stack.enter_context(self._controller_on(database))
        self.controller.wait_until_ready()
        self._wait_until_all_is_heard()

    def under_way(self, kind: str) -> dict:
        """The one operation of that kind, with no parent, that the release left unfinished."""
        operations = (answer for path, answer in self.released.items() if path.startswith("operations/"))
        (found,) = (each for each in operations if each["kind"] == kind and not (each["parent"] or each["finished_at"]))
        return found

    def machine(self, node: str, gpus: int = 0) -> Machine:
        return Machine(node, self._folder, self.broker.url, gpus=gpus)

    def upgrade_agent(self, machine: Machine) -> None:
        self.agents[machine.name].stop()
        agent = self._stack.enter_context(machine.agent(self._sandbox, need("nodeward-agent")))
        self._stack.callback(lambda: print(f"--- {agent.log}\n{agent.output()[-5000:]}"))

    def node_writes(self) -> list[str]:
        """The name in each of the controller's writes to a Node or its status."""
        return [call.name for call in self.kubernetes.audit.writes() if call.resource in ("nodes", "nodes/status")]

    def slurm_updates(self, node: str) -> list[str]:
        return [state for name, state in self.slurm_commands.updates() if name == node]

    def _wait_until_all_is_heard(self) -> None:
        """And then for two seconds' worth of reads of Slurm, by which the controller has acted on it."""
        for node, topic in TOPICS.items():
            cluster = topic.split("/")[1]
            eventually(lambda n=node, c=cluster: self.controller.node(n, c)["agent"]["state"] == "reporting", 60)
        self.slurm_commands.wait_for_calls(more=7)

    def _read(self, name: str) -> str:
        """With this machine's identity, which its kubelets report. Any other would make them new machines."""
        text, info = (DATA / name).read_text(), self.kubernetes.node("n1")["status"]["nodeInfo"]
        for field, (_, stand_in) in scene.IDENTITY.items():
            text = text.replace(stand_in, info[field])
        return text

    def _put_marks_back(self) -> None:
        for node, mark in MARKS["kubernetes"].items():
            patch = {"metadata": {"annotations": mark["annotations"]}, "spec": {"unschedulable": mark["unschedulable"]}}
            self.kubernetes.patch_node(node, patch)
            conditions = [*self.kubernetes.conditions(node).values(), mark["condition"]]
            self.kubernetes.api("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"conditions": conditions}})
        for node, reason in MARKS["slurm"].items():
            self.slurm.drain(node, reason)

    def _controller_on(self, database: str) -> Site:
        dump, url = self._read("database.sql"), None
        if database == "postgres":
            url = fill_postgres(self._stack.enter_context(Postgres()), dump)
        tables = scene.controller_tables(self.kubernetes, self.slurm, self.provider)
        controller = Site(self._folder, self.broker.url, tables, self.slurm_commands.env, postgres=url)
        scene.keep_history(controller)
        if database == "sqlite":
            fill_sqlite(controller.database, dump)
        elif database == "backup":
            fill_sqlite(backup := self._folder / "backup.db", dump)
            restored = controller.tool("restore", backup)
            assert restored.returncode == 0, restored.stderr
        return controller


# Sentences that are made anew for each answer, figures that move with the clock, and what the machine decides.
_FRESH = {"status_message", "automation", "next_step", "ready_blockers", "problem", "outside_cordon"}
_FRESH |= {"age_seconds", "expires_in_seconds", "heard_seconds_ago", "idle_gpu_hours", "labels", "identity"}


def differences(released: object, now: object, where: str = "", but: frozenset[str] = frozenset()) -> Iterator[str]:
    """Where an answer is no longer the release's. It may have more fields. Of a fresh one, only null must stay null."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key not in now:
                yield f"{where}.{key} is gone"
            elif key not in but and (key not in _FRESH or (value is None) != (now[key] is None)):
                yield from differences(value, now[key], f"{where}.{key}", but)
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from differences(*pair, f"{where}[{index}]", but)
    elif released != now:
        yield f"{where} was {released!r}, and is {now!r}"
