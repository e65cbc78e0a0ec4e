"""`python -m tests.upgrade.record BIN`, as root: has the release whose programs are in BIN make the test's data."""

import argparse
import contextlib
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import zlib
from pathlib import Path

from paho.mqtt import client as mqtt

from tests.rigs.controller import CLUSTER
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.nvml import xid
from tests.rigs.postgres import Postgres
from tests.rigs.providers import Provider
from tests.rigs.sandbox import Sandbox
from tests.rigs.site import Site, set_unschedulable
from tests.rigs.slurm import Slurm
from tests.rigs.tools import need
from tests.rigs.waiting import eventually
from tests.upgrade import scene
from tests.upgrade.scene import BUILT, Machine

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_NO_BOOT = "00000000-0000-0000-0000-000000000000"


class Recording:
    """The release at work. `files` gathers what it stored and said."""

    def __init__(self, programs: Path, folder: Path, stack: contextlib.ExitStack) -> None:
        self.files: dict[str, str] = {}
        self._programs, self._folder, self._stack = programs, folder, stack
        self._sandbox = stack.enter_context(contextlib.closing(Sandbox()))
        stack.enter_context(self._sandbox.network())
        self._kubernetes, self._slurm = Kubernetes(self._sandbox), Slurm(self._sandbox)
        self._broker = stack.enter_context(Mosquitto(folder))
        self._provider = stack.enter_context(Provider(folder))
        self._machines: dict[str, Machine] = {}
        self._agents = []
        self._keyed: list[dict] = []
        self._heard = stack.enter_context(_listening(self._broker))
        scene.set_the_stage(self._kubernetes, self._slurm)
        self._controller = self._start_controller(folder)

    def run(self) -> None:
        self._start_agents()
        self._make_tokens_and_a_context()
        self._build_a_cluster()
        self._hold_and_drain()
        self._break_gpus()
        roll = self._begin_a_roll()
        self._stop_and_keep_everything()
        stopped_at = len(self._heard)
        self._go_on_with_postgres(roll)
        self.files["messages.jsonl"] = _transcript(self._heard, stopped_at)

    def _start_controller(self, folder: Path, postgres: str | None = None) -> Site:
        tables = scene.controller_tables(self._kubernetes, self._slurm, self._provider)
        controller = Site(folder, self._broker.url, tables, postgres=postgres)
        controller.command = [str(self._programs / "nodeward-controller"), "run", "--config", str(controller.config)]
        scene.keep_history(controller)
        return self._stack.enter_context(controller)

    def _start_agent(self, name: str, **options) -> None:
        self._machines[name] = machine = Machine(name, self._folder, self._broker.url, **options)
        self._agents.append(self._stack.enter_context(machine.agent(self._sandbox, self._programs / "nodeward-agent")))

    def _start_agents(self) -> None:
        for name in scene.NODES:
            if name != "n4":
                self._start_agent(name, gpus=2 if name in ("n3", "n9") else 0)
        self._controller.wait_until_ready()
        for name in self._machines:
            self._controller.node_shows(name, health="ok")

    def _send(self, path: str, key: str, user: str, **body) -> dict:
        """With an idempotency key."""
        status, operation = self._controller.request("POST", path, body, user=user, headers={"Idempotency-Key": key})
        assert status == 202, operation
        self._keyed.append({"path": path, "key": key, "user": user, "body": body, "operation": operation["id"]})
        return operation

    def _make_tokens_and_a_context(self) -> None:
        for name in ("ci", "revoked"):
            status, token = self._controller.request("POST", "tokens", {"name": name, "role": "operator"})
            assert status < 300, token
            self.files[f"{name}.token"] = token["secret"] + "\n"
        self._controller.post("tokens/revoked/revoke")

        (token_file := self._folder / "ci.token").write_text(self.files["ci.token"])
        options = ("--url", scene.CONTEXT_URL, "--token-file", token_file, "--cluster", CLUSTER)
        env = os.environ | {"XDG_CONFIG_HOME": str(self._folder / "config")}
        for words in (("set", "east", *options), ("use", "east")):
            subprocess.run([self._programs / "nodeward", "context", *words], env=env, check=True)
        for file in (self._folder / "config").rglob("*"):
            if file.is_file():
                text = file.read_text().replace(str(token_file), scene.CONTEXT_TOKEN_FILE)
                self.files[str(file.relative_to(self._folder))] = text

    def _build_a_cluster(self) -> None:
        pool = {"name": "gpu", "instance_type": "h100", "count": 2, "min_count": 1, "max_count": 4}
        applied = self._send("apply", "build", "root", document={"name": BUILT, "provider": "lab", "pools": [pool]})
        eventually(lambda: len(self._provider.nodes()) == pool["count"])
        for name in self._provider.nodes():
            self._start_agent(name, cluster=BUILT)
        self._controller.wait_for(applied)

    def _hold_and_drain(self) -> None:
        controller, root = self._controller, f"clusters/{CLUSTER}"
        set_unschedulable(self._kubernetes, "n2", True)
        controller.node_shows("n2", status="cordoned")
        controller.wait_for(self._send(f"{root}/nodes/n2/cordon", "rma-7", "alice", hold="rma", reason="ticket 7"))
        controller.do("cordon", "n2", user="bob", hold="burn-in", reason="new fans, 4 h", expires_in="4h")

        cancelled = controller.order("drain", "n4", reason="the wrong node")
        eventually(lambda: controller.operation(cancelled)["waiting_for"])
        controller.do("uncordon", "n4")
        drain = self._send(f"{root}/drain", "rack-7", "alice", nodes=["n1", "n4"], reason="rack 7 is rewired")
        eventually(lambda: len(controller.operation(drain)["waiting_for"]) == 2)

        controller.post(f"{root}/checks/lustre/mute", user="bob", duration="2h", reason="filer upgrade")
        (self._machines["n8"].folder / "lustre.fails").touch()
        eventually(lambda: any(check["status"] == "fail" for check in controller.node("n8")["checks"]))

    def _break_gpus(self) -> None:
        controller, machines = self._controller, self._machines
        controller.post(f"clusters/{CLUSTER}/automation/set-mode", mode="repair")
        for action in ("reset-gpu", "reboot"):
            (machines["n3"].folder / f"{action}.fails").touch()
        for name, line in {
            "n3": xid(1, 48, "pid=4242, name=python, An uncorrectable double bit error (DBE) has been detected"),
            "n5": xid(0, 79, "pid=4242, name=python, GPU has fallen off the bus."),
            "n9": xid(0, 79, "pid=4242, name=python, GPU has fallen off the bus."),
        }.items():
            machines[name].kernel_log.write_text(line)
        eventually(lambda: "needs a person" in self._slurm.reason("n3"), 90)
        eventually(lambda: "new boot id" in (controller.node("n5")["automation"] or ""), 90)
        eventually(lambda: self._slurm.reason("n9"))
        assert (machines["n3"].actions, machines["n5"].actions) == (["reset-gpu", "reboot"], ["reboot"])

    def _begin_a_roll(self) -> dict:
        (self._machines["n7"].folder / "site-upgrade.waits").touch()
        roll = self._send(f"clusters/{CLUSTER}/roll", "driver-580", "bob", pool="batch", action="site-upgrade")
        self._controller.operation_shows(roll, quoting="site-upgrade is running", progress={"done": 1, "total": 3})
        assert [self._machines[name].actions for name in ("n6", "n7", "n8")] == [["site-upgrade"], ["site-upgrade"], []]
        return roll

    def _stop_and_keep_everything(self) -> None:
        controller, kubernetes = self._controller, self._kubernetes
        eventually(lambda: all("NodewardHealthy" in kubernetes.conditions(name) for name in kubernetes.workers))
        eventually(lambda: kubernetes.conditions("n3")["NodewardHealthy"]["status"] == "False")
        with contextlib.closing(sqlite3.connect(controller.database)) as database:  # usage is stored once a minute
            metered = "SELECT count(*) FROM meters WHERE document LIKE '%running%'"
            eventually(lambda: database.execute(metered).fetchall() == [(2,)], 150)
        answers = scene.read_api(controller)
        assert controller.stop() == 0

        marks = {"kubernetes": {name: _marks(kubernetes, name) for name in kubernetes.workers}}
        marks["slurm"] = {name: reason for name in scene.NODES if (reason := self._slurm.reason(name))}
        self.files |= {
            "database.sql": _dump(controller.database),
            "api.json": _a_line_each(answers),
            "keyed-requests.json": _a_line_each(self._keyed),
            "machines.json": _a_line_each(self._provider.machines()),
            "marks.json": json.dumps(marks, indent=1) + "\n",
        }
        self.files |= {f"agent/{file.name}": file.read_text() for file in self._machines["n3"].state.glob("*.json")}
        info = kubernetes.node("n1")["status"]["nodeInfo"]
        for name in ("database.sql", "api.json"):
            for field, (key, stand_in) in scene.IDENTITY.items():
                self.files[name] = self.files[name].replace(f'"{key}":"{info[field]}"', f'"{key}":"{stand_in}"')

    def _go_on_with_postgres(self, roll: dict) -> None:
        """For the release's tables there, and for what its agents say to the requests that are still to come."""
        postgres = self._stack.enter_context(Postgres())
        url = postgres.new_database()
        move = [self._programs / "nodeward-controller", "move", "--config", self._controller.config, "--to", url]
        subprocess.run(move, check=True)
        controller = self._start_controller(self._folder / "on-postgres", url)
        controller.wait_until_ready()
        (self._machines["n7"].folder / "site-upgrade.waits").unlink()
        controller.wait_for(roll)
        for node in ("n7", "n8"):  # for a validation, which the release's roll did not ask for
            controller.do("repair", node)
        controller.do("clear", "n9")
        controller.node_shows("n9", status="running")
        assert controller.stop() == 0
        for agent in self._agents:
            assert agent.stop() == 0
        eventually(lambda: sum(said.get("type") == "goodbye" for _, said in self._heard) == len(self._agents))

        def pg_dump(*options: str) -> str:
            text = subprocess.check_output([need("pg_dump"), "--no-owner", *options, url], text=True)
            return re.sub(r"(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", "", text)

        own_rows = pg_dump("--data-only", "--inserts", "--table=leases", "--table=controllers")
        self.files["postgres.sql"] = pg_dump("--schema-only") + own_rows


