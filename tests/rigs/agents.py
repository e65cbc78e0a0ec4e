"""An agent as its user runs it, and a listener that stands where the controller does."""

import json
import socket
import subprocess
import threading
from pathlib import Path
from typing import Self

import psutil
from paho.mqtt import client as mqtt

from nodeward_agent.active_tests import runner
from nodeward_agent.config import AgentConfig
from nodeward_common.protocol import messages, topics
from nodeward_common.protocol.health import CheckResult
from nodeward_common.protocol.messages import AgentMessage, Outcome, Report, Request
from nodeward_common.protocol.tests import outcome_of
from nodeward_common.runtime.processes import Slot
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

NODE = "n1"
_BUILT_IN = ("kubelet", "runtime", "slurmd", "gpu", "kernel", "infiniband", "host")


def other_checks_off(tables: str) -> str:
    """Turns off the built-in checks that `tables` does not name, so that this machine's own health plays no part."""
    return "".join(f"[checks.{name}]\nenabled = false\n" for name in _BUILT_IN if f"[checks.{name}]" not in tables)


def write_config(
    folder: Path, tables: str = "", *, broker: Mosquitto | None = None, top: str = "", node: str = NODE
) -> Path:
    off = other_checks_off(tables)
    url = broker.url if broker else "mqtt://127.0.0.1:9"
    path = folder / "agent.toml"
    path.write_text(f'node = "{node}"\nstate_dir = "state"\n{top}\n[broker]\nurl = "{url}"\n{off}{tables}')
    return path


def script_table(name: str, *command: str | Path, settings: str = 'interval = "100ms"') -> str:
    return f'[[checks.scripts]]\nname = "{name}"\ncommand = {json.dumps([str(word) for word in command])}\n{settings}\n'


def agent_command(verb: str, config: Path, *options: str) -> list[str]:
    return [need("nodeward-agent"), verb, "--config", str(config), *options]


def agent_daemon(config: Path) -> Daemon:
    return Daemon(agent_command("run", config), config.with_suffix(".log"))


def run_check(config: Path, *options: str, **popen: object) -> tuple[int, dict[str, str]]:
    """The exit code, and `status: message` for each check."""
    done = subprocess.run(agent_command("check", config, "--json", *options), capture_output=True, timeout=60, **popen)
    assert done.stdout, done.stderr
    shown = json.loads(done.stdout)["checks"]
    return done.returncode, {check["name"]: f"{check['status']}: {check['message']}" for check in shown}


async def validate(*command: str):
    """The outcome and the message of the receipt for a `validate` in `[actions]`."""
    (test,) = AgentConfig.model_validate({"node": NODE, "actions": {"validate": command}}).all_tests.values()
    return outcome_of(await runner.TestRunner(Slot()).run(test, NODE, None, 60))


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Listener:
    """Keeps every message of every agent. It has a thread of its own, and reconnects by itself."""

    def __init__(self, broker: Mosquitto) -> None:
        self.heard: list[AgentMessage] = []
        self.topics: set[str] = set()
        self._port = broker.port
        self._subscribed = threading.Event()
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self._client.reconnect_delay_set(0.05, 0.05)
        self._client.on_connect = lambda client, *_: client.subscribe(topics.ALL_STATES)
        self._client.on_subscribe = lambda *_: self._subscribed.set()
        self._client.on_disconnect = lambda *_: self._subscribed.clear()
        self._client.on_message = lambda _client, _data, message: self._hear(message)

    def __enter__(self) -> Self:
        self._client.connect("127.0.0.1", self._port)
        self._client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.loop_start()
        assert self._subscribed.wait(30)
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def of(self, kind: type[AgentMessage]) -> list:
        return [message for message in self.heard if isinstance(message, kind)]

    def answers(self) -> list[str]:
        return [report.answers for report in self.of(Report) if report.answers]

    def succeeded(self, request_id: str) -> Report | None:
        """The first report with a receipt for that request's success."""
        wanted = (request_id, Outcome.SUCCEEDED)
        return next((each for each in self.of(Report) if wanted in [(r.id, r.outcome) for r in each.receipts]), None)

    def check(self, name: str) -> CheckResult | None:
        """As the latest report has it."""
        return next((check for report in self.of(Report)[-1:] for check in report.checks if check.name == name), None)

    def wait_for(self, name: str, status: str, saying: str = "", timeout: float = 30) -> CheckResult:
        def has_it() -> CheckResult:
            check = self.check(name)
            assert check
            assert (check.status, check.pending) == (status, False), check
            assert saying in check.message
            return check

        return eventually(has_it, timeout)

    def send(self, request: Request | bytes, *, retain: bool = False) -> None:
        payload = request if isinstance(request, bytes) else messages.encode(request)
        assert self._subscribed.wait(30)  # it may be reconnecting
        self._client.publish(topics.requests("default", NODE), payload, qos=1, retain=retain).wait_for_publish(30)

    def _hear(self, message: mqtt.MQTTMessage) -> None:
        self.topics.add(message.topic)
        self.heard.append(messages.decode_from_agent(message.payload))
