"""Nodeward as a site installs it: a controller with only the rights of deploy/rbac.yaml, and agents."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import yaml
from paho.mqtt.publish import multiple

from tests.rigs import REPOSITORY
from tests.rigs.agents import agent_command, other_checks_off, script_table
from tests.rigs.causes import has
from tests.rigs.controller import CLUSTER, Controller
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually

_RBAC = REPOSITORY / "deploy/rbac.yaml"


def apply_rbac(kubernetes: Kubernetes) -> None:
    for manifest in yaml.safe_load_all(_RBAC.read_text()):
        kubernetes.create(manifest)


def cluster_table(**tables: dict) -> str:
    """The cluster's part of a controller's config. A key whose value is None is left out."""
    return f"[clusters.{CLUSTER}]\n" + "".join(f"{name} = {_toml(table)}\n" for name, table in tables.items())


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml(item)}' for key, item in value.items() if item is not None) + "}"
    return json.dumps(value, default=str)


class Agent:
    """A real agent. With `checks` it has those at their defaults, and without, only `probe`, which a test can fail."""

    def __init__(
        self,
        node: str,
        folder: Path,
        broker_url: str,
        launch: Callable[..., Daemon],
        checks: str | None = None,
        env=None,
        heartbeat: str = "3s",
        top: str = "",
    ) -> None:
        self._fault = folder / f"{node}.fault"
        text = f'cluster = "{CLUSTER}"\nnode = "{node}"\nstate_dir = "{node}.state"\n{top}'
        if checks is None:
            text += f'heartbeat = "{heartbeat}"\n'  # a stall of two heartbeats can make it silent
            script = f"if [ -e {self._fault} ]; then echo broken; exit 2; fi"
            checks = script_table("probe", "sh", "-c", script, settings='interval = "250ms"')
        config = folder / f"{node}.toml"
        config.write_text(f'{text}[broker]\nurl = "{broker_url}"\n{other_checks_off(checks)}{checks}')
        self.daemon = launch(f"agent-{node}", agent_command("run", config), env)

    def fail(self) -> None:
        self._fault.touch()

    def mend(self) -> None:
        self._fault.unlink()


class Site(Controller):
    """The controller, with ways to wait for what it shows."""

    def do(self, verb: str, node: str, **body):
        """Order an operation, and return it once it has succeeded."""
        return self.wait_for(self.order(verb, node, **body))

    def operation(self, operation):
        return self.get(f"operations/{operation['id']}")

    def holds(self, node: str) -> list[str]:
        return [hold["name"] for hold in self.node(node)["holds"]]

    def shows(self, path: str, *codes: str, quoting: str = "", timeout: float = 60, **fields):
        """Wait until a resource has these fields and these codes, which for a cluster are its warnings. Returns it.

        `quoting` is what its message has to pass on: a name, or a server's or a person's words.
        """

        def matches():
            resource = self.get(path)
            assert {key: resource[key] for key in fields} == fields, resource
            cause = resource.get("cause", resource.get("status_cause"))
            assert all(has(cause, code) if cause else code in resource["warnings"] for code in codes), resource
            assert quoting in resource.get("status_message", resource.get("message")), resource
            return resource

        return eventually(matches, timeout)

    def node_shows(self, node: str, *codes: str, **fields):
        return self.shows(f"clusters/{CLUSTER}/nodes/{node}", *codes, **fields)

    def cluster_shows(self, *codes: str, **fields):
        return self.shows(f"clusters/{CLUSTER}", *codes, **fields)

    def operation_shows(self, operation, *codes: str, **fields):
        return self.shows(f"operations/{operation['id']}", *codes, **fields)

    def dropped(self, reason: str) -> float:
        """How many messages it has dropped for this reason since it started."""
        return float(re.search(rf'nodeward_messages_dropped_total{{reason="{reason}"}} (.+)', self.get("/metrics"))[1])

    def forget_everything(self) -> None:
        """Kill it, and delete its database."""
        self.kill()
        for file in self.database.parent.glob(f"{self.database.name}*"):
            file.unlink()


def publish(broker: Mosquitto, topic: str, *payloads: bytes, retain: bool = False) -> None:
    """Returns once the broker has them all, in order."""
    multiple([(topic, payload, 1, retain) for payload in payloads], "127.0.0.1", broker.port)


def holds_annotation(kubernetes: Kubernetes, node: str) -> dict | None:
    return json.loads(kubernetes.annotations(node).get("nodeward/holds", "null"))


def evictions(kubernetes: Kubernetes, pod: str = "", since: int | None = None) -> list:
    """The controller's calls to the Eviction API, for the pods whose names start with `pod`."""
    calls = kubernetes.audit.writes(since=since)
    return [call for call in calls if call.resource == "pods/eviction" and call.name.startswith(pod)]


def pod_names(kubernetes: Kubernetes, node: str) -> set[str]:
    return {pod["metadata"]["name"] for pod in kubernetes.pods(node)}


def set_unschedulable(kubernetes: Kubernetes, node: str, value: bool) -> None:
    """The patch that `kubectl cordon` and `kubectl uncordon` send."""
    kubernetes.patch_node(node, {"spec": {"unschedulable": value or None}})


def wait_for_event(kubernetes: Kubernetes, node: str, reason: str) -> dict:
    def find():
        events = kubernetes.api("GET", "/apis/events.k8s.io/v1/namespaces/default/events")["items"]
        return next((each for each in events if (each["regarding"]["name"], each["reason"]) == (node, reason)), None)

    return eventually(find)