@contextlib.contextmanager
def _listening(broker: Mosquitto):
    """Gives a list that grows by the topic and the content of every message to or from an agent."""
    heard, subscribed = [], threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("nodeward/+/nodes/#")
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _client, _data, message: heard.append((message.topic, json.loads(message.payload)))
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        assert subscribed.wait(30)
        yield heard
    finally:
        client.disconnect()
        client.loop_stop()


def _transcript(heard: list[tuple[str, dict]], stopped_at: int) -> str:
    """For each agent: its last report before the controller stopped, and then one of each message that says more."""
    reports = {topic: said for topic, said in heard[:stopped_at] if said.get("type") == "report"}
    kept = {}
    for topic, said in (*reports.items(), *heard[stopped_at:]):
        gist = {"report": said.get("revision"), None: said.get("id")}.get(said.get("type"))
        if said.get("action") != "report":
            kept.setdefault((topic, said.get("type"), gist), {"topic": topic, "payload": said})
    lines = sorted(kept.values(), key=lambda line: line["topic"].rpartition("/")[0])
    return "".join(f"{_compact(line)}\n" for line in lines)


def _marks(kubernetes: Kubernetes, name: str) -> dict:
    annotations = {key: text for key, text in kubernetes.annotations(name).items() if key.startswith("nodeward/")}
    return {
        "annotations": annotations,
        "unschedulable": kubernetes.cordoned(name),
        "condition": kubernetes.conditions(name)["NodewardHealthy"],
    }


