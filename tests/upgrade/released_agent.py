"""A stand-in for the released agent, which says only what that agent was recorded saying."""

import json
import threading
import time
from typing import Self

from paho.mqtt import client as mqtt

from tests.rigs.mosquitto import Mosquitto
from tests.upgrade.scene import DATA

_BEAT_EVERY = 1.0
_RECORDED = [json.loads(line) for line in (DATA / "messages.jsonl").read_text().splitlines()]
TOPICS = {line["topic"].split("/")[3]: line["topic"].rpartition("/")[0] for line in _RECORDED}
"""By node, what both of its topics begin with."""


class ReleasedAgent:
    """The run that the released controller last heard goes on.

    Only counters, uptimes and the ids of requests differ from the recording. `answers` names nothing but challenges,
    so how a request ended shows in its receipt alone.
    """

    def __init__(self, node: str, broker: Mosquitto) -> None:
        self.asked: list[str] = []
        """The action of each request that the agent would have carried out. A repeat of one is none."""
        self._node, self._topic, self._port = node, TOPICS[node], broker.port
        recorded = [line["payload"] for line in _RECORDED if line["topic"].startswith(f"{self._topic}/")]
        self._requests = {each["action"]: each["id"] for each in recorded if "action" in each}
        self._report, *self._later_reports = (each for each in recorded if each.get("type") == "report")
        self._heartbeat = next(each for each in recorded if each.get("type") == "heartbeat")
        self._goodbye = next(each for each in recorded if each.get("type") == "goodbye")
        self._ids = {receipt["id"]: receipt["id"] for receipt in self._report["receipts"]}
        self._known = set(self._ids)
        self._seq, self._revision = max(each.get("seq", 0) for each in recorded), self._report["revision"]
        self._booted = time.monotonic() - max(each.get("uptime", 0) for each in recorded)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda client, *_: client.subscribe(f"{self._topic}/requests")
        self._client.on_message = lambda _client, _data, message: self._receive(json.loads(message.payload))

    def __enter__(self) -> Self:
        self._client.connect("127.0.0.1", self._port)
        self._client.loop_start()
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        with self._lock:
            if self._stopped.is_set():
                return
            self._stopped.set()
            self._client.publish(f"{self._topic}/state", json.dumps(self._goodbye))
        self._client.disconnect()
        self._client.loop_stop()

    def finish_action(self) -> None:
        """The one that was running when the released controller stopped."""
        with self._lock:
            self._report_on(self._report["receipts"][-1]["id"])

    def _beat(self) -> None:
        while not self._stopped.wait(_BEAT_EVERY):
            with self._lock:
                self._send(self._heartbeat)

    def _receive(self, request: dict) -> None:
        with self._lock:
            if request.get("v", 1) != 1:
                return
            if request["action"] == "report":
                self._send_report(answers=request["id"])
            elif self._is_for_us(request) and request["id"] not in self._known:
                self._known.add(request["id"])
                self.asked.append(request["action"])
                if recorded_id := self._requests.get(request["action"]):
                    self._ids[recorded_id] = request["id"]
                    self._report_on(recorded_id)

    def _is_for_us(self, request: dict) -> bool:
        address, ours = (request.get("node"), request.get("boot_id")), (self._node, self._report["boot_id"])
        addressed = address == ours or (request["action"], address) == ("clear", (None, None))
        in_time = self._uptime() <= request.get("not_after", 0)
        return addressed and in_time and request.get("run_id") == self._report["run_id"]

    def _report_on(self, recorded_id: str) -> None:
        reports = [each for each in self._later_reports if each["receipts"][-1]["id"] == recorded_id]
        unlatched = {"unlatched_at": self._uptime()}
        for report in reports:
            self._report = report | unlatched if "unlatched_at" in report else report
            self._revision += 1
            self._send_report()

    def _uptime(self) -> float:
        return time.monotonic() - self._booted

    def _send_report(self, **answers: str) -> None:
        report = {key: value for key, value in self._report.items() if key != "answers"}
        receipts = [each | {"id": self._ids.get(each["id"], each["id"])} for each in report["receipts"]]
        self._send(report | answers | {"receipts": receipts})

    def _send(self, message: dict) -> None:
        if not self._stopped.is_set():
            self._seq += 1
            stamp = {"seq": self._seq, "revision": self._revision, "uptime": self._uptime()}
            self._client.publish(f"{self._topic}/state", json.dumps(message | stamp))
