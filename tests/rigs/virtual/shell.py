"""The real CLI and the real API in front of a virtual fleet. Time passes only while a test waits, or a command does."""

import contextlib
import io
import shlex
from types import SimpleNamespace
from unittest import mock

import looptime
from aiohttp import StreamReader
from aiohttp.test_utils import make_mocked_request

from nodeward.api import poll
from nodeward.api.transport import Transport
from nodeward.arguments.dispatch import app
from nodeward.terminal import output
from nodeward.terminal.exits import exit_for
from nodeward_controller.config import ControllerConfig
from nodeward_controller.web import server
from nodeward_controller.web.auth import Caller, Role
from nodeward_controller.web.routing import Backend

_ABSENT = ("tls", "webhooks", "relay", "event_streams", "revocations", "enroller", "certificate_watch")


class VirtualShell:
    """`fleet` makes the fleet. The controller also has the empty clusters `beside`."""

    def __init__(self, fleet, beside: tuple[str, ...] = ()) -> None:
        self._make_fleet, self._beside = fleet, beside
        self._loop = looptime.new_event_loop(noop_cycles=0)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        self._loop.run_until_complete(self._start())
        clock = SimpleNamespace(monotonic=self._loop.time, sleep=self.wait)
        self._stack.enter_context(mock.patch.object(poll, "time", clock))
        self._stack.enter_context(mock.patch.object(Transport, "_ask", lambda *arguments: self._ask(*arguments)))
        self._stack.enter_context(
            mock.patch.dict("os.environ", NODEWARD_URL="http://virtual.test", NODEWARD_CONTEXT="")
        )
        return self

    def __exit__(self, *error) -> None:
        with contextlib.closing(self._loop), self._stack:
            self._loop.run_until_complete(self.fleet.__aexit__(*error))

    def wait(self, seconds: float) -> None:
        self.finish(self.fleet.wait(seconds))

    def finish(self, coroutine):
        return self._loop.run_until_complete(coroutine)

    def call(self, function, *arguments, **options):
        """For what needs the running loop."""

        async def within_the_loop():
            return function(*arguments, **options)

        return self.finish(within_the_loop())

    def run(self, command: str) -> tuple[int, str]:
        """Its exit code, and all that it printed."""
        program, *arguments = shlex.split(command)
        assert program == "nodeward"
        with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
            try:
                app(arguments, prog_name=program)
            except SystemExit as stop:
                code = stop.code
            except Exception as error:
                if (code := exit_for(error)) is None:
                    raise
                output.note(str(error))
        return code, printed.getvalue()

    async def _start(self) -> None:
        fleet = self.fleet = self._make_fleet()
        others = ControllerConfig.model_validate({"clusters": {name: {} for name in self._beside}})
        fleet._config.clusters.update(others.clusters)
        await fleet.__aenter__()
        backend = Backend(
            registry=fleet.registry,
            store=fleet.store,
            feed=fleet,
            config_file=SimpleNamespace(running=fleet._config),
            clock=fleet.clock,
            tokens=SimpleNamespace(identify=lambda _token: Caller("bob", Role.ADMIN)),
            **dict.fromkeys(_ABSENT),
        )
        self._api = server._Server(backend).application()
        self._api.freeze()

    def _ask(self, transport, address, method, where, body, _headers, _timeout):
        reply = self.finish(self._answer(method, f"/api/v1{where}", body or b""))
        if reply.status >= 300:
            raise transport._refusal(address, method, reply.status, reply.body)
        return io.BytesIO(reply.body)

    async def _answer(self, method: str, path: str, body: bytes):
        payload = StreamReader(mock.Mock(), 2**16, loop=self._loop)
        payload.feed_data(body)
        payload.feed_eof()
        headers = {"Authorization": "Bearer bob"}
        return await self._api._handle(make_mocked_request(method, path, headers, app=self._api, payload=payload))