def _dump(database: Path) -> str:
    """The clock's checkpoint names no real boot, so no time has passed for whoever opens it."""
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return "".join(f"{line}\n" for line in connection.iterdump()).replace(_BOOT_ID.read_text().strip(), _NO_BOOT)


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _a_line_each(value: dict | list, indent: str = "") -> str:
    if isinstance(value, list):
        return "[\n" + ",\n".join(f"{indent} {_compact(item)}" for item in value) + f"\n{indent}]" + "\n" * (not indent)
    texts = {key: _a_line_each(item, " ") if isinstance(item, list) else _compact(item) for key, item in value.items()}
    return "{\n" + ",\n".join(f' "{key}": {text}' for key, text in texts.items()) + "\n}\n"


def _record_repairs(programs: Path, folder: Path) -> str:
    checkout, database = programs.parents[1], folder / "repairs.db"
    command = [programs / "python", Path(__file__).with_name("record_repairs.py"), database]
    subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("DELETE FROM events")  # half of its size, and no repair reads them
    return _dump(database)


def _refuse_traces_of_this_machine(files: dict[str, str], *paths: Path) -> None:
    ids = [file.read_text().strip() for file in (_BOOT_ID, Path("/etc/machine-id")) if file.exists()]
    traces = [*(re.escape(str(each)) for each in (*paths, *ids) if each), rf"\b{re.escape(socket.gethostname())}\b"]
    for name, text in files.items():
        reports = (zlib.decompress(bytes.fromhex(blob)).decode() for blob in re.findall(r"X'([0-9A-F]+)'", text))
        if found := re.search(f".{{0,80}}({'|'.join(traces)}).{{0,80}}", "\n".join((text, *reports))):
            raise SystemExit(f"{name} would give this machine away: {found[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade.record", description="Record what a release stores.")
    parser.add_argument("bin", type=Path, help="the folder .venv/bin of a checkout of the release, after `make venv`")
    programs = parser.parse_args().bin.absolute()
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # the checkout stays as it is
    os.environ.pop("PYTHONPATH", None)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nodeward-record-")))
        files = {"repairs.sql": _record_repairs(programs, folder)}
        recording = Recording(programs, folder, stack)
        recording.run()
    files |= recording.files
    _refuse_traces_of_this_machine(files, Path("/tmp"), folder, programs.parents[1], Path.cwd())

    for old in filter(Path.is_dir, scene.DATA.iterdir()):
        shutil.rmtree(old)
    for name, text in files.items():
        (scene.DATA / name).parent.mkdir(parents=True, exist_ok=True)
        (scene.DATA / name).write_text(text)


if __name__ == "__main__":
    main()
