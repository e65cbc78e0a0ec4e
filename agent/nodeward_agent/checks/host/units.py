"""Systemd units that are required and not active, or that restart over and over."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nodeward_agent import machine
from nodeward_agent.checks.base import finding
from nodeward_agent.checks.trends import Trend
from nodeward_common.protocol.health import Finding, Status
from nodeward_common.runtime.processes import Slot, StillRunning
from nodeward_common.text import describe

TIMEOUT = 5.0

_RESTARTS_IN_A_LOOP = 3
# A daemon that crashes and comes back between two probes looks healthy to its own check.
_ALWAYS_WATCHED = (
    "kubelet.service",
    "containerd.service",
    "crio.service",
    "slurmd.service",
    "munge.service",
    "nvidia-fabricmanager.service",
    "nvidia-persistenced.service",
)


class Units:
    def __init__(self) -> None:
        self._slot = Slot()
        self._restarts: defaultdict[str, Trend] = defaultdict(Trend)

    async def inspect(self, required: Sequence[str]) -> list[Finding]:
        units = list(dict.fromkeys([*required, *machine.enabled_units(*_ALWAYS_WATCHED)]))
        if not units:
            return []
        try:
            shown = await self._show(units)
        except (OSError, StillRunning) as error:
            return [finding("unit", Status.UNKNOWN, f"cannot ask systemd: {describe(error)}")] if required else []
        now = machine.uptime()
        return [seen for unit, facts in shown.items() for seen in self._judge(unit, facts, unit in required, now)]

    async def _show(self, units: Sequence[str]) -> dict[str, dict[str, str]]:
        if not machine.has_systemd():
            raise OSError("it does not run here")
        command = ["systemctl", "show", "--property=LoadState,ActiveState,NRestarts", "--", *units]
        finished = await self._slot.run(command, timeout=TIMEOUT)
        blocks = finished.stdout.strip().split("\n\n")
        if finished.code != 0 or len(blocks) != len(units):
            raise OSError(finished.stderr.strip() or "systemctl's reply is incomplete")
        return {
            unit: dict(line.partition("=")[::2] for line in block.splitlines())
            for unit, block in zip(units, blocks, strict=True)
        }

    def _judge(self, unit: str, facts: Mapping[str, str], required: bool, now: float) -> Iterator[Finding]:
        if self._restarts[unit].rise(int(facts.get("NRestarts") or 0), now) >= _RESTARTS_IN_A_LOOP:
            message = f"{unit} restarted {_RESTARTS_IN_A_LOOP} times or more in 10m; see journalctl -u {unit}"
            yield finding("restart_loop", Status.FAIL if required else Status.WARN, message)
        elif required and facts.get("ActiveState") not in ("active", "reloading", "refreshing"):
            state = "not installed" if facts.get("LoadState") == "not-found" else facts.get("ActiveState")
            yield finding("unit", Status.FAIL, f"{unit} is {state}; see systemctl status {unit}")
