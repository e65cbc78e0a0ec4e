"""Makes docs/dashboard.png: `python -m tests.rigs.dashboard_picture`.

The controller and the browser are real. The fleet, its faults and its day of history are made up.
"""

import contextlib
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import expect

from nodeward_common.hostlist import expand
from nodeward_common.protocol.health import CheckResult, Status
from tests.rigs import REPOSITORY
from tests.rigs.browser import Tab, chromium
from tests.rigs.controller import CLUSTER
from tests.rigs.dashboard_fleet import DashboardFleet, Voices, failing
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.site import cluster_table
from tests.rigs.waiting import eventually

SIZE = 1024


@contextlib.contextmanager
def troubled_fleet(folder: Path) -> Iterator[DashboardFleet]:
    tables = cluster_table(automation={"mode": "cordon"})
    with Mosquitto(folder) as broker, DashboardFleet(folder, broker, SIZE, tables) as fleet, Voices(broker) as voices:
        fleet.wait_until_ready()
        voices.report(fleet.names)
        fleet.wait_for_agents()
        _add_a_day_of_history(fleet.database)
        fleet.wait_for(fleet.post(f"clusters/{CLUSTER}/cordon", nodes=expand("gpu[0577-0584]"), reason="new PDU"))
        warm = CheckResult(name="gpu", status=Status.WARN, message="GPU 5 is at 84 C")
        voices.report(["gpu0077", "gpu0502", "gpu0631", "gpu0851"], warm)
        voices.report(expand("gpu[0289-0310]"), failing("infiniband", "port mlx5_2/1 is down"))
        voices.report(["gpu0040"], failing("kernel", "GPU 3: Xid 79, fallen off the bus", fatal=True))
        voices.report(["gpu0906"], failing("kubelet", "connection refused"))
        voices.report(expand("gpu[0701-0702]"), interval=1)
        eventually(lambda: len(fleet.get(f"clusters/{CLUSTER}/problems")["items"]) == 4, 120)
        eventually(lambda: fleet.holds("gpu0040"))
        yield fleet


def _add_a_day_of_history(database: Path) -> None:
    dice, now, usual = random.Random(4), int(time.time()) // 60 * 60, 6
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for ago in range(24 * 60, 2, -1):
            usual = min(12, max(3, usual + dice.choice((-1, 1)) * (dice.random() < 0.06)))
            out = usual + 32 * (850 < ago < 910) + 16 * (300 < ago < 430)
            connection.execute(
                "INSERT INTO samples (cluster, pool, time, seconds, running, not_ready, provisioning, cordoned, "
                "deleting) VALUES (?, '', ?, 60, ?, ?, 0, 0, 0)",
                (CLUSTER, now - 60 * ago, 60 * (SIZE - out), 60 * out),
            )


def main() -> None:
    looks = {"color_scheme": "dark", "viewport": {"width": 1440, "height": 940}}
    with (
        tempfile.TemporaryDirectory() as folder,
        troubled_fleet(Path(folder)) as fleet,
        chromium() as browser,
        contextlib.closing(Tab(browser, fleet.url, **looks)) as tab,
    ):
        tab.go("token=alice-token")
        tab.settle()
        expect(tab.page.locator(".link-state")).to_have_text("Live")
        tab.page.screenshot(path=REPOSITORY / "docs/dashboard.png")


if __name__ == "__main__":
    main()
