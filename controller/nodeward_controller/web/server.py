"""Serving the routes, each behind its token and with its input validated."""

import asyncio
import contextlib
import functools
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest
from pydantic import BaseModel, ValidationError

from nodeward_common.config import ConfigError, explain_invalid
from nodeward_controller.model.errors import Invalid, TooOften
from nodeward_controller.store.database import StoreError
from nodeward_controller.web import aiming, dashboard, guards, openapi, replies
from nodeward_controller.web.auth import Caller, Role
from nodeward_controller.web.metrics import Metrics
from nodeward_controller.web.routes import (
    actions,
    certificates,
    checks,
    doctor,
    drift,
    events,
    handover,
    incidents,
    lifecycle,
    maintenance,
    notes,
    overview,
    queries,
    report,
    tests,
    tokens,
)
from nodeward_controller.web.routing import Backend, Call, Route, Stream
from nodeward_controller.web.sign_ins import SignIns

log = logging.getLogger(__name__)

ROUTES = [
    *queries.routes,
    *overview.routes,
    *drift.routes,
    *events.routes,
    *incidents.routes,
    *notes.routes,
    *handover.routes,
    *report.routes,
    *doctor.routes,
    *tokens.routes,
    *certificates.routes,
    *actions.routes,
    *checks.routes,
    *lifecycle.routes,
    *maintenance.routes,
    *tests.routes,
]

_OPEN_PATHS = ("/", "/healthz", "/readyz")
_OPEN_FOLDER = "/static/"
_COMPRESS_FROM = 16 * 1024
_STALLED_AFTER = 60.0
_STRANGERS_BODY = 16 * 1024


@contextlib.asynccontextmanager
async def serve(backend: Backend) -> AsyncIterator[None]:
    address, tls = backend.config.listen, backend.tls.context if backend.tls else None
    log.addFilter(guards.is_safe_to_log)
    runner = web.AppRunner(_Server(backend).application(), access_log=None, logger=log, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ConfigError(f"cannot listen on {address}: {cause}") from None
        log.info("serving the API on %s://%s", "https" if tls else "http", address)
        yield
    finally:
        await runner.cleanup()


class _Server:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._streams = guards.OpenStreams()
        self._sign_ins = SignIns(backend.tokens.identify, backend.clock)

    def application(self) -> web.Application:
        middlewares = [
            self._naming_clusters,
            guards.as_problems,
            self._behind_tokens,
            guards.within_limits,
            self._to_the_leader,
        ]
        app = web.Application(middlewares=middlewares, client_max_size=guards.MAX_BODY)
        app.on_response_prepare.append(guards.add_safe_headers)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/openapi.json", self._openapi)
        for route in ROUTES:
            app.router.add_route(route.method, route.path, functools.partial(self._dispatch, route, route.input))
        dashboard.add_routes(app)
        return app

    @web.middleware
    async def _naming_clusters(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A refusal suggests commands too."""
        response = await handler(request)
        if (
            isinstance(response, web.Response)
            and isinstance(response.body, bytes)
            and "problem" in response.content_type
        ):
            response.body = self._aimed(request.match_info.get("cluster"), response.body)
        return response

    def _aimed(self, cluster: str | None, reply: bytes) -> bytes:
        if b"nodeward " not in reply or not self._backend.may_have_several_clusters:
            return reply
        return aiming.aimed(reply, cluster)

    @web.middleware
    async def _behind_tokens(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_open(request):
            self._caller(request)
        return await handler(request)

    @web.middleware
    async def _to_the_leader(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_open(request) or not (relay := self._backend.relay):
            return await handler(request)
        return await relay.to_the_leader(request, handler, self._caller(request).confinement)

    def _caller(self, request: web.Request) -> Caller:
        authorization = request.headers.get("Authorization", "")
        if request.path == certificates.ENROLL_PATH and authorization:
            return Caller("a node", Role.NONE)
        if caller := self._sign_ins.identify(authorization, request.remote or ""):
            return caller
        raise web.HTTPUnauthorized(
            text="the token is missing or not known; send `Authorization: Bearer TOKEN`",
            headers={"WWW-Authenticate": "Bearer"},
        )

    async def _dispatch(self, route: Route, model: type[BaseModel], request: web.Request) -> web.StreamResponse:
        caller = self._caller(request)
        caller.require(route.role, route.scope)
        given = await _input(request if route.role else request.clone(client_max_size=_STRANGERS_BODY), model)
        with guards.within_confinement(caller, path := request.match_info):
            result = await route.handler(
                Call(self._backend, caller, path, given, request.path, request.headers, request.remote or "")
            )
        if isinstance(result, Stream):
            with self._streams.one_more(caller):
                return await self._stream(request, result, caller)
        cluster = path.get("cluster") or getattr(result, "cluster", None)
        body = await replies.as_json(result, functools.partial(self._aimed, cluster))
        status = openapi.status_of(route, type(result))
        response = web.Response(body=body, status=status, content_type="application/json", charset="utf-8")
        if len(body) >= _COMPRESS_FROM:
            response.enable_compression()
        return response

    async def _stream(self, request: web.Request, stream: Stream, caller: Caller) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        # However it ends, the client resumes where it was.
        with contextlib.suppress(ConnectionError, TimeoutError, StoreError, TooOften, web.HTTPUnauthorized):
            await response.prepare(request)
            async with contextlib.aclosing(stream.chunks) as chunks:
                async for chunk in chunks:
                    if self._caller(request) != caller:  # its token may have been revoked or changed since
                        break
                    async with asyncio.timeout(_STALLED_AFTER):
                        await response.write(chunk.encode())
        return response

    async def _healthz(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _request: web.Request) -> web.Response:
        relay = self._backend.relay
        if self._backend.store.problem or (relay and not relay.lease_store.is_sure):
            raise web.HTTPServiceUnavailable(text="the database cannot be written")
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.Request) -> web.Response:
        (caller := self._caller(request)).require(Role.VIEWER)
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(Metrics(self._backend, caller.confinement)), headers=headers)

    async def _openapi(self, _request: web.Request) -> web.Response:
        return web.json_response(self._document)

    @functools.cached_property
    def _document(self) -> dict[str, Any]:
        return openapi.document(ROUTES)


def _is_open(request: web.Request) -> bool:
    return request.path in _OPEN_PATHS or request.path.startswith(_OPEN_FOLDER)


async def _input(request: web.Request, model: type[BaseModel]) -> BaseModel:
    """The query of a GET, or the body of a POST."""
    try:
        if request.method == "GET":
            uses = Counter(name for name, _ in request.query.items())
            if repeated := [name for name, times in uses.items() if times > 1]:
                raise Invalid(f"{repeated[0]}: is given more than once")
            return model.model_validate(dict(request.query))
        if request.query:  # such as ?dry_run=true, which must not be passed over
            raise Invalid("options belong in the JSON body, not in the query")
        return model.model_validate_json((await request.read()).strip() or b"{}")
    except ValidationError as error:
        raise Invalid("; ".join(explain_invalid(error, model)[:10])) from None
