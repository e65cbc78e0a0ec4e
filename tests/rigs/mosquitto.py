"""A real Mosquitto on a free loopback port."""

from pathlib import Path

from tests.rigs.processes import Daemon, free_port, listening
from tests.rigs.tools import need


class Mosquitto(Daemon):
    """It keeps its port across restarts, and nothing else."""

    def __init__(self, folder: Path, settings: str = "allow_anonymous true") -> None:
        """`settings` are the lines of mosquitto.conf that follow the listener's."""
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = folder / f"mosquitto-{self.port}.conf"
        # Started by root it would become another user, which cannot read the test's folder. Others ignore `user`.
        config.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}\n")
        command = [need("mosquitto"), "-c", config]
        super().__init__(command, config.with_suffix(".log"), ready=lambda: listening(self.port))
