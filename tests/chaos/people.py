"""Those who act during a run: operators who use Nodeward, and colleagues and an autoscaler that do not."""

import contextlib
import http.client
import itertools
import json
import threading
import time

from tests.chaos.evidence import OUTSIDER, OUTSIDER_LEAVES, Command, Span
from tests.chaos.plan import Hold
from tests.chaos.stage import Stage
from tests.rigs.controller import CLUSTER

UNANSWERED = (OSError, http.client.HTTPException, json.JSONDecodeError, AssertionError)
"""What the rigs raise for a server that is away, or still starting."""

_PAUSE = 0.3
_TO_BE_DELETED = {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}


class Operators:
    """They ask the controllers in turn, and send a request again until it is answered."""

    def __init__(self, stage: Stage, commands: list[Command]) -> None:
        self.hurry, self.give_up = threading.Event(), threading.Event()
        self._stage = stage
        self._commands = commands
        self._controllers = itertools.cycle(stage.controllers)

    def hold(self, hold: Hold) -> None:
        placing = self._send(hold.verb, hold)
        if self._follow(placing, hold.patience) and hold.verb == "drain":
            with contextlib.suppress(*UNANSWERED):
                placing.pods_left = [pod["metadata"]["name"] for pod in self._stage.kubernetes.pods(hold.node)]
        if placing.operation and hold.keep is not None:
            self.hurry.wait(hold.keep)
            self._follow(self._send("uncordon", hold), 30)

    def end_failed_repair(self, node: str) -> None:
        """Harms can use up a ladder, and then it is for a person to release the node."""
        path = f"clusters/{CLUSTER}/nodes/{node}"
        if self.ask("GET", path)[1].get("repair_phase") == "failed":
            self.ask("POST", f"{path}/uncordon", {"hold": "auto"})

    def ask(self, method: str, path: str, body=None, key: str | None = None) -> tuple[int, dict]:
        """The status is 0 once they have given up."""
        headers = {"Idempotency-Key": key} if key else {}
        while not self.give_up.is_set():
            with contextlib.suppress(*UNANSWERED):
                status, reply = next(self._controllers).request(method, path, body, user="alice", headers=headers)
                if status not in (503, 504):
                    return status, reply
            self.give_up.wait(_PAUSE)
        return 0, {}

    def _send(self, verb: str, hold: Hold) -> Command:
        self._commands.append(command := Command(verb, hold.node, hold.name, time.time()))
        path = f"clusters/{CLUSTER}/nodes/{hold.node}/{verb}"
        status, reply = self.ask("POST", path, {"hold": hold.name}, key=f"{verb}-{hold.name}")
        if status == 202:
            command.operation = reply["id"]
        elif status:
            command.refusal = f"{status} {reply}"
        return command

    def _follow(self, command: Command, patience: float) -> bool:
        """Whether it has succeeded in that time."""
        deadline = time.monotonic() + patience
        while command.operation and time.monotonic() < deadline:
            status, reply = self.ask("GET", f"operations/{command.operation}?wait=1")
            if status == 200 and reply["state"] == "succeeded":
                command.succeeded = time.time()
                return True
            if status != 200 or reply["finished_at"]:
                break
        return False


class Outsiders:
    """Each method returns whether it is done. They leave a harmed server alone, so that no write of theirs is late."""

    def __init__(self, stage: Stage, removals: list[tuple[str, Span]]) -> None:
        self._removals = removals
        self._stage, self._kubernetes, self._slurm = stage, stage.kubernetes, stage.slurm

    def cordon(self, node: str, closed: bool) -> bool:
        """Only while Nodeward has no mark there: nobody can tell a second cordon of a cordoned node."""
        if "apiserver" in self._stage.harmed:
            return False
        metadata = self._kubernetes.node(node)["metadata"]
        if "nodeward/holds" in metadata.get("annotations", {}):
            return False
        patch = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "spec": {"unschedulable": closed or None},
        }
        return bool(self._kubernetes.patch_node(node, patch))

    def cordon_and_evict(self, node: str, closed: bool) -> bool:
        """The calls of `kubectl drain`, which itself would wait for a budget."""
        if not self.cordon(node, closed):
            return False
        for pod in self._kubernetes.pods(node) if closed else ():
            name = pod["metadata"]["name"]
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            with contextlib.suppress(AssertionError):  # a budget has refused
                self._kubernetes.api("POST", f"/api/v1/namespaces/default/pods/{name}/eviction", eviction)
        return True

    def scale_down(self, node: str, begun: bool) -> bool:
        """As cluster-autoscaler does, when it begins a removal and then calls it off."""
        if "apiserver" in self._stage.harmed:
            return False
        for span in (span for name, span in self._removals if name == node and not begun):
            span.ended = min(span.ended, time.time())
        seen = self._kubernetes.node(node)
        others = [each for each in seen["spec"].get("taints", ()) if each["key"] != _TO_BE_DELETED["key"]]
        if (taints := others + [_TO_BE_DELETED] * begun) != seen["spec"].get("taints", []):
            premise = {"resourceVersion": seen["metadata"]["resourceVersion"]}
            self._kubernetes.patch_node(node, {"metadata": premise, "spec": {"taints": taints}})
            self._removals += [(node, Span(time.time()))] * begun
        return True

    def drain(self, node: str, closed: bool) -> bool:
        if "slurmctld" in self._stage.harmed:
            return False
        if closed:
            self._slurm.drain(node, OUTSIDER)
        elif self._slurm.reason(node).startswith(OUTSIDER):
            self._slurm.drain(node, OUTSIDER_LEAVES)
            self._slurm.scontrol("update", f"NodeName={node}", "State=UNDRAIN")
        return True

    def relax_budget(self, node: str, relaxed: bool) -> bool:
        path = f"/apis/policy/v1/namespaces/default/poddisruptionbudgets/{node}-guarded"
        # Pods stay unready for long after an outage of the API server, and a budget that needs none keeps even those.
        patch = {
            "spec": {"minAvailable": int(not relaxed), "unhealthyPodEvictionPolicy": "AlwaysAllow" if relaxed else None}
        }
        return "apiserver" not in self._stage.harmed and bool(self._kubernetes.api("PATCH", path, patch))
