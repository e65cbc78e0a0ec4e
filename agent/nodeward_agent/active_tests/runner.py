"""Running a test's command or its server, so that neither outlives its deadline, its request or the agent."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

from nodeward_agent.actions import describe_ending
from nodeward_agent.active_tests.config import BadPeer, TestConfig, filled_in
from nodeward_agent.active_tests.output import measurements_in
from nodeward_common.active_tests.results import Measurement, could_not_run
from nodeward_common.durations import format_duration
from nodeward_common.protocol.messages import Peer
from nodeward_common.runtime.processes import Finished, Slot, StillRunning

_MAX_OUTPUT = 16 * 1024 * 1024
_TIME_TO_LISTEN = 60.0
_TIME_TO_START = 1.0  # for a server that cannot be probed
_TIME_TO_DIE = 10.0
_PROBE_EVERY = 0.05
_LISTENING = "0A"

# The reader wakes when our end of its input closes, as it does even if we are killed, and ends the process group.
# It is no child of the command, which may wait for all of those.
_TETHER = (
    "/bin/sh",
    "-c",
    'exec 3<&0 </dev/null; ( (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-',
    "sh",
)


class _NotRun(Exception):
    pass


class TestRunner:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    async def run(
        self, test: TestConfig, node: str, peer: Peer | None, timeout: float, launcher: Sequence[str] = ()
    ) -> list[Measurement]:
        try:
            finished = await self._execute([*launcher, *filled_in(test.command, test.values(node, peer))], timeout)
        except (BadPeer, _NotRun) as error:
            return [could_not_run(str(error))]
        return await asyncio.to_thread(measurements_in, finished, test)

    async def serve(
        self, test: TestConfig, node: str, peer: Peer | None, timeout: float, ready: Callable[[int], None]
    ) -> str:
        """A server may well exit once it has served, and the node still belongs to the test until it is stopped."""
        try:
            async with asyncio.timeout(timeout):
                port = _free_port(test.port) if test.server_takes_port else 0
                values = test.values(node, peer, as_server=True) | {"port": str(port)}
                if test.server:
                    await self._keep_server(filled_in(test.server, values), port, timeout, ready)
                ready(port)
                await asyncio.Event().wait()
        except (BadPeer, _NotRun) as error:
            return str(error)
        except TimeoutError:
            pass
        return f"its server was not stopped within {format_duration(timeout)}"

    async def _keep_server(self, command: list[str], port: int, timeout: float, ready: Callable[[int], None]) -> None:
        server = asyncio.create_task(self._execute(command, timeout))
        try:
            await _until_ready(server, port)
            ready(port)
            await asyncio.wait([server])
        finally:
            server.cancel()
            await asyncio.gather(server, return_exceptions=True)

    async def _execute(self, command: Sequence[str], timeout: float) -> Finished:
        ours, its = socket.socketpair()
        try:
            return await self._slot.run([*_TETHER, *command], timeout=timeout, stdin=its, max_output=_MAX_OUTPUT)
        except TimeoutError:
            raise _NotRun(f"it did not end within {format_duration(timeout)}, and was killed") from None
        except (StillRunning, OSError) as error:
            raise _NotRun(f"it was not run: {error}") from None
        finally:
            ours.close()
            with contextlib.suppress(StillRunning):  # the node is given back once we return
                await self._slot.wait_until_empty(_TIME_TO_DIE)


async def _until_ready(server: asyncio.Task[Finished], port: int) -> None:
    clock = asyncio.get_running_loop().time
    until = clock() + (_TIME_TO_LISTEN if port else _TIME_TO_START)
    while not (server.done() or clock() >= until or (port and await asyncio.to_thread(_is_listening, port))):
        await asyncio.wait([server], timeout=_PROBE_EVERY)
    if server.done() and ((finished := server.result()).code or port):
        raise _NotRun(f"its server ended before it was ready, with {describe_ending(finished)}")
    if port and clock() >= until:
        raise _NotRun(f"its server did not listen on port {port} within {format_duration(_TIME_TO_LISTEN)}")


def _free_port(wanted: int | None) -> int:
    if wanted and _is_listening(wanted):
        raise _NotRun(f"something else listens on port {wanted}")
    with socket.socket() as probe:
        probe.bind(("", 0))
        return wanted or int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    """A trial connection would use up a server that serves one client."""
    tables = (table.read_text() for name in ("tcp", "tcp6") if (table := Path("/proc/self/net", name)).exists())
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in rows)
