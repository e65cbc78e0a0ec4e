"""A whole simulated fleet, and the orders that it takes on standard input."""

import asyncio
import contextlib
import logging
import math
import resource
import sys
import threading
from collections.abc import Callable

from nodeward.demo.faults import FAILURES, FaultKind
from nodeward.load.lines import Line
from nodeward.load.nodes import LoadNode
from nodeward_common import hostlist
from nodeward_common.config import ConfigError
from nodeward_common.mqtt.link import BrokerConfig, LinkDown
from nodeward_common.text import count, one_line, some

_CONNECTS_PER_SECOND = 500
_SPARE_FILES = 64
_ORDERS = f"fault NODES {'|'.join(FaultKind)}, or heal NODES"


class Fleet:
    def __init__(
        self,
        broker: BrokerConfig,
        cluster: str,
        names: list[str],
        interval: float,
        connections: int,
        say: Callable[[str], None],
    ) -> None:
        self._say = say
        _allow_files(connections + _SPARE_FILES)
        nodes = [LoadNode(cluster, name, interval) for name in names]
        shares = [nodes[first::connections] for first in range(connections)]
        self._lines = [Line(broker, cluster, share) for share in shares]
        self._places = {
            node.name: (node, line) for line, share in zip(self._lines, shares, strict=True) for node in share
        }

    async def run(self) -> None:
        logging.getLogger("nodeward_common.mqtt.link").setLevel(logging.ERROR)  # one line for all, not one for each
        threading.Thread(target=self._read_orders, args=(asyncio.get_running_loop(),), daemon=True).start()
        running = [asyncio.create_task(self._connect(number, line)) for number, line in enumerate(self._lines)]
        try:
            await self._show_progress(running)
        finally:
            with contextlib.suppress(TimeoutError, LinkDown):
                async with asyncio.timeout(5):
                    for line in self._lines:
                        await line.say_goodbye()

    def obey(self, order: str) -> str:
        """Raises ValueError, with nothing done, if it is not understood."""
        match order.split():
            case ["fault", names, kind] if kind in list(FaultKind):
                fault: FaultKind | None = FaultKind(kind)
            case ["heal", names]:
                fault = None
            case _:
                raise ValueError(f"say {_ORDERS}")
        chosen = hostlist.expand(names)
        if unknown := [name for name in chosen if name not in self._places]:
            raise ValueError(f"{some(unknown)} is not simulated here")
        for node, line in (self._places[name] for name in chosen):
            if fault is None:
                node.boot()
            elif failure := FAILURES.get(fault):
                node.fail(failure)
            else:
                node.powered = False
            line.report(node)
        return f"{count(len(chosen), 'node')}: {f'fault {fault}' if fault else 'mended and rebooted'}"

    async def _connect(self, number: int, line: Line) -> None:
        await asyncio.sleep(number / _CONNECTS_PER_SECOND)
        await line.run()

    async def _show_progress(self, running: list[asyncio.Task[None]]) -> None:
        shown = ""
        while True:
            await asyncio.sleep(1)
            for task in running:
                if task.done():
                    task.result()
            problems = [line.link.problem for line in self._lines if line.link.problem]
            up = f"{len(self._lines) - len(problems):,} of {count(len(self._lines), 'connection')} up"
            if (state := f"{up}: {problems[0]}" if problems else f"{up}; type {_ORDERS}") != shown:
                self._say(shown := state)

    def _read_orders(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not through sys.stdin, whose lock would keep the interpreter from ending.
        with contextlib.suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as orders:
            for order in filter(bytes.strip, orders):
                loop.call_soon_threadsafe(self._answer, order.decode(errors="replace"))

    def _answer(self, order: str) -> None:
        try:
            self._say(self.obey(order))
        except ValueError as error:
            print(one_line(str(error)), file=sys.stderr)


def _allow_files(needed: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > (math.inf if most == resource.RLIM_INFINITY else most):
        raise ConfigError(f"that many connections need {needed:,} open files, and the limit is {most:,}; see ulimit -n")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
