"""A folder made by `nodeward pki`, and a real Mosquitto on the config in it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.rigs.mosquitto import Mosquitto


class Pki:
    def __init__(self, path: Path, broker: str = "127.0.0.1", api: str | None = None) -> None:
        self.path = path
        self.run("init", f"--broker={broker}", *([f"--api={api}"] if api else []))

    def run(self, *arguments: str, exits: int = 0) -> subprocess.CompletedProcess:
        command = [sys.executable, "-m", "nodeward", "pki", *arguments, "--dir", self.path]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
        assert done.returncode == exits, done.stderr
        return done

    def node(self, name: str, cluster: str = "prod") -> dict[str, Path]:
        """The keys of its `[broker]` table."""
        return _files(self.path / "nodes" / cluster / name, "node")

    def controller(self) -> dict[str, Path]:
        return _files(self.path / "controller", "controller")

    def mosquitto(self) -> Mosquitto:
        """Only its address and the folder of its files differ from what was written."""
        config = (self.path / "broker/mosquitto.conf").read_text().replace("listener 8883\n", "")
        broker = Mosquitto(self.path.parent, config.replace("/etc/mosquitto/nodeward", str(self.path / "broker")))
        broker.url = broker.url.replace("mqtt", "mqtts")
        return broker


def use_credentials(config: Path, files: dict[str, Path]) -> None:
    """Add them to the `[broker]` table of an agent's or a controller's config."""
    keys = "".join(f"{key} = {json.dumps(str(path))}\n" for key, path in files.items())
    config.write_text(config.read_text().replace("[broker]\n", f"[broker]\n{keys}"))


def _files(folder: Path, stem: str) -> dict[str, Path]:
    return {"ca_file": folder / "ca.crt", "cert_file": folder / f"{stem}.crt", "key_file": folder / f"{stem}.key"}
