"""A real NATS cluster that speaks MQTT, on free loopback ports."""

import contextlib
import json
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from paho.mqtt import MQTTException, publish

from tests.rigs.processes import Daemon, free_port
from tests.rigs.tools import need
from tests.rigs.waiting import eventually


class NatsServer(Daemon):
    def __init__(self, folder: Path, name: str, settings: str) -> None:
        port, self._monitor = free_port(), f"127.0.0.1:{free_port()}"
        self.name = name
        self.url = f"mqtt://127.0.0.1:{port}"
        config = folder / f"{name}.conf"
        config.write_text(f"""
            server_name: {name}
            listen: "127.0.0.1:-1"
            http: "{self._monitor}"
            jetstream {{ store_dir: "{folder / name}" }}
            {settings}
            mqtt {{ listen: "127.0.0.1:{port}" }}
        """)
        super().__init__([need("nats-server"), "-c", config], config.with_suffix(".log"))

    def leader(self) -> str | None:
        """The name of the server that this one takes to lead JetStream, without which no MQTT client can connect."""
        try:
            with urllib.request.urlopen(f"http://{self._monitor}/jsz", timeout=10) as reply:
                return json.load(reply).get("meta_cluster", {}).get("leader")
        except OSError:
            return None

    def takes_clients(self) -> bool:
        """Its first client has to wait for streams to be made, and may be turned away meanwhile."""
        try:
            publish.single("first", qos=1, hostname="127.0.0.1", port=urlsplit(self.url).port)
        except (OSError, MQTTException):
            return False
        return True


@contextlib.contextmanager
def nats_cluster(folder: Path, size: int = 3) -> Iterator[list[NatsServer]]:
    ports = [free_port() for _ in range(size)]
    routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports])
    tables = [f'cluster {{ name: nodeward, listen: "127.0.0.1:{port}", routes: {routes} }}' for port in ports]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(NatsServer(folder, f"nats{n}", table)) for n, table in enumerate(tables)]
        eventually(lambda: all(server.leader() for server in servers), timeout=60)
        for server in servers:
            eventually(server.takes_clients, timeout=60)
        yield servers
