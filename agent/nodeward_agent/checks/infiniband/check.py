"""Judging RDMA ports: only those that are configured or were seen active in this boot, as spare ones are common."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from nodeward_agent import machine
from nodeward_agent.checks.base import Check, CheckConfig, finding
from nodeward_agent.checks.infiniband.sysfs import Port, Sysfs
from nodeward_agent.checks.reasons import Reason
from nodeward_agent.checks.trends import Trend
from nodeward_agent.state import Remembered, StateDir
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

PortName = Annotated[str, AfterValidator(lambda name: name if ":" in name else f"{name}:1")]


class InfinibandConfig(CheckConfig):
    ports: list[PortName] = Field(default_factory=list)
    ignore: list[PortName] = Field(default_factory=list)
    expected: int | None = Field(None, ge=0)
    rate: float | None = Field(None, gt=0)
    boot_grace: Duration = 300.0
    sysfs: ConfigPath = Path("/sys/class/infiniband")


class _Seen(Remembered):
    boot_id: str = ""
    best_rates: dict[str, float] = Field(default_factory=dict)
    """Of each port that was active in that boot."""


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
        self._file = state.open("infiniband", _Seen)
        self._sysfs = Sysfs(self._config.sysfs, ["link_downed", *_ERROR_LIMITS])
        self._trends: defaultdict[tuple[str, str], Trend] = defaultdict(Trend)
        self._reading: asyncio.Future[list[Port]] | None = None

    async def measure(self) -> CheckResult:
        if not self._required and not self._seen and not self._config.sysfs.exists():
            return self.result(Status.SKIPPED, "no RDMA device", Reason.NOT_DETECTED)
        if not self._reading or self._reading.done():  # never a second thread behind a stuck one
            self._reading = in_thread(lambda: self._sysfs.ports(self._is_judged))
        try:
            ports = await asyncio.shield(self._reading)
        except OSError as error:
            message = f"cannot read {error.filename or 'a port'}: {error.strerror}"
            return self.result(Status.UNKNOWN, message, Reason.UNMEASURABLE)
        return self._judge([port for port in ports if self._is_judged(port)], self._uptime())

    @property
    def _seen(self) -> dict[str, float]:
        return self._file.value.best_rates if self._file.value.boot_id == self._boot_id else {}

    def _is_judged(self, port: Port) -> bool:
        if port.name in self._config.ignore:
            return False
        if self._config.ports:
            return port.name in self._config.ports
        return port.name in self._seen or (port.active and not port.auxiliary)

    def _judge(self, ports: Sequence[Port], now: float) -> CheckResult:
        active = [port for port in ports if port.active]
        rates = self._seen | {port.name: max(port.rate or 0, self._seen.get(port.name, 0)) for port in active}
        if rates != self._seen:
            self._file.save(_Seen(boot_id=self._boot_id, best_rates=rates))
        wanted = [name for name in self._config.ports or rates if name not in self._config.ignore]
        if not wanted and not self._required:
            return self.result(Status.SKIPPED, "no port has been active", Reason.NOT_DETECTED)
        findings = [*self._links(wanted, ports), *self._rates(active)]
        if now < self._config.boot_grace:  # links go up and down while they train
            findings = [finding(seen.kind, Status.UNKNOWN, f"{seen.message}, soon after boot") for seen in findings]
        else:
            findings += self._counters(ports, now)
        return self.result_of(findings, healthy=f"{count(len(active), 'port')} active")

    def _links(self, wanted: Sequence[str], ports: Sequence[Port]) -> Iterator[Finding]:
        found = {port.name: port for port in ports}
        for name in wanted:
            if not (port := found.get(name)):
                yield finding("port_missing", Status.FAIL, f"{name} is missing")
            elif not port.active:
                yield finding("port_down", Status.FAIL, f"{name} is {port.state} ({port.physical_state})")
        active, expected = sum(port.active for port in ports), self._config.expected
        if expected is not None and active < expected:
            yield finding("port_count", Status.FAIL, f"{active} of {count(expected, 'expected port')} active")
        elif expected is None and not wanted:
            yield finding("port_count", Status.FAIL, "no port is active")

    def _rates(self, active: Sequence[Port]) -> Iterator[Finding]:
        for port in active:
            status, wanted = (
                (Status.FAIL, self._config.rate) if self._config.rate else (Status.WARN, self._seen[port.name])
            )
            if port.rate is not None and port.rate < wanted:
                yield finding("port_rate", status, f"{port.name} runs at {port.rate:g} Gb/s, not {wanted:g}")

    def _counters(self, ports: Sequence[Port], now: float) -> Iterator[Finding]:
        for port in ports:
            for counter, value in port.counters.items():
                rise = self._trends[port.name, counter].rise(value, now)
                if counter == "link_downed" and rise:
                    status = Status.FAIL if rise >= _FLAPS_TO_FAIL else Status.WARN
                    yield finding("port_flap", status, f"{port.name} went down {count(rise, 'time')} in 10m")
                elif rise >= (limit := _ERROR_LIMITS.get(counter, 1)):
                    yield finding("port_errors", Status.WARN, f"{port.name}: {counter} rose by {limit} or more in 10m")
