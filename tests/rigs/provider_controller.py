"""A real controller with the provider `lab`, and no cluster until a test applies one."""

import json
from pathlib import Path

from tests.rigs.mosquitto import Mosquitto
from tests.rigs.providers import Provider
from tests.rigs.site import Site


class Lab(Site):
    def __init__(self, folder: Path, broker: Mosquitto, provider: Provider, settings: str = "", **table) -> None:
        super().__init__(folder, broker.url, f'{provider.table(**table)}poll_interval = "2s"\n{settings}')

    def apply(self, document: dict, *options: str):
        file = self.config.with_name("cluster.json")
        file.write_text(json.dumps(document))
        return self.cli("apply", "-f", str(file), *options, user="root")
