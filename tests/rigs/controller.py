"""A real controller process, and its API and CLI as a user has them."""

import http.client
import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.processes import Daemon, free_port
from tests.rigs.tools import SEARCH_PATH
from tests.rigs.waiting import eventually

CLUSTER = "prod"
ROLES = {"root": "admin", "alice": "operator", "bob": "operator", "vera": "viewer"}


class Controller(Daemon):
    """Each name in ROLES has the token `NAME-token`. It keeps its port and database across restarts."""

    def __init__(
        self,
        folder: Path,
        broker_url: str,
        tables: str = f"[clusters.{CLUSTER}]",
        env=None,
        *,
        postgres: str | None = None,
        netns=None,
    ) -> None:
        """With `postgres`, a URL, it uses that database. With `netns`, it runs there."""
        folder.mkdir(exist_ok=True)
        self.host = netns.address if netns else "127.0.0.1"
        self._postgres = postgres
        self.port = free_port()
        self.url = f"http://{self.host}:{self.port}"
        self.database = folder / "state.db"
        self.config = folder / "controller.toml"
        self._broker_url = broker_url
        self.configure(tables)
        command = [sys.executable, "-m", "nodeward_controller", "run", "--config", self.config]
        env = {"PATH": SEARCH_PATH} | (env or {})
        command = netns.inside(command) if netns else command
        super().__init__(command, folder / "controller.log", env, ready=self._listens)

    def _listens(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((self.host, self.port)) == 0

    def __exit__(self, *_: object) -> None:
        self.kill()
        print(f"--- {self.log}\n{self.output()[-8000:]}")
        assert "Traceback" not in self.output()

    def configure(self, tables: str) -> None:
        """Write the config, for the next start."""
        database = self._postgres or f"sqlite:///{self.database}"
        text = f'listen = "{self.host}:{self.port}"\ndatabase = "{database}"\n'
        text += f'[broker]\nurl = "{self._broker_url}"\n'
        for name, role in ROLES.items():
            (self.config.parent / f"{name}.token").write_text(f"{name}-token\n")
            text += f'[[tokens]]\nname = "{name}"\nrole = "{role}"\ntoken_file = "{name}.token"\n'
        self.config.write_text(text + tables)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.host, self.port, timeout=90)

    def request(self, method: str, path: str, body=None, *, user: str | None = "root", headers=None):
        """Returns the status and the reply, parsed if it is JSON. A path with no leading slash is under /api/v1."""
        headers = ({"Authorization": f"Bearer {user}-token"} if user else {}) | (headers or {})
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(self.connect()) as connection:
            connection.request(method, path if path.startswith("/") else f"/api/v1/{path}", payload, headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        return reply.status, json.loads(text) if "json" in reply.getheader("Content-Type", "") else text

    def get(self, path: str):
        status, reply = self.request("GET", path)
        assert status == 200, reply
        return reply

    def post(self, path: str, *, user: str = "root", **body):
        status, reply = self.request("POST", path, body, user=user)
        assert status in (200, 202), reply
        return reply

    def metrics(self) -> dict[tuple[str, ...], float]:
        """By the name without `nodeward_`, and then the labels' values in order of the labels' names."""
        return {
            (
                sample.name.removeprefix("nodeward_"),
                *(value for _, value in sorted(sample.labels.items())),
            ): sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
        }

    def cluster(self, name: str = CLUSTER):
        return self.get(f"clusters/{name}")

    def node(self, name: str, cluster: str = CLUSTER):
        return self.get(f"clusters/{cluster}/nodes/{name}")

    def events(self, kind: str | None = None, cluster: str = CLUSTER, since: datetime | None = None):
        """Oldest first."""
        filters = {"kind": kind, "since": since and since.isoformat()}
        query = urlencode({name: value for name, value in filters.items() if value})
        return self.get(f"clusters/{cluster}/events?{query}")["items"][::-1]

    def order(self, verb: str, node: str, *, user: str = "alice", **body):
        """Returns the operation as it was accepted."""
        return self.post(f"clusters/{CLUSTER}/nodes/{node}/{verb}", user=user, **body)

    def wait_for(self, operation, state: str = "succeeded", timeout: float = 60):
        def reached():
            latest = self.get(f"operations/{operation['id']}")
            if latest["state"] != state and latest["finished_at"]:
                raise RuntimeError(f"the operation has ended otherwise: {latest}")
            assert latest["state"] == state, latest
            return latest

        return eventually(reached, timeout)

    def wait_until_ready(self, cluster: str = CLUSTER, timeout: float = 60):
        def ready():
            latest = self.cluster(cluster)
            assert latest["ready"], latest
            return latest

        return eventually(ready, timeout)

    def tool(self, verb: str, *arguments) -> subprocess.CompletedProcess:
        """Another verb of `nodeward-controller`, with this config."""
        command = [sys.executable, "-m", "nodeward_controller", verb, "--config", self.config, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def cli(self, *arguments: str, user: str = "alice", timeout: float = 120) -> subprocess.CompletedProcess:
        return subprocess.run(
            [sys.executable, "-m", "nodeward", *arguments],
            env=os.environ | {"NODEWARD_URL": self.url, "NODEWARD_TOKEN": f"{user}-token"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
