"""The sample `reset-gpu.service` of the docs, under a real systemd. Its clients and nvidia-smi are stand-ins."""

import contextlib
import re

from tests.rigs import REPOSITORY
from tests.rigs.systemd import Systemd

RUNNING, STOPPED = ["nvidia-persistenced", "nvidia-fabricmanager", "nvidia-dcgm"], ["dcgm-exporter"]
NVIDIA_SMI = f"""\
if systemctl -q is-active {" ".join(RUNNING)}; then echo In use by another client; exit 255; fi
test -e /run/may-reset
"""


def test_the_sample_unit_stops_nvmls_clients_and_starts_again_those_that_ran():
    (unit,) = re.findall(
        r"reset-gpu\.service\n(\[Service].*?)```", (REPOSITORY / "docs/systemd.md").read_text(), re.DOTALL
    )
    with contextlib.closing(Systemd()) as systemd:
        systemd.write("/run/nvidia-smi", NVIDIA_SMI)
        for client in (*RUNNING, *STOPPED):
            systemd.write(f"/etc/systemd/system/{client}.service", "[Service]\nExecStart=/bin/sleep 1000\n")
        systemd.add_unit("reset-gpu.service", unit.replace("=nvidia-smi", "=sh /run/nvidia-smi"))
        systemd.run("systemctl", "start", *RUNNING)
        for status in ("1", "0"):
            systemd.run("systemctl", "start", "reset-gpu", check=status == "0")
            assert systemd.show("reset-gpu", "ExecMainStatus") == status
            states = [systemd.show(client, "ActiveState") for client in (*RUNNING, *STOPPED)]
            assert states == ["active"] * 3 + ["inactive"]
            systemd.write("/run/may-reset", "")
