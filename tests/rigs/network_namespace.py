"""A network namespace on a cable to the sandbox, so that what runs in it can be cut off for real."""

import functools
import itertools
import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from tests.rigs.processes import spawn_tied
from tests.rigs.sandbox import Sandbox
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

_numbers = itertools.count(1)
_rules = itertools.cycle(range(1, 32766))  # the priorities that come before the main table's


class NetworkNamespace:
    """Make it on the sandbox's network. There, 127.0.0.1 is the sandbox's, and its own `address` is for listening."""

    def __init__(self, sandbox: Sandbox) -> None:
        assert os.readlink("/proc/thread-self/ns/net") == os.readlink(f"/proc/{sandbox.init.pid}/ns/net")  # noqa: PTH115
        number = next(_numbers) % 256
        self.address, self._gateway, self._cable = f"10.77.{number}.2", f"10.77.{number}.1", f"namespace{number}"
        self._cuts: set[int] = set()

    def __enter__(self) -> Self:
        self._holder = spawn_tied([need("unshare"), "--net", "cat"], stdin=subprocess.PIPE)
        eventually(lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "cat\n")
        self._run_outside(
            f"ip link add name {self._cable} type veth peer name cable netns {self._holder.pid}",
            f"ip address add {self._gateway}/24 dev {self._cable}",
            f"echo 1 >/proc/sys/net/ipv4/conf/{self._cable}/route_localnet",
            f"echo 1 >/proc/sys/net/ipv4/conf/{self._cable}/forwarding",
            f"ip link set {self._cable} up",
        )
        self._run_inside(
            f"ip address add {self.address}/24 dev cable",
            "echo 1 >/proc/sys/net/ipv4/conf/cable/route_localnet",
            "ip link set cable up",
            f"ip route add 127.0.0.0/8 via {self._gateway}",
            f"ip route add 10.77.0.0/16 via {self._gateway}",  # the other namespaces
        )
        return self

    def __exit__(self, *_: object) -> None:
        self.mend()
        self._run_outside(f"ip link delete {self._cable}")
        self._holder.communicate()

    def inside(self, command: Sequence[str | Path]) -> list[str | Path]:
        return [need("nsenter"), f"--net=/proc/{self._holder.pid}/ns/net", *command]

    def cut(self, port: int | None = None) -> Callable[[], None]:
        """Lose every packet in both directions, or just those of the server on one port. Returns what mends it."""
        there, back = (f"dport {port}", f"sport {port}") if port else ("", "")
        self._cuts.add(rule := next(_rules))
        self._run_inside(f"ip rule add priority {rule} from all {there} blackhole")
        self._run_outside(f"ip rule add priority {rule} to {self.address} {back} blackhole")
        return functools.partial(self._mend, rule)

    def throttle(self, megabits: float) -> None:
        """In both directions."""
        limit = f"root tbf rate {megabits}mbit burst 16kb latency 20ms"
        self._run_inside(f"{need('tc')} qdisc replace dev cable {limit}")
        self._run_outside(f"{need('tc')} qdisc replace dev {self._cable} {limit}")

    def mend(self) -> None:
        for rule in list(self._cuts):
            self._mend(rule)

    def _mend(self, rule: int) -> None:
        self._cuts.remove(rule)
        self._run_inside(f"ip rule delete priority {rule}")
        self._run_outside(f"ip rule delete priority {rule}")

    def _run_outside(self, *steps: str) -> None:
        subprocess.run(_script(steps), check=True)

    def _run_inside(self, *steps: str) -> None:
        subprocess.run(self.inside(_script(steps)), check=True)


def _script(steps: Sequence[str]) -> list[str]:
    return ["sh", "-ec", "\n".join([f"PATH=$PATH:{Path(need('ip')).parent}", *steps])]
