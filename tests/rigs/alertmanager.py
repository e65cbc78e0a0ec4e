"""A real Alertmanager on a free loopback port. It does not gossip, and notifies nobody."""

import json
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.rigs.processes import Daemon, free_port, listening
from tests.rigs.tools import need


class Alertmanager(Daemon):
    def __init__(self, folder: Path) -> None:
        port, config = free_port(), folder / "alertmanager.yaml"
        self.url = f"http://127.0.0.1:{port}"
        config.write_text(json.dumps({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}))
        command = [
            need("prometheus-alertmanager"),
            f"--config.file={config}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        super().__init__(command, folder / "alertmanager.log", ready=lambda: listening(port))

    def fire(self, name: str, *nodes: str, summary: str = "", lasting: float = 3600, **labels: str | None) -> None:
        """One alert for each node. It has the label `nodeward="act"`, unless that is given as None."""
        labels = {"alertname": name, "nodeward": "act"} | labels
        each = ({key: value for key, value in (labels | {"node": node}).items() if value} for node in nodes or [None])
        rest = {"annotations": {"summary": summary}, "startsAt": _from_now(-60), "endsAt": _from_now(lasting)}
        self._post("alerts", [{"labels": its} | rest for its in each])

    def resolve(self, name: str, *nodes: str, **labels: str | None) -> None:
        self.fire(name, *nodes, lasting=-1, **labels)

    def silence(self, name: str) -> None:
        matchers = [{"name": "alertname", "value": name, "isRegex": False}]
        times = {"startsAt": _from_now(-1), "endsAt": _from_now(3600)}
        self._post("silences", {"matchers": matchers, "createdBy": "bob", "comment": "known"} | times)

    def _post(self, what: str, body: object) -> None:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/v2/{what}", json.dumps(body).encode(), headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()


def _from_now(seconds: float) -> str:
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
