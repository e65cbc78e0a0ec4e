"""Judging RDMA ports: only those that are configured or were seen active in this boot, as spare ones are common."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeward_agent import machine
from nodeward_agent.checks.base import Check, CheckConfig, finding
from nodeward_agent.checks.infiniband.seen import Seen
from nodeward_agent.checks.infiniband.sysfs import Port, Sysfs
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.checks.trends import Trend
from nodeward_agent.state import StateDir
from nodeward_common.config import ConfigPath, Duration
from nodeward_common.protocol.health import CheckResult, Finding, Status
from nodeward_common.runtime.threads import in_thread
from nodeward_common.text import count

_FLAPS_TO_FAIL = 3
# The rise within ten minutes that warns.
_ERROR_LIMITS = {
    "excessive_buffer_overrun_errors": 1,
    "link_error_recovery": 3,
    "local_link_integrity_errors": 1,
    "port_rcv_errors": 100,
    "symbol_error": 100,
}
# Each with its highest value, at which it stops.
COUNTERS = {
    "excessive_buffer_overrun_errors": 0xF,
    "link_downed": 0xFF,
    "link_error_recovery": 0xFF,
    "local_link_integrity_errors": 0xF,
    "port_rcv_errors": 0xFFFF,
    "symbol_error": 0xFFFF,
}

PortName = Annotated[str, AfterValidator(lambda name: name if ":" in name else f"{name}:1")]


class InfinibandConfig(CheckConfig):
    ports: list[PortName] = Field(default_factory=list)
    """The ports to judge, such as `["mlx5_0", "mlx5_1:2"]`. A bare device means its port 1. By default, those that the
    agent has seen active in this boot."""
    ignore: list[PortName] = Field(default_factory=list)
    """Ports never to judge, such as one that you have unplugged."""
    expected: int | None = Field(None, ge=0)
    """How many ports must be active. Set this or `ports` to fail the check when a port vanishes, or stays down after a
    reboot."""
    rate: float | None = Field(None, gt=0)
    """The lowest rate allowed, in Gb/s."""
    boot_grace: Duration = 300.0
    """Until the node has been up this long, links may still be training. A failure is then `unknown`, and error
    counters are not judged."""
    sysfs: ConfigPath = Path("/sys/class/infiniband")
    """The folder of the InfiniBand devices in sysfs."""


class Infiniband(Check):
    name = "infiniband"

    def __init__(
        self,
        config: InfinibandConfig | None,
        state: StateDir,
        boot_id: str,
        uptime: Callable[[], float] = machine.uptime,
    ) -> None:
        self._required = config is not None
        self._config = config or InfinibandConfig()
        self._boot_id = boot_id
        self._uptime = uptime
        self._file = state.open("infiniband", Seen)
        self._sysfs = Sysfs(self._config.sysfs, COUNTERS)
        self._trends: defaultdict[tuple[str, str], Trend] = defaultdict(Trend)
        self._reading: asyncio.Future[list[Port]] | None = None

    async def measure(self) -> CheckResult:
        if not self._required and not self._seen.best_rates and not self._config.sysfs.exists():
            return self.result(Status.SKIPPED, "no RDMA device", Reason.NOT_DETECTED)
        if not self._reading or self._reading.done():  # never a second thread behind a stuck one
            self._reading = in_thread(lambda: self._sysfs.ports(self._is_judged))
        try:
            ports = await asyncio.shield(self._reading)
        except OSError as error:
            message = f"cannot read {error.filename or 'a port'}: {error.strerror}"
            return self.result(Status.UNKNOWN, message, Reason.UNMEASURABLE)
        return self._judge(ports, self._uptime())

    @property
    def _seen(self) -> Seen:
        return self._file.value if self._file.value.boot_id == self._boot_id else Seen(boot_id=self._boot_id)

    def _is_judged(self, port: Port) -> bool:
        if port.name in self._config.ignore:
            return False
        if self._config.ports:
            return port.name in self._config.ports
        return self._seen.has(port) or (port.active and not port.auxiliary)

    def _judge(self, present: Sequence[Port], now: float) -> CheckResult:
        ports = [port for port in present if self._is_judged(port)]
        active = [port for port in ports if port.active]
        self.inventory = _inventory(active)
        if (seen := self._seen.after(ports)) != self._seen:
            self._file.save(seen)
        if self._config.ports:
            absent = [name for name in self._config.ports if name not in {port.name for port in ports}]
        else:
            absent = seen.absent(present)
        absent = [name for name in absent if name not in self._config.ignore]
        if not ports and not absent and not self._required:
            return self.result(Status.SKIPPED, "no port has been active", Reason.NOT_DETECTED)
        findings = [*self._links(ports, absent), *self._rates(active)]
        if now < self._config.boot_grace:  # links go up and down while they train
            findings = [_soon_after_boot(found) for found in findings]
        else:
            findings += self._counters(ports, now)
        return self.result_of(findings, healthy=f"{count(len(active), 'port')} active")

    def _links(self, ports: Sequence[Port], absent: Sequence[str]) -> Iterator[Finding]:
        # A pod can take a device, and a cloud can withdraw one for a while. Only the config can say that it must stay.
        away = Status.FAIL if self._config.ports else Status.WARN
        for name in absent:
            yield finding("port_missing", away, f"{name} is missing")
        for port in ports:
            if not port.active:
                message = f"{port.name} is {port.state} ({port.physical_state})"
                lent = ", in another network namespace" if port.lent else ""
                yield finding("port_down", away if port.lent else Status.FAIL, message + lent)
        active, expected = sum(port.active for port in ports), self._config.expected
        if expected is not None and active < expected:
            yield finding("port_count", Status.FAIL, f"{active} of {count(expected, 'expected port')} active")
        elif expected is None and not ports and not absent:
            yield finding("port_count", Status.FAIL, "no port is active")

    def _rates(self, active: Sequence[Port]) -> Iterator[Finding]:
        for port in active:
            status, wanted = (
                (Status.FAIL, self._config.rate)
                if self._config.rate
                else (Status.WARN, self._seen.best_rates[port.key])
            )
            if port.rate is not None and port.rate < wanted:
                yield finding("port_rate", status, f"{port.name} runs at {port.rate:g} Gb/s, not {wanted:g}")

    def _counters(self, ports: Sequence[Port], now: float) -> Iterator[Finding]:
        for port in ports:
            for counter, value in port.counters.items():
                rise = self._trends[port.key, counter].rise(value, now)
                if value == COUNTERS[counter]:
                    message = f"{port.name}: {counter} is full at {value}, and hides new errors until it is reset"
                    yield finding("port_counter_full", Status.WARN, message)
                if counter == "link_downed" and rise:
                    status = Status.FAIL if rise >= _FLAPS_TO_FAIL else Status.WARN
                    yield finding("port_flap", status, f"{port.name} went down {count(rise, 'time')} in 10m")
                elif rise >= (limit := _ERROR_LIMITS.get(counter, 1)):
                    yield finding("port_errors", Status.WARN, f"{port.name}: {counter} rose by {limit} or more in 10m")


def _inventory(active: Sequence[Port]) -> dict[str, str]:
    return {
        "infiniband.ports": str(len(active)),
        "infiniband.firmware": ", ".join(sorted({port.firmware for port in active if port.firmware})),
        "infiniband.rate": ", ".join(sorted({f"{port.rate:g}" for port in active if port.rate})),
    }


def _soon_after_boot(found: Finding) -> Finding:
    status = Status.UNKNOWN if found.status is Status.FAIL else found.status
    return finding(found.kind, status, f"{found.message}, soon after boot")
